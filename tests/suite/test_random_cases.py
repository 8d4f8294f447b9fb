"""Cases that no suite lists: small ones pass, and absurd ones are turned away before they take memory."""

import os
import re
import resource
from pathlib import Path

import pytest
from config_strategies import axis_models, small_cases
from helpers import OPS, run, run_case
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from kvbench.core.errors import Skipped, UsageError
from kvbench.core.random import CPU
from kvbench.core.resources import usable_memory
from kvbench.run.case_run import CaseRun
from kvbench.sweep.cases import make_case

ABSURD = 2_000_000_000


@pytest.mark.parametrize("op", OPS)
@settings(max_examples=5, phases=[Phase.generate])  # `kvbench repro --shrink` is the way to shrink one
@given(data=st.data())
def test_a_random_small_case_passes(op, data):
    case = data.draw(small_cases(op))
    outcome = run_case(case, "triton")
    assume(outcome.reason != "pinned host memory needs a GPU")
    assert (outcome.status, outcome.reason) == ("pass", "")


@pytest.mark.parametrize("impl", ["triton", "torch"])
def test_odd_strides_leave_a_packed_cache_its_own(impl):
    assert run("kv_write", impl, heads=1, head_dim=16, packed_keys=True, odd_strides=True).status == "pass"


@pytest.fixture
def small_machine(monkeypatch):
    """It says that it has 4 GiB, and an allocation of 1 GiB fails."""
    sysconf = os.sysconf
    pages = 2**32 // sysconf("SC_PAGE_SIZE")
    monkeypatch.setattr(os, "sysconf", lambda name: pages if name == "SC_PHYS_PAGES" else sysconf(name))
    usable_memory.cache_clear()
    used = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used + 2**30, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, before)
    usable_memory.cache_clear()


def fate(op, **axes):
    try:
        case_run = CaseRun(make_case(op, axes), CPU)
        case_run.check_room()
        case_run.inputs(0)
    except (UsageError, Skipped) as error:
        return str(error)
    return "drawn"


@pytest.mark.parametrize("op", OPS)
def test_no_absurd_size_is_allocated(small_machine, op):
    sizes = [name for name, model in axis_models(op).items() if "'integer'" in str(model)]
    drawn = {name for name in sizes if fate(op, **{name: ABSURD}) == "drawn"}
    size_nothing = {"kv_convert": {"src_layer", "dst_layer"}, "paged_attention": {"window", "q_len", "spare_q"}}
    assert drawn <= {"replays", "repeats", *size_nothing.get(op, ())}  # by themselves


@pytest.mark.parametrize(
    ("op", "axes"),
    [
        ("kv_write", {"tokens": ABSURD}),
        ("kv_write", {"tokens": 0, "heads": ABSURD, "head_dim": ABSURD}),
        ("kv_fill", {"seqs": 0, "seq_len": ABSURD, "window": 8}),
        ("kv_fill", {"window": 8, "block_size": ABSURD}),
        ("kv_gather", {"seqs": 10**6, "seq_len": 10**6}),
        ("kv_convert", {"seqs": 0, "heads": ABSURD, "head_dim": ABSURD, "src_layout": "contiguous"}),
        ("kv_convert", {"src_layout": "cross_layer", "src_layer": ABSURD}),
        ("moe_permute", {"tokens": 10**7, "top_k": 1, "experts": 1024}),
        ("tree_mask", {"requests": 1000, "nodes": 4096, "capacity": "short", "total_words": True}),
        ("tree_mask", {"tile_q": 10**9, "tile_kv": 10**8, "requests": 10**5}),
        ("encoder_attention", {"seqs": ABSURD, "seq_len": 0}),
        ("encoder", {"seqs": 1, "seq_len": 12_000}),
    ],
)
def test_a_case_that_is_too_large_says_what_it_needs(small_machine, op, axes):
    assert re.match(r"needs .*\d GiB of memory", fate(op, **axes))
