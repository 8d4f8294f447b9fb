"""Stores a tile's result, or a split's partial one, and merges the partial ones in a fixed order.

A *state* is each row's peak score (to base 2), its sum of weights, and its weighted sum of values.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from .._device import await_inputs
from .._specs import Pointer
from .plan import Plan

WORKSPACE_BYTES = 32 << 20
LOG2_E = tl.constexpr(1.4426950408889634)
_LN_2 = tl.constexpr(0.6931471805599453)
_NOTE = tl.constexpr(4)


class Rows(NamedTuple):
    """[rows, heads, ...]."""

    data: Pointer
    row: int
    head: int


class Scratch(NamedTuple):
    """The states of the slots' programs, and a note for each slot. A call writes all that it reads."""

    outputs: Pointer
    peaks: Pointer
    totals: Pointer
    notes: Pointer


def most_slots(plan: Plan) -> int:
    return WORKSPACE_BYTES // (4 * (plan.lanes * plan.rows * (plan.v_width + 2) + _NOTE.value))


def scratch_in(workspace: Pointer, plan: Plan, slots: int) -> Scratch:
    outputs, rows = workspace._replace(dtype=torch.float32), slots * plan.lanes * plan.rows
    peaks = outputs.plus(rows * plan.v_width)
    return Scratch(outputs, peaks, peaks.plus(rows), peaks.plus(2 * rows)._replace(dtype=torch.int32))


def merging_step(plan: Plan) -> tuple[int, int]:
    """Splits and rows. Few rows mean few programs without splits, and so many splits."""
    rows = 1 << max((plan.tile_queries * plan.tile_heads).bit_length() - 5, 0)
    return min(max(8192 // (rows * plan.v_width), 2), 32), rows


@triton.jit
def starts_of(tensor: tl.tuple, row: tl.tensor, head: tl.tensor) -> tl.tensor:
    return tensor.data + row.to(tl.int64) * tensor.row + head.to(tl.int64) * tensor.head


@triton.jit
def owners_of(row: tl.tensor, queries: tl.tensor, PLAN: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """For rows of this program's tile: the query within the tile, the query head, and whether the row is in use."""
    lane = tl.program_id(0) % PLAN.lanes
    query, member = row // PLAN.tile_heads, lane % PLAN.lanes_a_head * PLAN.tile_heads + row % PLAN.tile_heads
    return query, lane // PLAN.lanes_a_head * PLAN.group + member, (query < queries) & (member < PLAN.group)


@triton.jit
def exp2(x: tl.tensor) -> tl.tensor:
    """The chip's own flushes a subnormal weight to zero, though its product with a value may be a normal number."""
    tiny = x < -126
    return tl.exp2(tl.where(tiny, x + 64, x)) * tl.where(tiny, 2.0**-64, 1.0)


@triton.jit
def finite(peak: tl.tensor) -> tl.tensor:
    """What to subtract from scores. A row that has seen no key would otherwise get NaN."""
    return tl.where(peak == float("-inf"), 0.0, peak)


@triton.jit
def store_result(
    out: tl.tuple, lse: tl.tuple, sinks: tl.tensor, state: tl.tuple, owners: tl.tuple, PLAN: tl.constexpr
) -> None:
    """`out` and `lse` come apart: Triton 3.6 can lose a stride of 1 in a tuple within a tuple."""
    peak, total, output = state
    row, head, live = owners
    fade = 1.0
    if sinks is not None:
        sink = tl.load(sinks + head, live, 0.0) * LOG2_E
        top = tl.maximum(peak, sink)
        fade = exp2(peak - top)
        peak, total = top, total * fade + exp2(sink - top)
    output *= tl.where(total == 0, 0.0, fade / total)[:, None]
    column = tl.arange(0, PLAN.v_width)[None, :]
    cells = starts_of(out, row, head)[:, None] + column
    tl.store(cells, output.to(cells.dtype.element_ty), live[:, None] & (column < PLAN.v_dim))
    if lse is not None:
        tl.store(starts_of(lse, row, head), (peak + tl.log2(total)) * _LN_2, live)


@triton.jit
def store_note(scratch: tl.tuple, note: tl.tuple, PLAN: tl.constexpr) -> None:
    """The tile's first row and its queries, the split, and the number of splits."""
    for place in tl.static_range(_NOTE):
        cell = scratch.notes + tl.program_id(0) // PLAN.lanes * _NOTE + place
        tl.store(cell, note[place], tl.program_id(0) % PLAN.lanes == 0)


@triton.jit
def store_partial(scratch: tl.tuple, state: tl.tuple, live: tl.tensor, PLAN: tl.constexpr) -> None:
    peak, total, output = state
    cell = tl.program_id(0) * PLAN.rows + tl.arange(0, PLAN.rows)
    tl.store(scratch.peaks + cell, peak, live)
    tl.store(scratch.totals + cell, total, live)
    tl.store(
        scratch.outputs + cell[:, None] * PLAN.v_width + tl.arange(0, PLAN.v_width)[None, :], output, live[:, None]
    )


@triton.jit
def merge_splits(
    out: tl.tuple,
    lse: tl.tuple,
    sinks: tl.tensor,
    scratch: tl.tuple,
    SPLITS: tl.constexpr,
    ROWS: tl.constexpr,
    PLAN: tl.constexpr,
) -> None:
    """A program for each of the slots' programs. Those of one tile share out its rows."""
    await_inputs(PLAN.dependent)
    note = scratch.notes + tl.program_id(0) // PLAN.lanes * _NOTE
    first_row, queries, own, splits = tl.load(note), tl.load(note + 1), tl.load(note + 2), tl.load(note + 3)
    for first in range(own * ROWS, queries * PLAN.tile_heads, splits * ROWS):
        row = first + tl.arange(0, ROWS)
        query, head, live = owners_of(row, queries, PLAN)
        peak, total = tl.full((ROWS,), float("-inf"), tl.float32), tl.full((ROWS,), 0.0, tl.float32)
        output = tl.full((ROWS, PLAN.v_width), 0.0, tl.float32)
        for done in range(0, splits, SPLITS):
            split = done + tl.arange(0, SPLITS)[:, None]
            cell = (tl.program_id(0) + (split - own) * PLAN.lanes) * PLAN.rows + row[None, :]
            present = (split < splits) & live[None, :]
            peaks = tl.load(scratch.peaks + cell, present, float("-inf"))
            totals = tl.load(scratch.totals + cell, present, 0.0)
            cells = scratch.outputs + cell[:, :, None] * PLAN.v_width + tl.arange(0, PLAN.v_width)[None, None, :]
            outputs = tl.load(cells, present[:, :, None], 0.0)
            top = tl.maximum(peak, tl.max(peaks, 0))
            weights, fade = exp2(peaks - finite(top)[None, :]), exp2(peak - finite(top))
            output = output * fade[:, None] + tl.sum(outputs * weights[:, :, None], 0)
            peak, total = top, total * fade + tl.sum(totals * weights, 0)
        store_result(out, lse, sinks, (peak, total, output), (first_row + query, head, live), PLAN)
