"""SGLang's Triton attention. Paths in the comments are under sglang/kernels/ops/attention."""

from functools import partial
from typing import Any

import torch
from sglang.kernels.jit.utils import is_arch_support_pdl
from torch import Tensor

from kvbench.core.declare import Staged, departs, staged, supports
from kvbench.engines._paged import HostScales, running_total, slots_between
from kvbench.engines._shared import decline_unless, imported, refusing, with_refusals

_OPS = "sglang.kernels.ops.attention"
# A request's most splits. SGLang's default of 8 leaves most of a GPU idle on one long request.
_SPLITS, _MLA_SPLITS = 64, 256


def _by_slot(cache: Tensor) -> Tensor:
    # decode_attention.py, _extract_kv_strides: a buffer is [slots, heads, head size].
    blocks, page = cache.shape[:2]
    decline_unless(page == 1 or blocks == 1 or cache.stride(0) == page * cache.stride(1), "has no stride for blocks")
    return cache.flatten(0, 1)


class _Keys:
    """The slots of some of each request's keys, in tensors that stay where they are."""

    def __init__(self, block_table: Tensor, page: int, most: int) -> None:
        self._table, self._page = block_table, page
        self.starts = block_table.new_zeros(len(block_table) + 1)
        self.slots = block_table.new_zeros(max(len(block_table) * most, 1), dtype=torch.int64)

    def list_between(self, first: Tensor, end: Tensor) -> None:
        slots = slots_between(self._table, self._page, first, end)
        self.slots[: len(slots)] = slots
        self.starts.copy_(running_total(end - first))


def _decode(a: dict[str, Any], k: Tensor, v: Tensor, keys: _Keys, scales: HostScales) -> Staged:
    lengths, sinks, lse = a["kv_lens"], a["sinks"], a["lse"]
    # decode_attention.py, _fwd_kernel_stage2: the sink joins the denominator after the LSE is stored.
    decline_unless(sinks is None or lse is None, "leaves the sink out of its LSE")
    seqs, heads, most = len(lengths), a["q"].shape[1], _MLA_SPLITS if a["k_only"] else _SPLITS
    splits, partial_lses = torch.empty_like(lengths), lengths.new_empty((seqs, heads, most), dtype=torch.float32)
    partial_outputs = partial_lses.new_empty((*partial_lses.shape, v.shape[2]))
    choose_splits = imported(f"{_OPS}.metadata", "get_num_kv_splits_triton")[(1,)]
    cores = torch.cuda.get_device_properties(lengths.device).multi_processor_count

    def plan() -> None:
        scales.read()
        first = (lengths - (a["window"] or a["max_kv_len"])).clamp_min(0)
        keys.list_between(first, lengths)
        padded = max(256, 1 << (seqs - 1).bit_length())
        choose_splits(splits, lengths - first, seqs, 1, heads, k.shape[1], most, cores, MAX_NUM_SEQ=padded)

    attend = partial(
        with_refusals(imported(f"{_OPS}.decode_attention", "decode_attention_fwd")),
        *(a["q"][:seqs], k, v, a["out"][:seqs], keys.starts, keys.slots, partial_outputs, partial_lses, splits, most),
        a["scale"],
        logit_cap=a["softcap"] or 0.0,
        sinks=sinks,
        has_mla=a["k_only"],
        use_pdl=is_arch_support_pdl(),
        lse_out=None if lse is None else lse[:seqs],
    )
    return Staged(lambda: attend(k_scale=scales.k, v_scale=scales.v), plan)


