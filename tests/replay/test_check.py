"""`kvbench.check`: the verdicts."""

import pytest
import torch
from conftest import DEVICE
from helpers import OPS, arguments_of, mutant
from own_calls import (
    Scale,
    clears_a_middle_block,
    does_nothing,
    norm_call,
    rms_norm,
    wraps_at_32_bits,
    write,
    write_call,
)

import kvbench
from kvbench.replay import given_run

FORTY_GB = {"blocks": 610_000, "slots": (5, -1, 16 * 609_000 + 3, 16 * 70_000)}
SMALL = {"heads": 2, "head_dim": 16}
CALLS = [
    ("kv_write", SMALL | {"quant": "uint8_token", "layout": "cross_layer", "padding": "mixed", "strides": "fused"}),
    ("kv_write", SMALL | {"packed_keys": True, "quant": "fp8_e4m3", "misalign": True}),
    ("kv_write", SMALL | {"k_only": True, "spare_rows": 3}),
    ("kv_fill", SMALL | {"layout": "shared", "window": 20, "sinks": 3}),
    ("kv_fill", SMALL | {"layout": "contiguous", "v_head_dim": 8}),
    ("kv_gather", SMALL | {"quant": "nvfp4", "starts": True, "shared_prefix": True, "layout": "halves"}),
    ("kv_convert", SMALL | {"src_layout": "apart", "dst_layout": "apart", "quant": "int8"}),
    ("kv_convert", SMALL | {"dequantize": True, "quant": "int4_token", "spare_blocks": 2}),
    ("moe_topk", {"method": "sigmoid_topk", "bias": "small", "groups": 8, "top_groups": 4}),
    ("moe_permute", {"invalid": "some", "local_start": 3, "local_count": 30}),
    ("moe_route", {"packed": True}),
    ("tree_mask", {"tile_q": 8}),
    ("encoder_attention", {"rel_bias": True, "strides": "fused", "spare_rows": 5}),
    ("paged_attention", {"quant": "uint8_token", "q_len": 4, "tree": "star", "window": 9, "lse": True, "dead": "wild"}),
    ("paged_attention", {"heads": 1, "k_only": True, "v_head_dim": 32, "sinks": True, "lengths": "holes", "seqs": 7}),
    ("rope_write", SMALL | {"quant": "int8_token", "strides": "fused", "padding": "mixed", "norm": "both"}),
    ("moe_dispatch", {"quant": "fp8_group", "scales_by_column": True, "remote": "some"}),
    ("merge_attention", {"strides": "transposed", "empty": "both", "lse": True}),
]
CALLS += [(op, {}) for op in OPS if op not in {*dict(CALLS), "encoder"}]  # the encoder's model is no tensor
WITH_ONE_LAYERS_CACHE = {"kv_write", "kv_fill", "kv_gather", "kv_convert", "rope_write", "paged_attention"}


@pytest.mark.parametrize(("op", "axes"), CALLS)
def test_a_right_kernel_passes_and_an_idle_one_fails_though_the_outputs_hold_the_answer(op, axes):
    arguments, _ = arguments_of(op, **axes)
    kvbench.baseline(op)(**arguments)
    kvbench.check(op, kvbench.baseline(op), **arguments)
    with pytest.raises(AssertionError, match="never written"):
        kvbench.check(op, does_nothing, **arguments)


@pytest.mark.parametrize(
    ("op", "axes"),
    [(op, axes) for op, axes in CALLS if op in WITH_ONE_LAYERS_CACHE and "contiguous" not in axes.values()],
)
def test_a_pool_that_the_device_cannot_hold_is_renumbered_and_that_is_said(op, axes, monkeypatch):
    arguments, _ = arguments_of(op, **axes)
    fits = iter([False])
    monkeypatch.setattr(given_run, "_fits", lambda *_: next(fits, True))
    with pytest.warns(UserWarning, match="moved into smaller pools"):
        kvbench.check(op, kvbench.baseline(op), **arguments)


def test_a_merge_into_its_own_input_is_judged_on_what_that_held():
    arguments, _ = arguments_of("merge_attention", in_place=True)
    kvbench.check("merge_attention", kvbench.baseline("merge_attention"), **arguments)
    with pytest.raises(AssertionError, match="wanted"):
        kvbench.check("merge_attention", mutant("merge_attention", "clears_its_output_first"), **arguments)


def test_the_kernel_gets_copies_with_the_same_strides_offsets_and_aliasing():
    arguments, seen = write_call(), {}

    def places(tensors):
        first = {"key": "key", "value": "key", "k_cache": "k_cache", "v_cache": "k_cache", "slots": "slots"}
        return {
            name: (one.shape, one.stride(), one.storage_offset(), one.data_ptr() - tensors[first[name]].data_ptr())
            for name, one in tensors.items()
        }

    def noting(key, value, k_cache, v_cache, slots):
        seen.update(places({"key": key, "value": value, "k_cache": k_cache, "v_cache": v_cache, "slots": slots}))
        write(key, value, k_cache, v_cache, slots)

    kvbench.check("kv_write", noting, **arguments)
    assert seen == places(arguments)
    assert not arguments["k_cache"].any()


