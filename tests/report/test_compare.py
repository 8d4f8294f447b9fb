"""The second runs here are the published rows, changed. So is the second GPU, which is made up."""

import csv
import io
import itertools
import subprocess
import sys
from dataclasses import replace

import pytest
from helpers import environment
from markdown_it import MarkdownIt
from sheets import (
    HOSTILE,
    RELEASED,
    RESULTS,
    TWO_GPUS,
    invoke,
    on_other_gpu,
    published,
    save,
    scaled,
    table_of,
    text_of,
    with_commas,
)

from kvbench.report.comparison import Run, compare
from kvbench.report.gate import gated
from kvbench.report.reading import read_results
from kvbench.report.runs import load
from kvbench.report.stored import rows_of

SWEEP = TWO_GPUS / "h200-sweep.csv"
REPEATS = published(RELEASED / "schema1-repeat.csv")
ONE = REPEATS[0]
CUPTI = published(RELEASED / "schema1-cupti.csv")
OTHER = published(RELEASED / "schema1-sweep.csv")[0]
OTHER = {name: OTHER.get(name, "") for name in ONE}
UNTIMED = dict.fromkeys(["median_us", "ci_low_us", "ci_high_us", "timer", "cache", "gb_per_s", "ceiling_us"], "")
GATE = ("--fail-slower", "5%")


def ended(status):
    return ONE | UNTIMED | {"status": status, "reason": "why"}


def noisy(row):
    return row | {"ci_low_us": float(row["median_us"]) * 0.8, "ci_high_us": float(row["median_us"]) * 1.2}


@pytest.fixture
def compared(tmp_path):
    def run(a, b, *flags):
        return invoke("compare", save(tmp_path / "a.csv", a), save(tmp_path / "b.csv", b), *flags)

    return run


