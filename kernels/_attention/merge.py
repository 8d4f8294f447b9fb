"""Merges the partial results of a tile's splits, in a fixed order.

A program is one warp, so it never waits at a barrier, and most are on the chip before the first launch has ended.
"""

from dataclasses import dataclass

import triton
import triton.language as tl

from .._device import await_inputs, power_of_two
from .plan import Plan
from .results import finite, owners_of, store_result
from .schedule import find_work, lengths_of

_VALUES_AT_A_TIME = 2048
_FEWEST_SPLITS, _MOST_SPLITS = 8, 128


@dataclass(frozen=True)
class Piece:
    """What a program takes at a time."""

    splits: int
    rows: int
    columns: int


@dataclass(frozen=True)
class Merging:
    programs: int  # for each of the slots' programs
    likely: Piece  # for requests of equal lengths
    deep: Piece  # for one that is much longer than the others


def merging_for(plan: Plan, likely_splits: int, interpreted: bool) -> Merging:
    rows = power_of_two(plan.tile_queries * plan.tile_heads)
    if interpreted:  # it pays by the program, not by the element
        return Merging(1, Piece(2, rows, plan.v_width), Piece(2, rows, plan.v_width))

    def piece(splits: int) -> Piece:
        columns = min(plan.v_width, _VALUES_AT_A_TIME // splits)
        return Piece(splits, min(_VALUES_AT_A_TIME // (splits * columns), rows), columns)

    splits = min(max(power_of_two(likely_splits), _FEWEST_SPLITS), _MOST_SPLITS)
    return Merging(max(rows * plan.v_width // _VALUES_AT_A_TIME, 1), piece(splits), piece(_MOST_SPLITS))


@triton.jit
def _merge_pieces(
    out: tl.tuple,
    lse: tl.tuple,
    sinks: tl.tensor,
    scratch: tl.tuple,
    tile: tl.tuple,
    turn: tl.tuple,
    PLAN: tl.constexpr,
    PIECE: tl.constexpr,
) -> None:
    """`turn` is this program's place among those of its tile, and their number."""
    first_row, queries, first_program, splits = tile
    ACROSS: tl.constexpr = PLAN.v_width // PIECE.columns
    for piece in range(turn[0], tl.cdiv(queries * PLAN.tile_heads, PIECE.rows) * ACROSS, turn[1]):
        row = piece // ACROSS * PIECE.rows + tl.arange(0, PIECE.rows)
        first_column = piece % ACROSS * PIECE.columns
        column = first_column + tl.arange(0, PIECE.columns)[None, None, :]
        query, head, live = owners_of(row, queries, PLAN)
        peak, total = tl.full(row.shape, float("-inf"), tl.float32), tl.full(row.shape, 0.0, tl.float32)
        output = tl.full((PIECE.rows, PIECE.columns), 0.0, tl.float32)
        for done in range(0, splits, PIECE.splits):
            split = done + tl.arange(0, PIECE.splits)[:, None]
            cell = (first_program + split * PLAN.lanes) * PLAN.rows + row[None, :]
            present = (split < splits) & live[None, :]
            peaks = tl.load(scratch.peaks + cell, present, float("-inf"))
            totals = tl.load(scratch.totals + cell, present, 0.0)
            outputs = tl.load(scratch.outputs + cell[:, :, None] * PLAN.v_width + column, present[:, :, None], 0.0)
            top = tl.maximum(peak, tl.max(peaks, 0))
            weights, fade = tl.exp2(peaks - finite(top)[None, :]), tl.exp2(peak - finite(top))
            output = output * fade[:, None] + tl.sum(outputs * weights[:, :, None], 0)
            peak, total = top, total * fade + tl.sum(totals * weights, 0)
        store_result(out, lse, sinks, (peak, total, output), (first_row + query, head, live, first_column), PLAN)


@triton.jit(do_not_specialize=["seqs", "shares"])
def merge_splits(
    batch: tl.tuple,
    window: tl.tensor,
    out: tl.tuple,
    lse: tl.tuple,
    sinks: tl.tensor,
    scratch: tl.tuple,
    seqs: tl.tensor,
    shares: tl.tensor,
    PLAN: tl.constexpr,
    SCHEDULE: tl.constexpr,
    MERGING: tl.constexpr,
) -> None:
    """The programs of a tile's slots share out the pieces of its output."""
    slot, member = tl.program_id(0) // PLAN.lanes // MERGING.programs, tl.program_id(0) // PLAN.lanes % MERGING.programs
    # The first launch overlapped nothing, so the lengths were final when it began, and can be read before the wait.
    seq, tile, own, splits = find_work(batch, slot, seqs, shares, window, PLAN, SCHEDULE)
    first_row, count, _ = lengths_of(batch, seq, seq < seqs)
    first_row += tile * PLAN.tile_queries
    queries = tl.minimum(count - tile * PLAN.tile_queries, PLAN.tile_queries)
    first_program = (slot - own) * PLAN.lanes + tl.program_id(0) % PLAN.lanes
    work = first_row, queries, first_program, splits
    turn = own * MERGING.programs + member, splits * MERGING.programs
    await_inputs(PLAN.dependent)
    LIKELY: tl.constexpr = MERGING.likely
    DEEP: tl.constexpr = MERGING.deep
    if LIKELY.splits < DEEP.splits:  # noqa: SIM102
        if splits > 2 * LIKELY.splits:
            _merge_pieces(out, lse, sinks, scratch, work, turn, PLAN, DEEP)
            return
    _merge_pieces(out, lse, sinks, scratch, work, turn, PLAN, LIKELY)
