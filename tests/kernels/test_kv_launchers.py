"""The launchers as a library: what they refuse, and the paths that the suites do not reach."""

import re

import pytest
import torch
from conftest import DEVICE
from helpers import arguments_of, cases_of, run_case
from kernel_calls import CALLS, launcher

from kvbench.core.memory import bits_of
from kvbench.kernels._device import Chip, chip_of
from kvbench.kernels.kv_convert import kv_convert


@pytest.mark.parametrize(
    ("op", "axes", "name", "spoil", "message"),
    [
        ("kv_write", {}, "value", lambda x: x[:, :4], "value has shape [17, 4, 128], but must be [rows, 8, 128]"),
        ("kv_write", {}, "value", lambda x: x[:3], "17 slots, but value has only 3 rows"),
        ("kv_write", {}, "value", lambda x: None, "value must be a tensor"),
        ("kv_write", {}, "v_cache", lambda x: x.half(), "v_cache has dtype torch.float16"),
        ("kv_write", {}, "v_cache", lambda x: x[:, :8], "v_cache has shape"),
        ("kv_write", {}, "v_cache", lambda x: x.to("meta"), "v_cache is on meta"),
        ("kv_write", {}, "key", lambda x: x.mT.contiguous().mT, "the last axis of key must be dense"),
        ("kv_write", {}, "slots", lambda x: x.float(), "slots has dtype torch.float32"),
        ("kv_write", {}, "quant", lambda x: "int3", "quant is 'int3'"),
        ("kv_write", {}, "k_only", lambda x: True, "with k_only, value must be None"),
        ("kv_write", {}, "k_scale", lambda x: torch.ones(1, device=DEVICE), "quant 'none' takes no k_scale"),
        ("kv_write", {"quant": "int8"}, "v_scale", lambda x: None, "v_scale must be a tensor"),
        ("kv_write", {"quant": "int8"}, "v_scale", lambda x: x.repeat(3), "v_scale has 3 entries"),
        ("kv_write", {"quant": "int8"}, "quant", lambda x: "fp8_e4m3", "k_cache has dtype torch.int8"),
        ("kv_write", {"quant": "int4_token"}, "v_zero", lambda x: x[1:], "v_zero has shape"),
        ("kv_write", {"quant": "nvfp4"}, "key", lambda x: x[..., :24], "multiple of 16"),
        ("kv_write", {"packed_keys": True}, "k_cache", lambda x: x[:, :, :3], "does not hold head size 128"),
        ("kv_fill", {}, "seq_lens", lambda x: x[:2], "seq_lens has shape [2], but must be [3]"),
        ("kv_fill", {}, "block_table", lambda x: x[:, :1], "block_table has shape"),
        ("kv_fill", {}, "block_table", lambda x: x[..., :2], "block_table must be contiguous"),
        ("kv_fill", {}, "sinks", lambda x: 2, "sinks needs a window"),
        ("kv_fill", {"window": 16}, "sinks", lambda x: 16, "below the window"),
        ("kv_fill", {"window": 16}, "window", lambda x: 32, "the window needs 32 positions"),
        ("kv_fill", {"layout": "contiguous"}, "v_cache", lambda x: x[:2], "2 blocks for 3 sequences"),
        ("kv_gather", {}, "cu_seq_lens", lambda x: x[1:], "cu_seq_lens has shape [3], but must be [4]"),
        ("kv_gather", {}, "block_table", lambda x: x.long(), "block_table has dtype torch.int64"),
        ("kv_gather", {}, "value", lambda x: x[1:], "value has shape"),
        ("kv_gather", {"starts": True}, "starts", lambda x: x.to("meta"), "starts is on meta"),
        ("kv_convert", {}, "dst_v", lambda x: x.float(), "dst_v has dtype torch.float32"),
        ("kv_convert", {}, "dst_cu_block_counts", lambda x: x[1:], "dst_cu_block_counts has shape"),
        ("kv_convert", {"dst_layout": "apart"}, "dst_pointers", lambda x: None, "dst_k must be a tensor"),
        ("kv_convert", {"dst_layout": "apart"}, "dst_v", lambda x: x[1:], "dst_pointers has shape"),
        ("kv_convert", {"dst_layout": "apart"}, "dst_v", lambda x: [*x[:2], x[2][1:]], "dst_v[2] has shape"),
        ("rope_write", {}, "q", lambda x: x[1:], "q has shape"),
        ("rope_write", {}, "positions", lambda x: x[1:], "positions has shape"),
        ("rope_write", {}, "cos_sin", lambda x: x[:, 1:], "as many sines as cosines"),
        ("rope_write", {}, "rope_start", lambda x: 2, "do not fit in a head of 128"),
        ("rope_write", {"norm": "both"}, "k_norm", lambda x: x.to("meta"), "k_norm is on meta"),
        ("kv_copy", {}, "dst_v", lambda x: x.half(), "dst_v has dtype torch.float16"),
        ("kv_copy", {}, "dst_k", lambda x: x[:, :, :8], "dst_k has shape"),
        ("kv_copy", {}, "dst_k", lambda x: x.to("meta"), "or in pinned host memory"),
        ("paged_attention", {}, "kv_lens", lambda x: x[1:], "kv_lens has shape"),
        ("paged_attention", {}, "out", lambda x: x.float(), "out has dtype torch.float32"),
        ("paged_attention", {}, "block_table", lambda x: x.to("meta"), "block_table is on meta"),
        ("paged_attention", {}, "window", lambda x: 0, "window is 0"),
        ("paged_attention", {"quant": "int8"}, "v_scale", lambda x: None, "v_scale must be a tensor"),
        ("merge_attention", {}, "lse_b", lambda x: x[1:], "lse_b has shape"),
        ("moe_dispatch", {}, "rows", lambda x: x[:, 1:], "rows has shape"),
        ("moe_dispatch", {}, "quant", lambda x: "int8", "quant is 'int8'"),
        ("moe_combine", {}, "weights", lambda x: x[:, 1:], "weights has shape"),
    ],
)
def test_a_mismatch_is_refused_and_nothing_is_written(op, axes, name, spoil, message):
    arguments, arena = arguments_of(op, **axes)
    before = {region: arena.watched(region).clone() for region in arena.layout.regions}
    with pytest.raises(ValueError, match=re.escape(message)):
        launcher(op)(**arguments | {name: spoil(arguments[name])})
    assert all(arena.watched(region).equal(contents) for region, contents in before.items())