def pairs_of(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


@pytest.mark.parametrize(("name", "caught"), [("h200-sweep.csv", 214), ("h100-sweep.csv", 35)])
def test_two_real_runs_of_one_commit_pass_the_gate_and_a_tenth_more_does_not(compared, name, caught):
    second = published(f"again/{name}")
    cases = {row["case_id"] for row in second}
    first = [row for row in published(name) if row["impl"] == "triton" and row["case_id"] in cases]
    assert compared(first, second, *GATE).exit_code == compared(second, first, *GATE).exit_code == 0
    result = compared(first, [scaled(row, 1.1) for row in second], *GATE)
    assert result.exit_code == 1 and f"fails: {caught} slower" in result.stdout


def test_real_repeats_are_the_same_even_at_one_per_cent():
    rows = load([TWO_GPUS / "h200-repeat.csv"], pytest.fail)
    first, second = map(list, zip(*itertools.permutations(range(10), 2), strict=True))
    a, b = (Run("", rows.loc[side].assign(seed=range(90)).reset_index(drop=True)) for side in (first, second))
    assert list(compare(a, b, 0.01).pairs["verdict"]) == ["same"] * 90


@pytest.mark.parametrize(
    ("factor", "code", "verdicts"), [(1.1, 1, {"slower"}), (0.9, 0, {"faster"}), (1.02, 0, {"same", "unclear"})]
)
def test_the_gate_on_the_whole_sweep(tmp_path, factor, code, verdicts):
    changed = save(tmp_path / "b.csv", [scaled(row, factor) for row in published()])
    result = invoke("compare", SWEEP, changed, *GATE, "--format", "csv")
    timed = [pair["verdict"] for pair in pairs_of(result) if pair["ratio"]]
    assert (result.exit_code, set(timed)) == (code, verdicts)
    assert len(timed) == sum(bool(row["median_us"]) for row in published())


# What becomes of one case while another stays as it was: A's rows, B's, the verdicts, and the gate's exit code
# without and with --allow-missing.
FATES = {
    "fails": ([ONE], [ended("fail")], ["newly fails"], 1, 1),
    "times out": ([ONE], [ended("timeout")], ["newly fails"], 1, 1),
    "fails but keeps its time": ([ONE], [ONE | {"status": "fail"}], ["newly fails"], 1, 1),
    "is new and fails": ([], [ended("crash")], ["newly fails"], 1, 1),
    "was declined and fails": ([ended("unsupported")], [ended("fail")], ["newly fails"], 1, 1),
    "fails once of twice": ([ONE], [ONE, ended("fail")], ["newly fails"], 1, 1),
    "was flaky and fails": ([ended("fail"), ONE], [ended("fail")], ["newly fails"], 1, 1),
    "is declined": ([ONE], [ended("unsupported")], ["no longer checked"], 1, 0),
    "is skipped": ([ended("pass")], [ended("skipped")], ["no longer checked"], 1, 0),
    "is missing": ([ONE], [], ["only in A"], 1, 0),
    "is not timed": ([ONE], [ended("pass")], ["no longer timed"], 1, 0),
    "takes no time": ([ONE], [ONE | {"median_us": 0, "ci_low_us": 0, "gb_per_s": ""}], ["no longer timed"], 1, 0),
    "has another timer": ([ONE], CUPTI, ["timed another way"], 1, 0),
    "is warm": ([ONE], [scaled(ONE, 0.5) | {"cache": "warm"}], ["timed another way"], 1, 0),
    "loses its warm row": ([ONE, ONE | {"cache": "warm"}], [ONE], ["same", "timed another way"], 1, 0),
    "has another seed": ([ONE], [REPEATS[1]], ["only in A", "only in B"], 1, 0),
    "moves to another GPU": ([ONE], [ONE | {"device": "X"}], ["only in A", "only in B"], 1, 0),
    "is slower, and verified too": ([ONE], [ended("pass"), scaled(ONE, 1.1)], ["slower"], 1, 1),
    "is slower once of twice": ([ONE], [ONE, scaled(ONE, 1.5)], ["unclear"], 3, 3),
    "is slower but noisy": ([ONE], [noisy(scaled(ONE, 1.1))], ["unclear"], 3, 3),
    "is slower with no interval": ([ONE], [scaled(ONE, 2) | {"ci_low_us": "", "ci_high_us": ""}], ["unclear"], 3, 3),
    "is noisy": ([ONE], [noisy(ONE)], ["unclear"], 0, 0),
    "is a little slower": ([ONE], [scaled(ONE, 1.04)], ["same"], 0, 0),
    "is repeated": ([ONE, ONE], [ONE, scaled(ONE, 1.01), ONE], ["same"], 0, 0),
    "still fails": ([ended("fail")], [ended("crash")], ["still fails"], 0, 0),
    "is fixed": ([ended("fail")], [ONE], ["fixed"], 0, 0),
    "is new": ([], [ONE], ["only in B"], 0, 0),
    "was declined and is missing": ([ended("unsupported")], [], ["only in A"], 0, 0),
}


@pytest.fixture(scope="module")
def all_fates(tmp_path_factory):
    """One comparison, in which each fate is an implementation."""
    runs = []
    for side in (0, 1):
        rows = [OTHER, *(row | {"impl": fate} for fate, sides in FATES.items() for row in sides[side])]
        runs.append(Run("", load([save(tmp_path_factory.mktemp("fates") / "a.csv", rows)], pytest.fail)))
    return compare(*runs, 0.05)


@pytest.mark.parametrize("fate", FATES)
def test_the_gate_when_a_case(all_fates, fate):
    _, _, verdicts, code, lenient = FATES[fate]
    comparison = replace(all_fates, pairs=all_fates.pairs[all_fates.pairs["impl"].isin(["triton", fate])])
    assert list(comparison.pairs["verdict"]) == ["same", *verdicts]
    assert (gated(comparison, allow_missing=False).code, gated(comparison, allow_missing=True).code) == (code, lenient)


def test_a_missing_case_fails_the_gate_unless_allowed(compared):
    assert [compared([ONE, OTHER], [ONE], *GATE, *more).exit_code for more in ([], ["--allow-missing"])] == [1, 0]


@pytest.mark.parametrize(
    ("a", "b", "plain", "said"),
    [
        ([ONE], [OTHER], 3, "1 only in A, 1 only in B"),
        ([ONE], CUPTI, 3, "the timer or the cache state differs: 1"),
        ([ONE], [REPEATS[1]], 3, "another seed gave other data: 1"),
        ([ONE], [ONE | {"impl": "mine.py:write"}], 3, "--impl NAME_IN_A=NAME_IN_B"),
        ([ended("skipped")], [ended("skipped")], 3, "1 never checked"),
        ([ended("pass")], [ended("pass")], 0, "1 passed in both"),
    ],
)
def test_a_gate_that_compares_no_time_does_not_pass(compared, a, b, plain, said):
    assert compared(a, b, *GATE, "--allow-missing").exit_code == 3
    result = compared(a, b)
    assert (result.exit_code, said in result.stdout) == (plain, True)


def test_each_further_run_is_held_against_the_first(tmp_path):
    save(tmp_path / "old/1.csv", [ONE])
    save(tmp_path / "old/2.CSV", [OTHER])
    runs = [save(tmp_path / f"{factor}.csv", [scaled(ONE, factor), OTHER]) for factor in (1.1, 0.9)]
    result = invoke("compare", tmp_path / "old", *runs, *GATE, "--format", "csv")
    assert [pair["verdict"] for pair in pairs_of(result)] == ["slower", "same", "faster", "same"]
    assert (result.exit_code, "because of" in result.stderr) == (1, True)


def test_runs_of_several_gpus_are_paired_gpu_by_gpu(compared):
    there = on_other_gpu(ONE, 2, 2)
    pairs = pairs_of(compared([ONE, there], [scaled(there, 1.1), ONE], "--format", "csv"))
    assert [(pair["b_device"], pair["verdict"]) for pair in pairs] == [
        (ONE["device"], "same"),
        (there["device"], "slower"),
    ]


def test_across_gpus_the_kernel_is_told_from_the_memory(compared):
    there = [on_other_gpu(ONE, 2, 2), on_other_gpu(OTHER, 8, 2), on_other_gpu(ended("fail"), 1, 1) | {"seed": 1}]
    result = compared([ONE, OTHER, REPEATS[1]], there, "--format", "markdown")
    assert "| triton | 1.97 | 3.94 | 2.000 | 2.000 | 91 | 91 |" in result.stdout
    assert "| triton | 0.98 | 7.81 | 8.000 | 2.000 | 97 | 24 |" in result.stdout
    assert "| kv_write | triton | 2 | 4.000 | 2.000 | 94 | 47 |" in result.stdout
    assert "seed=1 | triton | pass | fail: why |" in result.stdout
    assert (result.exit_code, "slower" in result.stdout) == (0, False)


def test_two_impls_of_different_names(compared):
    mine = scaled(ONE, 1.25) | {"impl": "mine.py:write"}
    result = compared([ONE, mine], [ONE, mine], "--impl", "triton=mine.py:write", "--format", "csv", *GATE)
    [pair] = pairs_of(result)
    assert (pair["impl"], pair["ratio"], result.exit_code) == ("triton → mine.py:write", "1.25", 1)


def test_what_could_hide_a_change_is_said(compared):
    result = compared([ONE | {"flags": "power cap"}], [ONE | {"departures": "reserved_slot_0", "driver": "600"}])
    assert all(words in result.stdout for words in ("in A flagged 'power cap'", "other declared terms", "600 in B"))
    assert "compared with itself" in invoke("compare", TWO_GPUS / "h200-cupti.csv", TWO_GPUS / "h200-cupti.csv").stderr


def test_a_file_saved_by_a_spreadsheet_compares_the_same(tmp_path):
    rows = [scaled(row, 1.1) for row in published()[::9]]
    path = save(tmp_path / "b.csv", rows)
    before = invoke("compare", SWEEP, path, "--format", "csv")
    table = [["Monday"], [], *([*reversed(row), "note"] for row in with_commas(table_of(rows)))]
    path.write_bytes(text_of(table, delimiter=";", lineterminator="\r\n").encode("utf-8-sig"))
    assert invoke("compare", SWEEP, path, "--format", "csv").stdout == before.stdout
    assert "slower" in before.stdout


@pytest.mark.parametrize(
    ("b", "flags", "cause"),
    [
        ([on_other_gpu(ONE, 1, 1)], GATE, "one GPU model"),
        ([ONE, ONE | {"commit": "abc"}], (), "timed twice"),
        ([ONE, ONE | {"impl_version": "2"}], (), "timed twice"),
        ([ONE | {"timer": ""}], (), "line 2 has a time but no timer"),
        ([ONE], ("--fail-slower", "0.05"), "0.05% or 5%"),
        ([ONE], ("--fail-slower", "nan%"), "percentage"),
        ([ONE], ("--fail-slower", ""), "percentage"),
        ([ONE], ("--allow-missing",), "add --fail-slower"),
        ([ONE], ("--impl", "tritn"), "did you mean 'triton'"),
        ([ONE], ("--op", "write"), "unknown op"),
        ([ONE], ("absent.csv",), "absent.csv cannot be read"),
    ],
)
def test_mistakes_are_named(compared, b, flags, cause):
    result = compared([ONE], b, *flags)
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_tables_fit_and_say_what_they_leave_out(tmp_path):
    rows = [on_other_gpu(row, 1000, 1.3) for row in published()[::4]]
    result = invoke("compare", SWEEP, save(tmp_path / "b.csv", rows), "--op", "kv_write", "--op", "encoder")
    assert max(map(len, result.stdout.splitlines())) <= 100
    assert "only in A. --all shows them" in result.stdout


def test_names_and_reasons_stay_text(compared):
    a = [ONE | {"impl": name} for name in HOSTILE]
    b = [ended("fail") | {"impl": name, "reason": name} for name in HOSTILE]
    cells = [(pair["impl"], pair["b_reason"]) for pair in pairs_of(compared(a, b, "--format", "csv"))]
    assert cells == [("'" * (name[0] in "=@") + name,) * 2 for name in HOSTILE]
    shown = compared(a, b).stdout
    assert all(name in shown for name in HOSTILE)
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(compared(a, b, "--format", "markdown").stdout)
    parts = [part for before, cell in itertools.pairwise(tokens) if before.type == "td_open" for part in cell.children]
    assert {part.type for part in parts} == {"text"}
    assert {part.content.replace("\u200b", "") for part in parts} >= {*HOSTILE, *(f"fail: {name}" for name in HOSTILE)}


def test_neither_torch_nor_triton_is_imported(tmp_path):
    program = (
        "import sys; from sheets import invoke;"
        f"assert invoke('compare', {str(SWEEP)!r}, {str(SWEEP)!r}, '--op', 'encoder').exit_code == 0;"
        "assert not {'torch', 'triton'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], env=environment(), cwd=RESULTS.parent / "tests", check=True)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("schema*.csv")), ids=lambda path: path.name)
def test_a_released_file_opens_whole_and_names_the_same_cases(path):
    rows = rows_of(read_results(path, pytest.fail), path)
    assert [row.case.id for row in rows] == [row["case_id"] for row in published(path)]
