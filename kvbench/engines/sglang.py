"""SGLang's kernels. Paths in the comments are under sglang/kernels/ops."""

from collections.abc import Callable
from typing import Any

import torch
from sglang.kernels.jit.utils import is_arch_support_pdl
from sglang.kernels.ops.kvcache.fused_fp8_qkv_kv_cache import fused_fp8_qkv_kv_cache
from sglang.kernels.ops.kvcache.kvcache import store_cache
from sglang.kernels.ops.kvcache.set_mla_kv_buffer import can_use_set_mla_kv_buffer, set_mla_kv_buffer
from sglang.kernels.ops.moe.moe_fused_gate import moe_fused_gate
from torch import Tensor

from kvbench.core.declare import Staged, departs, staged
from kvbench.engines import _sglang_attention, _sglang_rows
from kvbench.engines._routing import Arguments, Sort, Topk, renormalizes, routing_op
from kvbench.engines._shared import (
    decline_unless,
    has_dense_rows,
    imported,
    in_turn,
    latent_and_rope,
    refusing,
    rotated_parts,
    with_refusals,
    write_of,
)
from kvbench.engines._wrappers import sort_stage

_MLA_BUFFER = "sglang.kernels.ops.kvcache.mla_buffer"  # it imports SGLang's runtime
_ALIGN = "sglang.srt.layers.moe.moe_runner.triton_utils.moe_align_block_size"  # and so does this
_ROPE = "sglang.kernels.ops.attention.rope"


def _is_flat(cache: Tensor) -> bool:
    """Whether it can be seen as [slots, row], which has no stride for blocks or heads."""
    page = cache.shape[1]
    return (page == 1 or cache.stride(0) == page * cache.stride(1)) and has_dense_rows(cache)


def _by_slot(cache: Tensor) -> Tensor:
    decline_unless(_is_flat(cache), "takes a cache of [slots, row], with no stride for blocks or heads")
    blocks, page, heads, dim = cache.shape
    return cache.view(blocks * page, heads * dim)


def _write_plain(key: Tensor, value: Tensor, k_cache: Tensor, v_cache: Tensor, slots: Tensor) -> Callable[[], object]:
    # kvcache/kvcache.py, store_cache: all four tensors have two axes.
    decline_unless(has_dense_rows(key) and has_dense_rows(value), "takes rows of [tokens, row], with no head stride")
    return refusing(store_cache, key.flatten(1), value.flatten(1), _by_slot(k_cache), _by_slot(v_cache), slots)


def _write_mla(key: Tensor, cache: Tensor, slots: Tensor) -> Callable[[], object]:
    """Picks the kernel as kvcache/mla_buffer.py, _set_mla_kv_buffer_impl, does."""
    latent, rope = latent_and_rope(key)
    buffer = _by_slot(cache) if _is_flat(cache) else cache
    sizes = [part.shape[1] * part.element_size() for part in (latent, rope)]
    in_bulk = rope.shape[1] and is_arch_support_pdl() and can_use_set_mla_kv_buffer(*sizes)
    write = set_mla_kv_buffer if in_bulk else imported(_MLA_BUFFER, "set_mla_kv_buffer_triton")
    return refusing(write, buffer, slots, latent, rope)


@staged
@departs("reserved_slot_0")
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
) -> Staged:
    indices, tokens = torch.empty_like(slots), len(slots)
    if k_only:
        # kvcache/mla_buffer.py, set_mla_kv_buffer_triton_fp8_quant: it only casts.
        decline_unless(quant == "none", "its MLA writes take no scale")
        write = _write_mla(key[:tokens], k_cache, indices)
    elif quant == "none":
        write = _write_plain(key[:tokens], value[:tokens], k_cache, v_cache, indices)
    else:
        # kvcache/fused_fp8_qkv_kv_cache.py: e4m3 only, into slot rows or [pages, heads, page_size, head_dim].
        decline_unless(quant == "fp8_e4m3", f"has no {quant} write")
        flat = _is_flat(k_cache) and _is_flat(v_cache)
        caches = [_by_slot(cache) if flat else cache.transpose(1, 2) for cache in (k_cache, v_cache)]
        write = refusing(fused_fp8_qkv_kv_cache, None, key[:tokens], value[:tokens], *caches, indices, k_scale, v_scale)
    return Staged(write, lambda: torch.clamp(slots, min=0, out=indices))


