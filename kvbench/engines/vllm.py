"""vLLM's CUDA ops, and its Triton kernel for the per-token formats, which have no other."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from vllm import _custom_ops as ops
from vllm.model_executor.layers.fused_moe.moe_align_block_size import moe_align_block_size
from vllm.v1.attention.ops.triton_reshape_and_cache_flash import triton_reshape_and_cache_flash_per_token_head_quant
from vllm.v1.kv_cache_interface import KVQuantMode

from kvbench.core.declare import Staged, departs, staged
from kvbench.engines import _vllm_step
from kvbench.engines._routing import Arguments, Topk, routing_op, weights_in
from kvbench.engines._shared import (
    decline_unless,
    has_dense_rows,
    in_turn,
    latent_and_rope,
    refusing,
    with_refusals,
    write_of,
)
from kvbench.engines._wrappers import CACHE_TYPES, reshape_and_cache_flash, softmax_stage, sort_stage, wide_slots

_TOKEN_MODES = {"int8_token": KVQuantMode.INT8_PER_TOKEN_HEAD, "fp8_token": KVQuantMode.FP8_PER_TOKEN_HEAD}
_write_flash = reshape_and_cache_flash(with_refusals(ops.reshape_and_cache_flash))
_write_packed = reshape_and_cache_flash(with_refusals(ops.reshape_and_cache))
_softmax = softmax_stage(with_refusals(ops.topk_softmax))


def _cache_type(quant: str) -> str:
    # config/cache.py, CacheDType: its other formats, nvfp4 among them, have layouts of their own.
    decline_unless(quant in CACHE_TYPES, f"kv_cache_dtype has no name for {quant}")
    return CACHE_TYPES[quant]


@staged
def kv_write(
    key: Tensor,
    value: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slots: Tensor,
    *,
    quant: str,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    k_only: bool,
    v_head_dim: int | None,
    packed_keys: bool,
) -> Staged:
    if quant in _TOKEN_MODES:
        # triton_reshape_and_cache_flash.py, the per-token launcher: V is not optional, and there is a row a slot.
        decline_unless(not k_only, "the per-token kernel needs V")
        rows = key[: len(slots)], value[: len(slots)]
        arguments = *rows, k_cache, v_cache, k_scale, v_scale, slots, _TOKEN_MODES[quant]
        return Staged(refusing(triton_reshape_and_cache_flash_per_token_head_quant, *arguments))
    if k_only:
        # cache_kernels.cu, concat_and_cache_mla: the cache is [blocks, block_size, latent + rope].
        decline_unless(not packed_keys, "the MLA cache has no packed layout")
        wide, widen = wide_slots(slots)
        scale = torch.ones(1, device=key.device) if k_scale is None else k_scale
        mla = *latent_and_rope(key), k_cache[:, :, 0], wide, _cache_type(quant), scale
        return Staged(refusing(ops.concat_and_cache_mla, *mla), widen)
    # cache_kernels.cu, reshape_and_cache: its shapes give K and V one head_size.
    decline_unless(not packed_keys or v_head_dim is None, "takes one head size for K and V")
    write = _write_packed if packed_keys else _write_flash
    return write(key, value, k_cache, v_cache, slots, quant=quant, k_scale=k_scale, v_scale=v_scale)


@staged
@departs("input_dtype_arithmetic")  # the MLA op rotates in the rows' dtype
def rope_write(**a: Any) -> Staged:
    (slots, widen_slots), (positions, widen_positions) = wide_slots(a["slots"]), wide_slots(a["positions"])
    widen = Staged(lambda: None, lambda: (widen_slots(), widen_positions()))
    if a["q_norm"] is not None or a["k_norm"] is not None:
        return in_turn(widen, _vllm_step.normed_write(a, slots, positions, _cache_type(a["quant"])))
    if a["k_only"]:
        return in_turn(widen, _vllm_step.latent_write(a, slots, positions, _cache_type(a["quant"])))
    q, key = a["q"][: len(slots)], a["key"][: len(slots)]
    rotate = refusing(
        ops.rotary_embedding, positions, q, key, q.shape[2], a["cos_sin"], not a["interleaved"], a["rope_start"]
    )
    return in_turn(widen, Staged(rotate), write_of(kv_write, a))


def _as_entries(cache: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """A token's heads as one entry, where that is a view. The gathers take entries of any shape, so others stay."""
    return (cache.flatten(2), rows.flatten(1)) if has_dense_rows(cache) and has_dense_rows(rows) else (cache, rows)


