"""Attention over a paged KV cache in any format: decoding, chunks of prompts, draft trees and MLA."""

import functools
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import cuda as tl_cuda

from ._attention.attend import Scoring, attend
from ._attention.merge import merge_splits, merging_for
from ._attention.plan import Problem, choose_tiling, load_of
from ._attention.prefetch import prefetch_request
from ._attention.registers import afresh
from ._attention.results import (
    WORKSPACE_BYTES,
    Rows,
    most_slots,
    owners_of,
    scratch_in,
    starts_of,
    store_partial,
    store_result,
)
from ._attention.schedule import Batch, find_work, lengths_of, schedule_for, slots_for
from ._checks import FLOATS, INT32, checked, require
from ._custom_op import register
from ._device import cdiv, chip_of, power_of_two
from ._kv.transfer import Strided, Transfer, block_length, scales_of, sides_present, strided
from ._launch import Launch
from ._plans import Launches, planned
from ._specs import Spec, pointer_to

__all__ = ["WORKSPACE_BYTES", "paged_attention"]

_WIDEST_HEAD = 1024
_FP32 = (torch.float32,)


@triton.jit(do_not_specialize=["seqs", "width", "shares"])
def _paged_attention(
    q: tl.tuple,
    k: tl.tuple,
    v: tl.tuple,
    table: tl.tensor,
    page: tl.tensor,
    batch: tl.tuple,
    trees: tl.tuple,
    scoring: tl.tuple,
    out: tl.tuple,
    lse: tl.tuple,
    sinks: tl.tensor,
    scratch: tl.tuple,
    seqs: tl.tensor,
    width: tl.tensor,
    shares: tl.tensor,
    PLAN: tl.constexpr,
    SCHEDULE: tl.constexpr,
) -> None:
    if PLAN.dependent and SCHEDULE.requests > 0:
        tl_cuda.gdc_launch_dependents()
    item = tl.program_id(0) // PLAN.lanes
    if PLAN.prefetches_request and batch.cu_q_lens is None:  # noqa: SIM102
        if item < seqs:
            prefetch_request(q, k, v, table, item, width, PLAN)
    seq, tile, split, splits = find_work(batch, item, seqs, shares, scoring.window, PLAN, SCHEDULE)
    first_row, count, keys = lengths_of(batch, seq, seq < seqs)
    first_query = tile * PLAN.tile_queries
    queries = tl.minimum(count - first_query, PLAN.tile_queries)
    if queries > 0:
        query, head, live = owners_of(tl.arange(0, PLAN.rows), queries, PLAN)
        query += first_query
        cache = (k, v, table + seq.to(tl.int64) * width, page, tl.program_id(0) % PLAN.lanes // PLAN.lanes_a_head)
        state = attend(
            starts_of(q, first_row + query, head),
            (query, head, live),
            (keys - count, first_query, queries, split, splits),
            cache,
            None if trees is None else (trees.data + seq.to(tl.int64) * trees.row, trees.head, count),
            scoring,
            PLAN,
        )
        if PLAN.few_registers:
            query, head, live = owners_of(afresh(tl.arange(0, PLAN.rows)), queries, PLAN)
            query += first_query
        if SCHEDULE.requests > 0:  # noqa: SIM102
            if splits > 1:
                store_partial(scratch, state, live, PLAN)
                return
        store_result(out, lse, sinks, state, (first_row + query, head, live, 0), PLAN)


def _rows(tensor: Spec | None) -> Rows | None:
    return None if tensor is None else Rows(tensor.pointer, *tensor.strides[:2])


def _in_words(cache: Spec) -> Spec | None:
    """A cache of bytes as int16, if every row is a whole number of those, and starts at one."""
    if any(size % 2 for size in (cache.pointer.alignment or 0, cache.shape[3], *cache.strides[:3])):
        return None
    shape, strides = (*cache.shape[:3], cache.shape[3] // 2), (*(stride // 2 for stride in cache.strides[:3]), 1)
    return Spec(shape, strides, torch.int16, cache.device, cache.pointer._replace(dtype=torch.int16))


def _check_caches(
    q: Spec, out: Spec, caches: dict[str, Any], scales: tuple[Spec | None, ...], quant: str, k_only: bool
) -> tuple[Transfer, bool, int]:
    """Returns too whether the codes are read in words, and the tokens in a block."""
    heads = checked("k_cache", caches["k"], ("blocks", "block size", "heads", "head size")).shape[2]
    transfer = Transfer("q", q, heads, quant, out.shape[2], decodes=True)
    require(q.shape[1] > 0 and q.shape[1] % heads == 0, f"k_cache's {heads} heads do not divide q's {q.shape[1]}")
    require(max(transfer.dims.values()) <= _WIDEST_HEAD, f"a head may have at most {_WIDEST_HEAD} values")
    require(not k_only or out.shape[2] <= q.shape[2], "with k_only, out's head size cannot exceed q's")
    v_arguments = dict(zip(("v_cache", "v_scale", "v_zero", "v_global_scale"), (caches["v"], *scales[3:]), strict=True))
    block_size: int | str = "block size"
    coded = {}
    for side in sides_present(k_only, **v_arguments):
        coded[side] = transfer.cache(side, f"{side}_cache", caches[side], block_size)
        block_size = coded[side].shape[1]
    words = {
        side: found for side, cache in coded.items() if quant != "none" and (found := _in_words(cache)) is not None
    }
    in_words = words.keys() == coded.keys() and out.shape[2] % (2 * transfer.form.per_byte) == 0
    for side, cache in (words if in_words else coded).items():
        source = strided(cache.view(q.dtype) if quant == "none" else cache)
        # The rows go nowhere, so their target gives only a dtype.
        transfer.add(side, source, Strided(q.pointer, None, None, None), cache.shape[:2], scales_of(side, scales))
    return transfer, in_words, cache.shape[1]


@planned(rows="q out lse", seqs="block_table kv_lens cu_q_lens tree")
def _launch(
    q: Spec,
    k_cache: Spec,
    v_cache: Spec | None,
    block_table: Spec,
    kv_lens: Spec,
    out: Spec,
    cu_q_lens: Spec | None,
    sinks: Spec | None,
    alibi: Spec | None,
    tree: Spec | None,
    lse: Spec | None,
    workspace: Spec | None,
    *scales: Spec | None,
    scale: float,
    most_keys: int,
    max_q_len: int,
    window: int | None,
    softcap: float | None,
    quant: str,
    k_only: bool,
    v_head_dim: int | None,
) -> Launches:
    rows, heads, dim = checked("q", q, ("rows", "heads", "head size"), FLOATS).shape
    device, v_dim = q.device, v_head_dim or ("head size" if k_only else dim)
    checked("out", out, (rows, heads, v_dim), (q.dtype,), device)
    transfer, in_words, page = _check_caches(q, out, {"k": k_cache, "v": v_cache}, scales, quant, k_only)
    seqs, width = checked("block_table", block_table, ("requests", "width"), INT32, device, dense=True).shape
    checked("kv_lens", kv_lens, (seqs,), INT32, device)
    for name, tensor, shape, dtypes in (
        ("cu_q_lens", cu_q_lens, (seqs + 1,), INT32),
        ("sinks", sinks, (heads,), _FP32),
        ("alibi", alibi, (heads,), _FP32),
        ("lse", lse, (rows, heads), _FP32),
        ("workspace", workspace, ("bytes",), (torch.uint8,)),
    ):
        if tensor is not None:
            checked(name, tensor, shape, dtypes, device)
    if workspace is not None:
        require(len(workspace) >= WORKSPACE_BYTES, f"workspace has {len(workspace)} bytes, but needs {WORKSPACE_BYTES}")
        require(workspace.pointer.alignment in (0, 4, 8, 12), "workspace must start on a multiple of 4 bytes")
    most_queries = 1 if cu_q_lens is None else max(max_q_len, 1)
    if tree is not None:
        nodes, words = checked("tree", tree, (seqs, "nodes", "words"), INT32, device, dense=True).shape[1:]
        require(words == cdiv(nodes, 32), f"tree has {words} words a node, but {nodes} nodes take {cdiv(nodes, 32)}")
    require(softcap is None or softcap > 0, f"softcap is {softcap}, but must be above 0; None turns it off")

    sizes = transfer.heads, heads // transfer.heads, dim, out.shape[2]
    problem = Problem(
        device, transfer.form, q.dtype, in_words, page, *sizes, k_only, tree is not None, most_queries, most_keys
    )
    tiling_for = functools.cache(functools.partial(choose_tiling, problem))
    results = _rows(out), _rows(lse), pointer_to(sinks)
    k, batch = transfer.sides["k"], Batch(kv_lens.pointer, pointer_to(cu_q_lens))
    inputs = (
        *(_rows(q), k, transfer.sides.get("v", k), block_table.pointer, block_length(page)),
        batch,
        None if tree is None else Rows(tree.pointer, nodes * words, words),
        Scoring(scale, window, softcap, pointer_to(alibi)),
    )

    def launches(rows: int, seqs: int) -> list[Launch]:
        require(cu_q_lens is not None or seqs <= rows, f"there are {seqs} requests, but only {rows} rows in q")
        if not (rows and seqs):
            return []
        tiling = tiling_for(load_of(problem, seqs))
        plan = tiling.plan
        # A fused multiply-add would leave a huge score's rounding error in its exponent.
        options: dict[str, Any] = {"num_warps": tiling.warps, "num_stages": tiling.stages, "enable_fp_fusion": False}
        if tiling.registers:
            options["maxnreg"] = tiling.registers
        schedule, shares = schedule_for(problem, tiling, seqs, 0 if workspace is None else most_slots(plan))
        scratch = scratch_in(workspace.pointer, plan) if workspace and shares else None
        slots, tiles = slots_for(shares), seqs + (rows // plan.tile_queries if schedule.fan else 0)
        arguments = *inputs, *results, scratch, seqs, width, shares, plan, schedule
        merging = merging_for(plan, shares // tiles, chip_of(device).interpreted)
        parts = batch, window, *results, scratch, seqs, shares, plan, schedule, merging
        mergers = slots * plan.lanes * merging.programs
        return [
            Launch(_paged_attention, (slots + tiles) * plan.lanes, device, *arguments, **options),
            Launch(merge_splits, mergers, device, *parts, overlaps=True, num_warps=1, num_stages=1),
        ]

    return launches


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor | None,
    block_table: Tensor,
    kv_lens: Tensor,
    out: Tensor,
    scale: float,
    max_kv_len: int,
    *,
    cu_q_lens: Tensor | None = None,
    max_q_len: int = 1,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    alibi: Tensor | None = None,
    tree: Tensor | None = None,
    lse: Tensor | None = None,
    quant: str = "none",
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    k_zero: Tensor | None = None,
    v_zero: Tensor | None = None,
    k_only: bool = False,
    k_global_scale: Tensor | None = None,
    v_global_scale: Tensor | None = None,
    v_head_dim: int | None = None,
    workspace: Tensor | None = None,
) -> None:
    """Each query of `q` [rows, Hq, D] attends to its request's keys in the caches [blocks, P, H, D].

    `workspace` is WORKSPACE_BYTES of uint8, for one stream at a time. Without it no request's keys are split among
    programs, so a small batch of long requests leaves most of the chip idle.
    """
    require(max_kv_len >= 0 and max_q_len >= 0, f"max_kv_len is {max_kv_len}, and max_q_len {max_q_len}")
    require(window is None or window > 0, f"window is {window}, but must be 1 or more; None turns it off")
    if window is not None and window >= 2**31:  # beyond any length that int32 can hold
        window = None
    scales = k_scale, k_zero, k_global_scale, v_scale, v_zero, v_global_scale
    tensors = q, k_cache, v_cache, block_table, kv_lens, out, cu_q_lens, sinks, alibi, tree, lse, workspace, *scales
    _launch(
        *tensors,
        scale=float(scale),
        # Rounded up, so that a batch that has grown by a token finds its plan.
        most_keys=power_of_two(min(max_kv_len, window or max_kv_len)),
        max_q_len=power_of_two(max_q_len),
        window=window,
        softcap=None if softcap is None else float(softcap),
        quant=quant,
        k_only=bool(k_only),
        v_head_dim=v_head_dim,
    )


paged_attention.workspace_bytes = WORKSPACE_BYTES  # type: ignore[attr-defined]
register(paged_attention, changes="out lse workspace")
