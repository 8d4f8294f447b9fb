"""Every op's kernel and baseline pass their suites.

The interpreter is slow. A kernel whose present source has passed its standard suite in `results/` gets the quick
suite, and a sample of the listed cases. Any other gets the standard suite, and all of them.
"""

from functools import cache

import pytest
from conftest import DEVICE
from helpers import OPS, cases_of, run_each
from sheets import RESULTS, published

from kvbench.core.tensors import operands_in
from kvbench.run.case_run import lay_out
from kvbench.run.find import find
from kvbench.selftest.examine import suite_of
from kvbench.suite.space import MOST_ON_A_CPU
from kvbench.sweep.bundled import bundled_names

TIMED = {"sweep", "headline"}
CHECKED = sorted(set(bundled_names()) - TIMED - {"encoder_models"})
IMPLS = ("triton", "torch")
BATCH = 20
ONE_CASE_IN = {"triton": 10, "torch": 2}  # of the listed ones
PARTS = 4
ROWS = [row for file in RESULTS.glob("*-suites.csv") for row in published(file)]


@cache
def needs_a_full_check(op):
    version = find("triton", OPS[op], DEVICE).version
    own = [row for row in ROWS if (row["op"], row["impl_version"], row["suite_depth"]) == (op, version, "standard")]
    return {row["status"] for row in own if (row["backend"], row["status"]) != ("interpreter", "skipped")} != {"pass"}


def sample_of_impls(op, number):
    if needs_a_full_check(op):
        return IMPLS
    return tuple(impl for impl, period in ONE_CASE_IN.items() if not number % period)


def assert_all_pass(runs):
    outcomes = [(case.label, outcome) for case, impls in runs if impls for outcome in run_each(case, impls)]
    allowed = ("pass",) if DEVICE.type == "cuda" else ("pass", "skipped")
    assert [(label, one.impl, one.reason) for label, one in outcomes if one.status not in allowed] == []
    assert sum(one.status == "pass" for _, one in outcomes) > len(outcomes) / 2


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("op", OPS)
def test_built_in_implementations_pass_the_generated_suite(op, part):
    cases = suite_of(op, "standard" if needs_a_full_check(op) else "quick")
    feasible = [case for case in cases if DEVICE.type == "cuda" or case.op.effort(case.axes) <= MOST_ON_A_CPU]
    assert_all_pass((case, IMPLS) for case in feasible[part::PARTS])


@pytest.mark.parametrize(
    ("config", "part"), [(c, part) for c in CHECKED for part in range(len(cases_of(c)) // BATCH + 1)]
)
def test_built_in_implementations_pass_the_listed_cases(config, part):
    cases = cases_of(config)
    assert_all_pass(
        (case, sample_of_impls(case.op.name, number))
        for number, case in enumerate(cases[part :: len(cases) // BATCH + 1])
    )


@pytest.mark.parametrize("config", ["quick", *sorted(TIMED)])
def test_every_op_is_in(config):
    assert {case.op.name for case in cases_of(config)} == set(OPS)


def test_every_timed_case_fits_an_h100():
    assert max(lay_out(case).peak_bytes(on_gpu=True) for case in cases_of("sweep")) < 79 << 30


def test_the_outline_of_kv_copy_has_the_shapes_of_its_arguments():
    op = OPS["kv_copy"]
    for case in op.samples:
        outline, operands = op.outline(case), operands_in(op.arguments(case))
        assert [(name, one.shape, one.host) for name, one in outline.items()] == [
            (name, operands[name].shape, operands[name].host) for name in operands
        ]


def test_tensorrt_llm_has_ten_fill_cases():
    assert len(cases_of("trtllm_fill")) == 10