def _tree_masks(tree: Tensor, queries: Tensor, cached: Tensor) -> Tensor:
    """For each request in turn, a byte for each query and key."""
    masks = [tree.new_zeros(0, dtype=torch.bool)]
    for bits, count, before in zip(tree, queries.tolist(), cached.tolist(), strict=True):
        node = torch.arange(count, device=tree.device)
        sees = (bits[:count, node // 32] >> node % 32 & 1).bool() | (node[:, None] == node)
        masks.append(torch.cat([sees.new_ones(count, before), sees], 1).flatten())
    return torch.cat(masks)


def _extend(a: dict[str, Any], k: Tensor, v: Tensor, keys: _Keys, scales: HostScales) -> Staged:
    """It takes the new tokens' K and V as dense rows of their own, so those are read out of the cache, untimed."""
    lengths, starts, window, tree, lse = (a[name] for name in ("kv_lens", "cu_q_lens", "window", "tree", "lse"))
    # extend_attention.py, extend_attention_fwd: its docstring asks for contiguous tensors, and a window of 0 is none.
    decline_unless(a["q"].is_contiguous() and a["out"].is_contiguous(), "takes a contiguous Q and output")
    decline_unless(window != 1, "counts a window without the query's own key, and takes 0 for none")
    decline_unless(tree is None or window is None, "counts a tree's window by index, not by depth")
    rows, page = int(starts[-1]), a["k_cache"].shape[1]
    new = [a["q"].new_empty(rows, *cache.shape[1:]) for cache in (k, v)]
    mask = None if tree is None else tree.new_zeros(max(rows * a["max_kv_len"], 1), dtype=torch.bool)
    mask_starts = None if tree is None else torch.zeros_like(starts, dtype=torch.int64)

    def plan() -> None:
        scales.read()
        queries = starts.diff()
        decline_unless((lengths >= queries).all(), "has no request with queries and no key")
        cached = lengths - queries
        keys.list_between((cached - (window or a["max_kv_len"] + 1) + 1).clamp_min(0), cached)
        slots = slots_between(a["block_table"], page, cached, lengths)
        for target, cache, scale in zip(new, (k, v), (scales.k, scales.v), strict=True):
            target[: len(slots)] = cache.view(torch.uint8)[slots].view(cache.dtype).float() * scale
        if mask is not None and mask_starts is not None:
            mask_starts.copy_(running_total(queries.long() * lengths))
            mask[: int(mask_starts[-1])] = _tree_masks(tree, queries, cached)

    attend = partial(
        with_refusals(imported(f"{_OPS}.extend_attention", "extend_attention_fwd")),
        *(a["q"][:rows], *new, a["out"][:rows], k, v, starts, keys.starts, keys.slots),
        *(mask, True, mask_starts, a["max_q_len"]),
        sm_scale=a["scale"],
        logit_cap=a["softcap"] or 0.0,
        sliding_window_size=-1 if window is None else window - 1,
        sinks=a["sinks"],
        lse_extend=None if lse is None else lse[:rows],
    )
    return Staged(lambda: attend(k_scale=scales.k, v_scale=scales.v), plan)


@staged
@supports(replays=0)
@departs("fp8_products")
def paged_attention(**a: Any) -> Staged:
    # Neither decode_attention_fwd nor extend_attention_fwd has an argument for slopes.
    decline_unless(a["alibi"] is None, "has no ALiBi")
    k = _by_slot(a["k_cache"])
    v = k[..., : a["out"].shape[2]] if a["k_only"] else _by_slot(a["v_cache"])
    keys = _Keys(a["block_table"], a["k_cache"].shape[1], min(a["max_kv_len"], a["window"] or a["max_kv_len"]))
    scales = HostScales(a["quant"], a["k_scale"], a["v_scale"])
    return _decode(a, k, v, keys, scales) if a["cu_q_lens"] is None else _extend(a, k, v, keys, scales)


@staged
def merge_attention(
    out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor, out: Tensor, *, lse: Tensor | None
) -> Staged:
    joint = torch.empty(lse_a.shape, device=lse_a.device) if lse is None else lse
    merge = imported(f"{_OPS}.merge_state", "merge_state_triton")
    return Staged(refusing(merge, out_a, lse_a, out_b, lse_b, out, joint))
