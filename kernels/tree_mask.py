"""Expand speculative decoding's trees into the tiled bit masks that an attention kernel reads."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._checks import INT32, checked, require
from ._custom_op import register
from ._device import Chip, await_inputs, cdiv, chip_of, power_of_two
from ._division import divide, reciprocal_of
from ._launch import Launch
from ._plans import Launches, planned
from ._prefetch import prefetch
from ._specs import Spec, pointer_to
from ._tree.offsets import Batch, extent_of, lengths_of, prefetch_lengths, scan, spans_before, spans_of

__all__ = ["tree_mask", "tree_mask_capacity"]

_SCAN_PROGRAMS = 128
_WARP = tl.constexpr(32)
# Small reads amid a stream of writes slow the memory, so a few programs of each period fetch the trees of all.
_PERIOD = tl.constexpr(8192)
_SHARES_FETCHED = tl.constexpr(16)


class _Shape(NamedTuple):
    lanes: int  # different rows that a program works out
    copies: int  # consecutive rows that are alike, as they are heads of one token
    stride: int  # requests summed at a time
    scans_first: bool  # a launch of its own works out the offsets
    scan_step: int = 256
    scan_stride: int = 4096


@dataclass(frozen=True)
class _Plan:
    heads: int
    tile_q: int
    row_words: int  # of one tile
    insts_kv: int
    span_q: int  # rows and keys of all instances together
    span_kv: int
    span_words: int
    word_slots: int
    tree_words: int
    tree_sectors: int  # that one program reads
    dependent: bool
    inline_ptx: bool
    lanes: int
    copies: int
    stride: int
    scans_first: bool
    scan_step: int
    scan_stride: int


@triton.jit
def _tree_word(cells: tl.tensor, real: tl.tensor, word: tl.tensor, nodes: tl.tensor) -> tl.tensor:
    """Word `word` of each row's tree, with ones for the prefix before the tree and zeros after its last node."""
    kept = tl.where(nodes - word * 32 >= 32, -1, (1 << (tl.maximum(nodes - word * 32, 0) & 31)) - 1)
    bits = tl.load(cells, real & ((word >= 0) & (kept != 0)), -real.to(tl.int32))
    return (bits & kept).to(tl.uint32, bitcast=True).to(tl.uint64)


@triton.jit
def _visible(tree: tl.tensor, token: tl.tensor, lengths: tl.tuple, column: tl.tensor, PLAN: tl.constexpr) -> tl.tuple:
    """Each of the words that these tokens have in one column of tiles."""
    ROW_WORDS: tl.constexpr = PLAN.row_words
    q, keys, first = lengths
    node, nodes = column * ROW_WORDS * 32 - first % PLAN.span_kv, tl.minimum(q, keys - first)
    words = ()
    cells = tree + token * PLAN.tree_words + (node >> 5)
    low = _tree_word(cells, token < q, node >> 5, nodes)
    for slot in tl.static_range(ROW_WORDS):
        high = _tree_word(cells + (slot + 1), token < q, (node >> 5) + slot + 1, nodes)
        words += (((high << 32 | low) >> (node & 31).to(tl.uint64)).to(tl.int32),)  # type: ignore[assignment]
        low = high
    return words


@triton.jit
def _from_neighbours(words: tl.tuple, source: tl.tensor, PLAN: tl.constexpr) -> tl.tensor:
    """[lanes, word slots]: for each thread, the words of the one at `source` in its warp."""
    WARPS: tl.constexpr = PLAN.lanes // _WARP
    row = tl.full((PLAN.lanes, PLAN.word_slots), 0, tl.int32)
    for slot in tl.static_range(len(words)):
        word = words[slot]
        if PLAN.copies > 1:
            word = tl.gather(tl.reshape(word, (WARPS, _WARP)), tl.reshape(source, (WARPS, _WARP)), 1)
        row = tl.where(tl.arange(0, PLAN.word_slots)[None, :] == slot, tl.reshape(word, (PLAN.lanes, 1)), row)
    return row


