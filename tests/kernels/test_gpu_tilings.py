"""The interpreter gets large tiles, for speed. Here it runs the tiles that a GPU gets, on a sample of each suite."""

import pytest
from conftest import DEVICE
from helpers import OPS, cases_of, run, run_case

from kvbench.kernels._device import Chip

SAMPLE = 3
pytestmark = pytest.mark.skipif(DEVICE.type == "cuda", reason="the suites themselves do this on a GPU")


def is_small(axes):
    sizes = (getattr(axes, name, 0) for name in ("tokens", "seq_len", "seqs", "requests", "nodes", "moves", "layers"))
    if getattr(axes, "tail", "") == "huge" or getattr(axes, "ends", "").endswith("host"):
        return False
    return max(sizes) <= 40 and not (axes.replays or axes.repeats or axes.early_signal) and getattr(axes, "tp", 1) == 1


@pytest.mark.parametrize("multiprocessors", [132, 0], ids=["as a small batch", "as a large batch"])
@pytest.mark.parametrize("op", OPS)
def test_a_gpus_tiles_are_right(op, multiprocessors, pretend_chip):
    pretend_chip(op, Chip(False, True, multiprocessors))
    cases = [case for case in cases_of(op) if is_small(case.axes)]
    sample = cases[multiprocessors > 0 :: max(len(cases) // SAMPLE, 1)]
    assert {outcome.reason for case in sample if (outcome := run_case(case, "triton")).status != "pass"} == set()


@pytest.mark.parametrize(
    ("quant", "dequantize"), [("fp8_e5m2", False), ("fp8_token", False), ("nvfp4", False), ("fp8_e4m3", True)]
)
def test_a_gpus_tiles_are_right_without_fp8_hardware(quant, dequantize, pretend_chip):
    """As on sm_80 and gfx942, in the formats that other chips convert by an instruction."""
    pretend_chip("kv_convert", Chip(False, False, 0))
    apart = {"dst_layout" if dequantize else "src_layout": "apart"}
    outcome = run("kv_convert", "triton", quant=quant, dequantize=dequantize, heads=2, seqs=2, seq_len=9, **apart)
    assert outcome.status == "pass", outcome.reason


@pytest.mark.parametrize(
    "axes",
    [{"sinks": True, "lse": True}, {"q_len": 3, "tree": "branching"}, {"q_len": 40, "seqs": 1, "window": 280}],
    ids=["decoding", "a tree", "a chunk"],
)
def test_a_gpus_splits_of_a_long_request_are_right(axes, pretend_chip):
    pretend_chip("paged_attention", Chip(False, True, 3))
    outcome = run("paged_attention", "triton", **{"heads": 1, "group": 2, "head_dim": 16, "seq_len": 600} | axes)
    assert outcome.status == "pass", outcome.reason


def test_a_gpus_merge_of_one_request_with_far_more_splits_than_the_others_is_right(pretend_chip):
    pretend_chip("paged_attention", Chip(False, True, 6))
    outcome = run("paged_attention", "triton", heads=1, group=2, head_dim=32, seq_len=1500, lengths="skewed", lse=True)
    assert outcome.status == "pass", outcome.reason
