"""Stores a tile's result, or a split's partial one.

A *state* is each row's peak score (to base 2), its sum of weights, and its weighted sum of values.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from .._specs import Pointer
from .plan import Plan

WORKSPACE_BYTES = 32 << 20
LOG2_E = tl.constexpr(1.4426950408889634)
_LN_2 = tl.constexpr(0.6931471805599453)


class Rows(NamedTuple):
    """[rows, heads, ...]."""

    data: Pointer
    row: int
    head: int


class Scratch(NamedTuple):
    """The states of the slots' programs. A call writes all that it reads."""

    outputs: Pointer
    peaks: Pointer
    totals: Pointer


def most_slots(plan: Plan) -> int:
    return WORKSPACE_BYTES // (4 * plan.lanes * plan.rows * (plan.v_width + 2))


def scratch_in(workspace: Pointer, plan: Plan) -> Scratch:
    outputs, rows = workspace._replace(dtype=torch.float32), most_slots(plan) * plan.lanes * plan.rows
    peaks = outputs.plus(rows * plan.v_width)
    return Scratch(outputs, peaks, peaks.plus(rows))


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
def finite(peak: tl.tensor) -> tl.tensor:
    """What to subtract from scores. A row that has seen no key would otherwise get NaN."""
    return tl.where(peak == float("-inf"), 0.0, peak)


@triton.jit
def store_result(
    out: tl.tuple, lse: tl.tuple, sinks: tl.tensor, state: tl.tuple, owners: tl.tuple, PLAN: tl.constexpr
) -> None:
    """`out` and `lse` come apart: Triton 3.6 can lose a stride of 1 in a tuple within a tuple."""
    peak, total, output = state
    row, head, live, first_column = owners
    fade = 1.0
    if sinks is not None:
        sink = tl.load(sinks + head, live, 0.0) * LOG2_E
        top = tl.maximum(peak, sink)
        fade = tl.exp2(peak - top)
        peak, total = top, total * fade + tl.exp2(sink - top)
    output *= tl.where(total == 0, 0.0, fade / total)[:, None]
    column = first_column + tl.arange(0, output.shape[1])[None, :]
    cells = starts_of(out, row, head)[:, None] + column
    tl.store(cells, output.to(cells.dtype.element_ty), live[:, None] & (column < PLAN.v_dim))
    if lse is not None:
        tl.store(starts_of(lse, row, head), (peak + tl.log2(total)) * _LN_2, live & (first_column == 0))


@triton.jit
def store_partial(scratch: tl.tuple, state: tl.tuple, live: tl.tensor, PLAN: tl.constexpr) -> None:
    peak, total, output = state
    cell = tl.program_id(0) * PLAN.rows + tl.arange(0, PLAN.rows)
    tl.store(scratch.peaks + cell, peak, live)
    tl.store(scratch.totals + cell, total, live)
    tl.store(
        scratch.outputs + cell[:, None] * PLAN.v_width + tl.arange(0, PLAN.v_width)[None, :], output, live[:, None]
    )
