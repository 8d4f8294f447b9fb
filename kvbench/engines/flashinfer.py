"""FlashInfer's kernels."""

from collections.abc import Callable
from typing import Any

import torch
from flashinfer import page
from flashinfer.fused_moe import fused_topk_deepseek
from flashinfer.fused_moe.cute_dsl.moe_utils import moe_sort
from torch import Tensor

from kvbench.core.declare import Staged, staged
from kvbench.engines import _flashinfer_attention
from kvbench.engines._routing import Arguments, Sort, Topk, deliver_tiles, local_experts, routing_op, weights_in
from kvbench.engines._shared import (
    decline_unless,
    has_dense_rows,
    imported,
    in_turn,
    refusing,
    rotated_parts,
    with_refusals,
    write_of,
)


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
    k_global_scale: Tensor | None,
    v_global_scale: Tensor | None,
) -> Staged:
    caches = k_cache, v_cache
    if quant == "nvfp4":
        write = page.nvfp4_quantize_append_paged_kv_cache_with_slot_mapping
        return Staged(refusing(write, key, value, slots, caches, (k_scale, v_scale), k_global_scale, v_global_scale))
    # page.py: the fp8_token_head write documents each scale as part of its row, and append_paged_kv_cache only copies.
    decline_unless(quant != "fp8_token", "keeps each scale inside its row, which is another layout")
    decline_unless(quant == "none", f"has no {quant} write")
    # One sequence that owns every page in order: a token's position is then its slot.
    (blocks, block_size), tokens = k_cache.shape[:2], len(slots)
    sequence, positions = torch.zeros(2, tokens, dtype=torch.int32, device=key.device)
    pages = torch.arange(blocks, dtype=torch.int32, device=key.device)
    table = pages, pages.new_tensor([0, blocks]), pages.new_tensor([block_size])

    def translate() -> None:
        # page.py, append_paged_kv_cache: every row has a position, and none means padding.
        decline_unless((slots >= 0).all(), "has no padding slot")
        positions.copy_(slots)

    write = refusing(page.append_paged_kv_cache, key[:tokens], value[:tokens], sequence, positions, caches, *table)
    return Staged(write, translate)


@staged
def rope_write(**a: Any) -> Staged:
    """In two launches. Its fused form returns Q in fp8, which is another op."""
    q, key = (a[name][: len(rotated_parts(a)[0])] for name in ("q", "key"))
    decline_unless(not (a["k_only"] or a["v_head_dim"]), "appends K and V of one head size")
    # rope.py, apply_rope_with_cos_sin_cache_inplace: rows are [tokens, heads * head size], rotated from 0 on.
    decline_unless(has_dense_rows(q) and has_dense_rows(key), "takes rows with no head stride")
    decline_unless(a["rope_start"] == 0, "rotates the start of a head")
    rotation = a["positions"], q.flatten(1), key.flatten(1), q.shape[2], a["cos_sin"], not a["interleaved"]
    rotate = refusing(imported("flashinfer.rope", "apply_rope_with_cos_sin_cache_inplace"), *rotation)
    return in_turn(Staged(rotate), write_of(kv_write, a))


def topk(a: Arguments) -> Topk:
    decline_unless(a.get("packed") is None, "has no output for the score-and-index records")
    # fused_moe/fused_routing_dsv3.py, fused_topk_deepseek: its steps are fixed, and weights have the scores' dtype.
    deepseek = a["method"] == "sigmoid_topk" and a["normalize"] and a["bias"] is not None
    decline_unless(deepseek, "has only DeepSeek's routing: sigmoid, bias and normalised weights")
    decline_unless(a["logits"].dtype in (torch.float32, a["weights"].dtype), "gives weights in the logits' dtype")
    weights, ids = weights_in(a, a["logits"].dtype), a["ids"]
    grouping = a["groups"], a["top_groups"], ids.shape[1], a["scale"]
    call = refusing(fused_topk_deepseek, a["logits"], a["bias"], *grouping, weights, ids)
    return Topk(lambda: call() or (weights, ids))


def sort(a: Arguments) -> Sort:
    # fused_moe/cute_dsl/moe_utils.py, moe_sort: it has an offset and a count, and no stride.
    decline_unless(a["local_stride_log2"] == 0, "takes consecutive local experts")
    experts, picks, scales = a["num_experts"], a["ids"].shape[1], torch.ones_like(a["ids"], dtype=torch.float32)
    sizes, call = (experts, picks, a["local_start"], len(local_experts(a)), a["tile"]), with_refusals(moe_sort)

    def run(ids: Tensor) -> Callable[[], None]:
        owners, limits, rows, by_row, total, _ = call(ids, scales, *sizes, enable_pdl=True)
        return lambda: deliver_tiles(a, rows, by_row // picks, owners, limits, int(total))

    return run


moe_topk = routing_op(topk, None, "tanh_sigmoid")
moe_permute = routing_op(None, sort)
moe_route = routing_op(topk, sort, "tanh_sigmoid")
paged_attention, merge_attention = _flashinfer_attention.paged_attention, _flashinfer_attention.merge_attention