@triton.jit
def _store_copies(tiles: tl.tensor, words: tl.tuple, lane: tl.tensor, lengths: tl.tuple, PLAN: tl.constexpr) -> None:
    """A thread has the words of row `lane * copies`. Its warp stores each such row `copies` times, in whole lines."""
    COPIES: tl.constexpr = PLAN.copies
    TILE_WORDS: tl.constexpr = PLAN.tile_q * PLAN.row_words
    q_spans, kv_spans = extent_of(lengths, PLAN)
    # Or a large mask would push the trees out of the L2 before their turn.
    EVICTION: tl.constexpr = "evict_first" if PLAN.scans_first else ""
    word = tl.arange(0, PLAN.word_slots)[None, :]
    for turn in tl.static_range(COPIES):
        in_warp = turn * _WARP + lane % _WARP
        row = (lane // _WARP * (_WARP * COPIES) + in_warp).to(tl.uint32)
        span = row // PLAN.span_q
        in_span = row % PLAN.span_q // PLAN.tile_q * PLAN.insts_kv * TILE_WORDS + row % PLAN.tile_q * PLAN.row_words
        cells = tiles + span.to(tl.int64) * kv_spans.to(tl.int64) * PLAN.span_words + in_span
        inside = (span < q_spans)[:, None] & (word < PLAN.row_words)
        tl.store(
            cells[:, None] + word, _from_neighbours(words, in_warp // COPIES, PLAN), inside, eviction_policy=EVICTION
        )


@triton.jit
def _prefetch_trees(
    tree: tl.tensor, program: tl.tensor, grid: tl.tuple, SHARES: tl.constexpr, PLAN: tl.constexpr
) -> None:
    """About what `program` and the next, SHARES in all, will read."""
    requests, parts, per_parts, tree_size = grid
    request = divide(program, per_parts)
    within = (program - request * parts) * (PLAN.lanes * PLAN.copies) // PLAN.heads * PLAN.tree_words
    begin = request.to(tl.int64) * tree_size + within
    count = tl.minimum(requests.to(tl.int64) * tree_size - begin, SHARES * tree_size)
    prefetch(tree + begin, count, SHARES * PLAN.tree_sectors)


@triton.jit(do_not_specialize=["requests", "parts", "per_parts", "most_nodes", "capacity"])
def _expand(
    tree: tl.tensor,
    batch: tl.tuple,
    mask: tl.tensor,
    requests: tl.tensor,
    parts: tl.tensor,
    per_parts: tl.tensor,
    most_nodes: tl.tensor,
    capacity: tl.tensor,
    PLAN: tl.constexpr,
) -> None:
    TILE_WORDS: tl.constexpr = PLAN.tile_q * PLAN.row_words
    request = divide(tl.program_id(0), per_parts)
    part = tl.maximum(tl.program_id(0) - request * parts, 0)
    # The `&` changes nothing, but shows the compiler that no row number overflows.
    lane = (part & (2**31 // PLAN.lanes - 1)) * PLAN.lanes + tl.arange(0, PLAN.lanes)
    token, tree_size = lane // (PLAN.heads // PLAN.copies), most_nodes * PLAN.tree_words
    own_tree = tree + request.to(tl.int64) * tree_size
    if PLAN.inline_ptx:
        program, grid = tl.program_id(0), (requests, parts, per_parts, tree_size)
        _prefetch_trees(tree, program, grid, 1, PLAN)
        if not PLAN.scans_first:
            prefetch_lengths(batch, requests)
        elif program % _PERIOD < _PERIOD // _SHARES_FETCHED:
            _prefetch_trees(tree, program + program % _PERIOD * (_SHARES_FETCHED - 1), grid, _SHARES_FETCHED, PLAN)
    lengths = lengths_of(batch, request, request >= 0)
    words = _visible(own_tree, token, lengths, 0, PLAN)
    if PLAN.scans_first:
        # The scan is an ordinary launch, so the inputs were complete before it began: only its offsets need a wait.
        await_inputs(PLAN.dependent)
        before = tl.load(batch.offsets + request) // PLAN.span_words
    else:
        before = spans_before(batch, request, PLAN.stride, PLAN)
    # Multiplying here tells the compiler how the mask is aligned.
    before, after = before * PLAN.span_words, (before + spans_of(lengths, PLAN)) * PLAN.span_words
    q_spans, kv_spans = extent_of(lengths, PLAN)
    if (after <= capacity) & (part * PLAN.lanes * PLAN.copies < q_spans.to(tl.int32) * PLAN.span_q):
        for column in range(kv_spans.to(tl.int32) * PLAN.insts_kv):
            following = _visible(own_tree, token, lengths, column + 1, PLAN)
            across = tl.cast(column // PLAN.insts_kv, tl.int64) * PLAN.span_words + column % PLAN.insts_kv * TILE_WORDS
            _store_copies(mask + before + across, words, lane, lengths, PLAN)
            words = following
    if part == 0:
        tl.store(batch.aligned_first + request, lengths[2] // PLAN.span_kv * PLAN.span_kv)
        if not PLAN.scans_first:
            tl.store(batch.offsets + request, before)
            if batch.total_words is not None:
                tl.store(batch.total_words, after, request == requests - 1)


def _choose_shape(requests: int, rows: int, heads: int, chip: Chip) -> _Shape:
    if chip.interpreted:  # it pays by the program, not by the element
        copies = math.gcd(heads, 2)
        lanes = max(power_of_two(rows // copies), _WARP.value)
        return _Shape(lanes, copies, 64, requests > 100, 64 if requests < 2000 else 32768, 32768)
    at_once = 128 if requests <= 8 else 256 if requests <= 128 else 512
    copies = math.gcd(heads, at_once // 64)
    lanes = max(min(at_once, power_of_two(rows)) // copies, _WARP.value)
    if requests > 1024:
        return _Shape(lanes, copies, 256, scans_first=True)
    return _Shape(lanes, copies, min(max(power_of_two(requests), 32), 512), scans_first=False)


def _scan_launch(batch: Batch, requests: int, plan: _Plan, device: torch.device) -> Launch:
    share = max(cdiv(requests, _SCAN_PROGRAMS * plan.scan_step), 1) * plan.scan_step
    programs = max(cdiv(requests, share), 1)
    # It must not overlap: `_expand` reads the inputs before its own wait, which covers the scan's writes alone.
    return Launch(scan, programs, device, batch, requests, share, plan, num_warps=16)


def _check_geometry(**sizes: int) -> None:
    for name, size in sizes.items():
        require(size >= 1, f"{name} is {size}, but must be positive")


def tree_mask_capacity(
    requests: int,
    max_q: int,
    heads_per_kv: int,
    tile_q: int,
    tile_kv: int,
    insts_q: int,
    insts_kv: int,
    *,
    max_tail: int | None = None,
) -> int:
    """The words of `mask` that always suffice. `max_tail` bounds `kv_lens - first_sparse`, if `max_q` does not."""
    _check_geometry(heads_per_kv=heads_per_kv, tile_q=tile_q, tile_kv=tile_kv, insts_q=insts_q, insts_kv=insts_kv)
    span_q, span_kv = tile_q * insts_q, cdiv(tile_kv, 32) * 32 * insts_kv
    kv_spans = cdiv((max_q if max_tail is None else max_tail) + span_kv - 1, span_kv)
    return requests * cdiv(max_q * heads_per_kv, span_q) * kv_spans * span_q * span_kv // 32


@planned(requests="tree q_lens kv_lens first_sparse offsets aligned_first", capacity="mask")
def _launch(
    tree: Spec,
    q_lens: Spec,
    kv_lens: Spec,
    first_sparse: Spec,
    mask: Spec,
    offsets: Spec,
    aligned_first: Spec,
    total_words: Spec | None,
    *,
    heads_per_kv: int,
    tile_q: int,
    tile_kv: int,
    insts_q: int,
    insts_kv: int,
) -> Launches:
    requests, most_nodes, _ = checked("tree", tree, ("requests", "nodes", "words"), INT32, dense=True).shape
    device, tree_words = tree.device, cdiv(most_nodes, 32)
    checked("tree", tree, (requests, most_nodes, tree_words))
    by_request = {"q_lens": q_lens, "kv_lens": kv_lens, "first_sparse": first_sparse, "aligned_first": aligned_first}
    for name, tensor in by_request.items():
        checked(name, tensor, (requests,), INT32, device)
    checked("offsets", offsets, (requests,), (torch.int64,), device)
    checked("mask", mask, ("words",), INT32, device)
    if total_words is not None:
        checked("total_words", total_words, (1,), (torch.int64,), device)
    _check_geometry(heads_per_kv=heads_per_kv, tile_q=tile_q, tile_kv=tile_kv, insts_q=insts_q, insts_kv=insts_kv)

    chip, row_words, span_q = chip_of(device), cdiv(tile_kv, 32), tile_q * insts_q
    most_rows = max(cdiv(most_nodes * heads_per_kv, span_q), 1) * span_q
    inputs = q_lens.pointer, kv_lens.pointer, first_sparse.pointer
    batch = Batch(*inputs, offsets.pointer, aligned_first.pointer, pointer_to(total_words))

    @cache
    def plan_for(shape: _Shape) -> _Plan:
        return _Plan(
            heads=heads_per_kv,
            tile_q=tile_q,
            row_words=row_words,
            insts_kv=insts_kv,
            span_q=span_q,
            span_kv=row_words * 32 * insts_kv,
            span_words=span_q * row_words * insts_kv,
            word_slots=power_of_two(row_words),
            tree_words=tree_words,
            tree_sectors=min(power_of_two(cdiv(shape.lanes * shape.copies * tree_words, heads_per_kv * 8)), 64),
            dependent=chip.dependent_launch,
            inline_ptx=chip.inline_ptx,
            **shape._asdict(),
        )

    def launches(requests: int, capacity: int) -> list[Launch]:
        plan = plan_for(_choose_shape(requests, most_rows, heads_per_kv, chip))
        parts, warps = cdiv(most_rows, plan.lanes * plan.copies), min(plan.lanes // _WARP.value, 16)
        arguments = tree.pointer, batch, mask.pointer, requests, parts, reciprocal_of(parts), most_nodes, capacity, plan
        expand = Launch(_expand, requests * parts, device, *arguments, overlaps=plan.scans_first, num_warps=warps)
        return [_scan_launch(batch, requests, plan, device), expand] if plan.scans_first or not requests else [expand]

    return launches


def tree_mask(
    tree: Tensor,
    q_lens: Tensor,
    kv_lens: Tensor,
    first_sparse: Tensor,
    mask: Tensor,
    offsets: Tensor,
    aligned_first: Tensor,
    heads_per_kv: int,
    tile_q: int,
    tile_kv: int,
    insts_q: int,
    insts_kv: int,
    *,
    total_words: Tensor | None = None,
) -> None:
    """Write each request's mask at `mask[offsets[b]:]`, from `tree` [B, Qmax, cdiv(Qmax, 32)].

    A request that does not fit in `mask` is left out; `total_words` [1] then exceeds `len(mask)`.
    """
    tensors = tree, q_lens, kv_lens, first_sparse, mask, offsets, aligned_first, total_words
    _launch(*tensors, heads_per_kv=heads_per_kv, tile_q=tile_q, tile_kv=tile_kv, insts_q=insts_q, insts_kv=insts_kv)


register(tree_mask, changes="mask offsets aligned_first total_words")