@staged
def kv_gather(
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    cu_seq_lens: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    starts: Tensor | None,
    quant: str,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    k_only: bool,
    v_head_dim: int | None,
) -> Staged:
    cache_type, total = _cache_type(quant), int(cu_seq_lens[-1])
    token_to_seq = torch.empty(total, dtype=torch.int32, device=key.device)
    calls = []
    for cache, rows, scale in [(k_cache, key, k_scale), (v_cache, value, v_scale)][: 1 if k_only else 2]:
        common = *_as_entries(cache, rows), block_table, cu_seq_lens
        if quant == "none":
            calls.append(refusing(ops.cp_gather_cache, *common, len(block_table), starts))
        else:
            dequantising = token_to_seq, total, cache_type, scale, starts
            calls.append(refusing(ops.gather_and_maybe_dequant_cache, *common, *dequantising))

    def find_sequences() -> None:
        tokens = torch.arange(total, dtype=torch.int32, device=key.device)
        torch.searchsorted(cu_seq_lens[1:], tokens, right=True, out_int32=True, out=token_to_seq)

    return Staged(lambda: [call() for call in calls], find_sequences)


def _is_grouped(a: Arguments) -> bool:
    """As fused_moe/router/router_factory.py, create_fused_moe_router, decides for a model that names its groups.

    One group is dropped only if that keeps the routing method, which it does not for DeepSeek's.
    """
    deepseek = a["method"] == "sigmoid_topk" and a["normalize"] and a["bias"] is not None
    return bool(a["groups"] > 1 or (deepseek and a["logits"].shape[1] > 1))


def _grouped(a: Arguments) -> Topk:
    # fused_moe/router/grouped_topk_router.py, grouped_topk: with no bias it runs plain torch, and another rule.
    decline_unless(a["bias"] is not None, "scores a group by its best expert when there is no bias")
    grouping = a["groups"], a["top_groups"], a["ids"].shape[1], a["normalize"], a["scale"], a["bias"]
    grouped = with_refusals(ops.grouped_topk)
    if a["method"] == "sigmoid_topk":
        return Topk(partial(grouped, a["logits"], *grouping, 1))
    return Topk(lambda: grouped(a["logits"].softmax(-1), *grouping, 0))  # as fused_grouped_topk does, in the same file


def topk(a: Arguments) -> Topk:
    decline_unless(a.get("packed") is None, "has no output for the score-and-index records")
    # _custom_ops.py, topk_sigmoid and grouped_topk: neither has an argument to rank by the logit.
    decline_unless(a["method"] != "topk_sigmoid", "ranks by the sigmoid, never by the logit")
    if _is_grouped(a):
        return _grouped(a)
    if a["method"] != "sigmoid_topk":
        return _softmax(a)
    weights, ids = weights_in(a, torch.float32), a["ids"]
    outputs = weights, ids, torch.empty_like(ids)
    call = refusing(ops.topk_sigmoid, *outputs, a["logits"], a["normalize"], a["bias"], a["scale"])
    return Topk(lambda: call() or (weights, ids))


sort = sort_stage(with_refusals(moe_align_block_size))
moe_topk, moe_permute, moe_route = routing_op(topk, None), routing_op(None, sort), routing_op(topk, sort)
kv_copy, merge_attention = _vllm_step.kv_copy, _vllm_step.merge_attention
moe_dispatch, moe_combine = _vllm_step.moe_dispatch, _vllm_step.moe_combine