@staged
@departs("reserved_slot_0")
def rope_write(**a: Any) -> Staged:
    """Its fused norm computes its own angles, and so cannot be given a table."""
    (q, key), rotation = rotated_parts(a), (a["cos_sin"], a["positions"])
    # jit/csrc/elementwise/rope.cuh: the fused store checks that all of a head is rotated, and does not quantise.
    if a["quant"] != "none" or a["k_only"] or a["v_head_dim"] or q.shape[2] < a["q"].shape[2]:
        rotate = refusing(imported(_ROPE, "apply_rope_inplace"), q, key, *rotation, is_neox=not a["interleaved"])
        return in_turn(Staged(rotate), write_of(kv_write, a))
    slots, caches = torch.empty_like(a["positions"]), map(_by_slot, (a["k_cache"], a["v_cache"]))
    fused = imported(_ROPE, "apply_rope_inplace_with_kvcache")
    write = refusing(fused, q, key, a["value"][: len(q)], *caches, *rotation, slots, is_neox=not a["interleaved"])
    return Staged(write, lambda: slots.copy_(a["slots"].clamp_min(0)))


@staged
def kv_gather(
    k_cache: Tensor, block_table: Tensor, cu_seq_lens: Tensor, key: Tensor, *, starts: Tensor | None, k_only: bool
) -> Staged:
    """It takes each token's slot. SGLang works those out once a step, for all layers, so that is not timed."""
    # kvcache/mla_buffer.py, get_mla_kv_buffer_triton: one buffer, no scale, and each part is one tl.arange.
    decline_unless(k_only and key.shape[1] == 1, "gathers MLA rows only: K alone, with no axis for heads")
    (_, page, _, dim), total = k_cache.shape, int(cu_seq_lens[-1])
    latent = 1 << dim.bit_length() - 1
    decline_unless((dim - latent).bit_count() <= 1, "takes a row of two parts, each a power of two long")
    buffer, slots = _by_slot(k_cache), torch.empty(total, dtype=torch.int64, device=key.device)

    def find_slots() -> None:
        token = torch.arange(total, dtype=torch.int32, device=key.device)
        sequence = torch.searchsorted(cu_seq_lens[1:], token, right=True)
        position = (token - cu_seq_lens[sequence]).long() + (0 if starts is None else starts[sequence])
        slots.copy_(block_table[sequence, position // page].long() * page + position % page)

    parts = key[:total, :, :latent], key[:total, :, latent:]
    return Staged(refusing(imported(_MLA_BUFFER, "get_mla_kv_buffer_triton"), buffer, slots, *parts), find_slots)


def topk(a: Arguments) -> Topk:
    # moe/moe_fused_gate.py: no scoring_func ranks by the logit and weighs by its sigmoid.
    decline_unless(a["method"] != "topk_sigmoid", "ranks by the sigmoid, never by the logit")
    logits, bias, sigmoid = a["logits"], a["bias"], a["method"] == "sigmoid_topk"
    # The same file, _router_triton_kernel: its softmax routing biases and groups the logits, not the probabilities.
    decline_unless(sigmoid or (bias is None and a["groups"] == 1), "biases and groups the logits, not their softmax")
    # Its docstring gives packed_out as the id above the weight's bf16 bits.
    decline_unless(a.get("packed") is None or a["weights"].dtype == torch.bfloat16, "packs bf16 weights only")
    if sigmoid and bias is None:
        bias = logits.new_zeros(logits.shape[1], dtype=torch.float32)
    gate = refusing(
        moe_fused_gate,
        logits,
        bias,
        a["ids"].shape[1],
        "sigmoid" if sigmoid else "softmax",
        renormalize=renormalizes(a),
        routed_scaling_factor=a["scale"],
        apply_routed_scaling_factor_on_output=sigmoid or a["scale"] != 1,
        num_expert_group=a["groups"],
        topk_group=a["top_groups"],
        packed_out=a.get("packed"),
    )
    return Topk(gate)


def sort(a: Arguments) -> Sort:
    return sort_stage(with_refusals(imported(_ALIGN, "moe_align_block_size")))(a)


moe_topk, moe_permute, moe_route = routing_op(topk, None), routing_op(None, sort), routing_op(topk, sort)
paged_attention, merge_attention = _sglang_attention.paged_attention, _sglang_attention.merge_attention
kv_copy, moe_dispatch, moe_combine = _sglang_rows.kv_copy, _sglang_rows.moe_dispatch, _sglang_rows.moe_combine