def writes_padding(key, value, k_cache, v_cache, slots):
    write(key, value, k_cache, v_cache, slots)
    k_cache[0, 0] = 0


def clears_key(key, value, k_cache, v_cache, slots):
    write(key, value, k_cache, v_cache, slots)
    key[1] = 0


def clears_q(key, value, k_cache, v_cache, slots):
    write(key, value, k_cache, v_cache, slots)
    key.as_strided((4,), (1,), 0).zero_()


def refuses(**arguments):
    raise ValueError("not today")


def declines(**arguments):
    raise kvbench.Unsupported("fp16 only")


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (writes_padding, r"k_cache\[block 0, row 0, head 0, dim 0\].*assigns nothing"),
        (clears_a_middle_block, r"v_cache\[block 5, row 5.*assigns nothing"),
        (clears_key, r"key\[token 1.*changed an input"),
        (clears_q, "wrote before the tensor"),
        (refuses, r"fail: ValueError: not today \(test_check.py:\d+\)"),
        (declines, "declined: fp16 only"),
    ],
)
def test_all_that_is_no_pass_is_an_assertion_error(kernel, words):
    with pytest.raises(AssertionError, match=words):
        kvbench.check("kv_write", kernel, **write_call())


def test_a_call_with_nothing_to_do_is_no_pass():
    with pytest.raises(AssertionError, match="no work"):
        kvbench.check("kv_write", write, **write_call(slots=(-1, -1)))


def test_a_huge_pool_keeps_its_offsets_and_is_watched_throughout():
    arguments = write_call(**FORTY_GB)
    kvbench.check("kv_write", write, **arguments)
    with pytest.raises(AssertionError, match=r"k_cache\[block 609000, row 3.*never written"):
        kvbench.check("kv_write", wraps_at_32_bits, **arguments)
    with pytest.raises(AssertionError, match="memory that the call does not use"):
        kvbench.check("kv_write", clears_a_middle_block, **arguments)


def test_the_pool_of_a_gpu_is_watched_throughout(monkeypatch):
    from kvbench.replay import guarded

    monkeypatch.setattr(guarded, "TiledPool", lambda size, pages: guarded.Pool(size, pages, torch.device("cpu")))
    kvbench.check("kv_write", write, **write_call(blocks=600))
    with pytest.raises(AssertionError, match="memory that the call does not use"):
        kvbench.check("kv_write", clears_a_middle_block, **write_call(blocks=600))


def test_an_own_op_may_be_called_in_place_on_expanded_inputs_or_return_its_output():
    call = norm_call()
    kvbench.check(Scale, rms_norm, **call | {"out": call["x"]})
    kvbench.check(Scale, rms_norm, **call | {"x": call["x"][:1].expand(5, -1), "out": call["out"].to("meta")})
    kvbench.check(Scale, lambda x, weight, eps: torch.rms_norm(x.float(), [40], weight.float(), eps).half(), **call)
    with pytest.raises(AssertionError, match=r"out\[token 0"):
        kvbench.check(Scale, does_nothing, **call | {"out": call["x"]})


def test_the_terms_of_the_judge_can_be_set():
    def highest(logits, weights, ids, method):
        ids.fill_(3)
        weights.fill_(1)

    call = {"logits": torch.ones(2, 4), "weights": torch.ones(2, 1), "ids": torch.ones(2, 1).int()}
    kvbench.check("moe_topk", highest, **call, method="topk_softmax")
    with pytest.raises(AssertionError, match="ties and is lower"):
        kvbench.check("moe_topk", highest, **call, method="topk_softmax", ties="lowest")


def test_a_built_in_kernel_is_named_and_runs_in_inference_mode():
    with torch.inference_mode():
        kvbench.check("kv_write", "triton", **write_call(device=DEVICE.type))


@pytest.mark.gpu
def test_cuda_tensors_in_a_large_pool():
    arguments = write_call(blocks=70_000, slots=(5, -1, 16 * 69_000 + 3), device="cuda")
    kvbench.check("kv_write", "triton", **arguments, replays=2)
    for kernel, words in (clears_a_middle_block, "does not use"), (does_nothing, "never written"):
        with pytest.raises(AssertionError, match=words):
            kvbench.check("kv_write", kernel, **arguments)
    with pytest.raises(ValueError, match="one device"):
        kvbench.check("kv_write", write, **arguments | {"slots": arguments["slots"].cpu()})
