"""What release b3ff9fa promised: its case ids and data, names and flags, and the files that it read and wrote."""

import csv
import json
import math
from collections import defaultdict

import pytest
import surface
from conftest import DEVICE
from digest import digest_of
from helpers import OPS, cases_of, first_inputs, read_rows, run
from sheets import RELEASED, TWO_GPUS, invoke, unpacked

from kvbench.core.op_info import choices_of
from kvbench.report.stored import stored_rows
from kvbench.sweep.bundled import bundled
from kvbench.sweep.plan import make_plan

SURFACE = json.loads((RELEASED / "surface.json").read_text())
PINNED = defaultdict(list)
for _row in csv.DictReader((RELEASED / "cases.csv").read_text().splitlines()):
    PINNED[_row["config"]].append(_row)
OFFLINE = [config for config in PINNED if config != "encoder_models"]
# The larger cases of the performance sweep would take a CPU many minutes to draw. A GPU draws them all.
MOST_BYTES = math.inf if DEVICE.type == "cuda" else 8 << 20


@pytest.mark.parametrize("config", OFFLINE)
def test_a_bundled_case_keeps_its_id_and_its_first_inputs(config):
    cases = {case.id: case for case in cases_of(config)}
    assert [row["case_id"] for row in PINNED[config] if row["case_id"] not in cases] == []
    for row in (row for row in PINNED[config] if int(row["bytes"]) < MOST_BYTES):
        case = cases[row["case_id"]]
        arguments, traffic = first_inputs(case)
        released = {
            name: arguments[name] for name in (*SURFACE["arguments"][case.op.name], *SURFACE["features"][case.op.name])
        }
        assert (digest_of(released), traffic) == (row["inputs"], int(row["bytes"])), case


def test_the_released_configs_name_the_same_cases(monkeypatch):
    monkeypatch.setattr(OPS["encoder"].definition.Case, "check_files", lambda _: None)  # it would download the models
    folder = unpacked("configs")
    for config, rows in PINNED.items():
        ids = [row["case_id"] for row in rows]
        assert [job.case.id for job in make_plan([folder / f"{config}.yaml"]).jobs] == ids
        assert {job.case.id for job in make_plan([bundled(config)]).jobs} >= set(ids)


def test_the_released_results_open_whole():
    for path in TWO_GPUS.glob("**/*.csv"):
        found = [(row.case.id, row.impl, row.status, row.reason) for row in stored_rows(path, pytest.fail)]
        assert found == [(row["case_id"], row["impl"], row["status"], row["reason"].strip()) for row in read_rows(path)]
    runs = TWO_GPUS / "h200-sweep.csv", TWO_GPUS / "again/h200-sweep.csv"
    assert "207 same" in invoke("compare", *runs, "--impl", "triton", "--fail-slower", "5%").stdout


def test_released_golden_files_still_pass():
    assert run("encoder", "torch", golden=str(RELEASED / "golden")).status == "pass"


def test_public_functions_keep_their_parameters():
    now = surface.python_names({name.partition(":")[0] for name in SURFACE["python"]})
    for name, parameters in SURFACE["python"].items():
        assert [parameter for parameter in now[name] if parameter in parameters] == parameters, name
        added = [parameter for parameter in now[name] if parameter not in parameters]
        assert all("keyword-only" in parameter and not parameter.endswith("required") for parameter in added), name


def test_commands_keep_their_flags():
    now = surface.flags()
    assert {command: set(flags) - set(now[command]) for command, flags in SURFACE["flags"].items()} == {
        command: set() for command in SURFACE["flags"]
    }


@pytest.mark.parametrize("op", SURFACE["arguments"])
def test_an_op_keeps_its_arguments_defaults_and_choices(op):
    assert list(OPS[op].parameters) == SURFACE["arguments"][op]
    assert OPS[op].features.items() >= SURFACE["features"][op].items()
    assert {name: OPS[op].defaults[name] for name in SURFACE["defaults"][op]} == SURFACE["defaults"][op]
    for name, choices in SURFACE["choices"][op].items():
        assert set(choices_of(OPS[op].axes[name])) >= set(choices)