@pytest.mark.parametrize("op", ["kv_write", "kv_gather"])
def test_chips_without_fp8_hardware_get_the_same_codes(op, pretend_chip):
    chip = chip_of(DEVICE)
    pretend_chip(op, Chip(chip.dependent_launch, False, 1, chip.interpreted))
    cases = [case for case in cases_of(op) if case.axes.values in ("bits", "edges") and "fp" in case.axes.quant]
    assert {run_case(case, "triton").status for case in cases} == {"pass"}


def test_convert_reaches_blocks_that_were_really_allocated_apart():
    arguments, _ = arguments_of("kv_convert", dst_layout="apart")
    kv_convert(**arguments)
    apart = {name: [torch.zeros_like(block) for block in arguments[name]] for name in ("dst_k", "dst_v")}
    pointers = torch.tensor([[block.data_ptr() for block in blocks] for blocks in apart.values()], device=DEVICE)
    kv_convert(**arguments | apart | {"dst_pointers": pointers})
    for name, blocks in apart.items():
        for got, wanted, length in zip(blocks, arguments[name], arguments["seq_lens"], strict=True):
            assert bits_of(got[:length]).equal(bits_of(wanted[:length])) and not got[length:].any()


@pytest.mark.gpu
@pytest.mark.parametrize("op", CALLS)
def test_launchers_allocate_nothing(op):
    arguments = CALLS[op](4)
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    launcher(op)(**arguments)
    assert torch.cuda.max_memory_allocated() == held


def test_attention_gives_the_same_bits_whatever_its_workspace_holds():
    arguments, _ = arguments_of("paged_attention", seqs=1, seq_len=1500)
    attend, results = launcher("paged_attention"), []
    for dirt in 0, 255:
        workspace = torch.full((attend.workspace_bytes,), dirt, dtype=torch.uint8, device=DEVICE)
        attend(**arguments | {"workspace": workspace})
        assert (workspace[:64] != dirt).any(), "the keys were not split"
        results.append(bits_of(arguments["out"]).clone())
    assert results[0].equal(results[1])
