"""From each token's experts to rows grouped by expert and padded to whole tiles.

A batch that fits one program takes one launch. A larger one takes two: the first counts and the second places.
"""

from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl

from .._device import await_inputs
from .._specs import Pointer
from . import shared_memory
from .gate import choose, picks_of_tile

# The workspace has two banks of counters, and a word that says which is zero. A call counts in that one and clears
# the other, so no call needs a memset. A cursor for each expert tells how many of its rows have been given out.
BANK = tl.constexpr(4096)
_CURSORS = tl.constexpr(2 * 4096)
_WHICH_BANK = tl.constexpr(4 * 4096)
WORKSPACE_BYTES = 4 * (_WHICH_BANK.value + 4)


class Tables(NamedTuple):
    expert_counts: Pointer
    pick_to_row: Pointer
    row_to_token: Pointer
    tile_expert: Pointer
    tile_limit: Pointer
    num_rows: Pointer
    num_tiles: Pointer


@dataclass(frozen=True)
class PermutePlan:
    experts: int
    expert_slots: int
    picks: int
    pick_slots: int
    tokens: int  # a program of the first launch
    tile: int
    local_start: int
    local_count: int
    local_shift: int
    most_pairwise: int
    dependent: bool


@triton.jit
def _is_local(expert: tl.tensor, PLAN: tl.constexpr) -> tl.tensor:
    offset = expert - PLAN.local_start
    return (offset >= 0) & (offset < PLAN.local_count << PLAN.local_shift) & (offset % (1 << PLAN.local_shift) == 0)


@triton.jit
def _picks_of_tile(
    gate: tl.tuple, ids: tl.tensor, first: tl.tensor, tokens: tl.tensor, GATE: tl.constexpr, PLAN: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The experts, numbers and liveness of a tile's picks, which are chosen here or else read."""
    token, slot, live = picks_of_tile(first, tokens, PLAN)
    pick = tl.max_contiguous(token * PLAN.picks + slot, 1)
    if GATE is None:
        expert = tl.load(ids + pick, live, -1)
    else:
        expert = choose(gate, ids, first, tokens, GATE)
    return expert, pick, live


@triton.jit
def _first_rows(tables: tl.tuple, counts: tl.tensor, leads: tl.tensor, PLAN: tl.constexpr) -> tl.tensor:
    """Each expert's first row. The program that `leads` also stores the totals."""
    padded = tl.cdiv(counts, PLAN.tile) * PLAN.tile
    ends = tl.cumsum(padded, 0)
    expert = tl.arange(0, PLAN.expert_slots)
    last = (expert == PLAN.expert_slots - 1) & leads
    tl.store(tables.num_rows + expert * 0, ends, last)
    tl.store(tables.num_tiles + expert * 0, ends // PLAN.tile, last)
    return ends - padded


@triton.jit
def _store_rows(
    tables: tl.tuple,
    pick: tl.tensor,
    live: tl.tensor,
    expert: tl.tensor,
    row: tl.tensor,
    end: tl.tensor,
    PLAN: tl.constexpr,
) -> None:
    """All but `row_to_token`. `end` is the row after the expert's last. A tile's first pick describes that tile."""
    local = _is_local(expert, PLAN)
    tl.store(tables.pick_to_row + pick, tl.where(local, row, -1), live)
    opens = local & (row % PLAN.tile == 0)
    tl.store(tables.tile_expert + row // PLAN.tile, (expert - PLAN.local_start) >> PLAN.local_shift, opens)
    tl.store(tables.tile_limit + row // PLAN.tile, tl.minimum(row + PLAN.tile, end), opens)


@triton.jit(do_not_specialize=["tokens"])
def route_alone(
    gate: tl.tuple, ids: tl.tensor, tables: tl.tuple, tokens: tl.tensor, GATE: tl.constexpr, PLAN: tl.constexpr
) -> None:
    COUNT: tl.constexpr = PLAN.tokens * PLAN.pick_slots
    await_inputs(PLAN.dependent)
    every = tl.arange(0, PLAN.expert_slots)
    tl.store(tables.expert_counts + every, 0, every < PLAN.experts)
    expert, pick, live = _picks_of_tile(gate, ids, 0, tokens, GATE, PLAN)
    local = _is_local(expert, PLAN)
    tl.debug_barrier()  # the zeros come before the counts
    if PLAN.most_pairwise >= COUNT:
        known = tl.where(local, expert, PLAN.experts)
        place = tl.arange(0, COUNT)
        same = known[:, None] == known[None, :]
        count = tl.sum(same.to(tl.int32), 1)
        rank = tl.sum((same & (place[None, :] < place[:, None])).to(tl.int32), 1)
        opens = local & (rank % PLAN.tile == 0)
        start = tl.sum((opens[None, :] & (known[None, :] < known[:, None])).to(tl.int32), 1) * PLAN.tile
        tiles = tl.sum(opens.to(tl.int32))
        tl.store(tables.expert_counts + expert, count, local)
        tl.store(tables.num_tiles, tiles)
        tl.store(tables.num_rows, tiles * PLAN.tile)
    else:
        known = tl.where(local, expert, 0)
        rank = tl.atomic_add(tables.expert_counts + known, 1, local, sem="relaxed", scope="cta")
        # tl.histogram would be ready sooner, but Triton 3.6 counts a pick twice if a thread holds it twice.
        tl.debug_barrier()
        counts = tl.load(tables.expert_counts + every, every < PLAN.experts, 0, volatile=True)
        start, count = tl.gather(_first_rows(tables, counts, True, PLAN), known, 0), tl.gather(counts, known, 0)
    _store_rows(tables, pick, live, expert, start + rank, start + count, PLAN)
    tl.store(tables.row_to_token + start + rank, pick // PLAN.picks, local)


@triton.jit
def _tally(known: tl.tensor, local: tl.tensor, PLAN: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Among this program's picks: each one's number within its expert, and each expert's count."""
    every, counters = tl.arange(0, PLAN.expert_slots), shared_memory.allocate(PLAN.expert_slots)
    shared_memory.store(counters, every, tl.zeros_like(every))
    tl.debug_barrier()
    rank = shared_memory.add(counters, known, local.to(tl.int32))
    tl.debug_barrier()
    return rank, shared_memory.load(counters, every)


@triton.jit(do_not_specialize=["tokens"])
def count_picks(
    gate: tl.tuple,
    ids: tl.tensor,
    workspace: tl.tensor,
    tokens: tl.tensor,
    SHARDS: tl.constexpr,
    TALLIES: tl.constexpr,
    GATE: tl.constexpr,
    PLAN: tl.constexpr,
) -> None:
    """Tiles take the shards of counters in turn, which spreads the atomics."""
    first, every = (tl.program_id(0) - 1) * PLAN.tokens, tl.arange(0, PLAN.expert_slots)
    await_inputs(PLAN.dependent)
    bank = tl.load(workspace + _WHICH_BANK)
    if first < 0:
        tl.store(workspace + (1 - bank) * BANK + tl.arange(0, BANK), 0)
        tl.store(workspace + _CURSORS + every, 0)
    else:
        expert, _, _ = _picks_of_tile(gate, ids, first, tokens, GATE, PLAN)
        local = _is_local(expert, PLAN)
        counters = workspace + bank * BANK + first // PLAN.tokens % SHARDS * PLAN.expert_slots
        if TALLIES:
            tl.atomic_add(counters + every, _tally(tl.where(local, expert, 0), local, PLAN)[1], sem="relaxed")
        else:
            tl.atomic_add(counters + expert, 1, local, sem="relaxed")


@triton.jit
def _store_in_order(target: tl.tensor, row: tl.tensor, value: tl.tensor, place: tl.tensor, count: tl.tensor) -> None:
    """Stores the `count` values with the first places, in that order, so that neighbouring rows share a store.

    The others must have the place `row.numel`.
    """
    rows, values = shared_memory.allocate(row.numel + 1), shared_memory.allocate(row.numel + 1)
    shared_memory.store(rows, place, row)
    shared_memory.store(values, place, value)
    tl.debug_barrier()
    turn = tl.arange(0, row.numel)
    tl.store(target + shared_memory.load(rows, turn), shared_memory.load(values, turn), turn < count)


@triton.jit(do_not_specialize=["picks"])
def place_picks(
    ids: tl.tensor,
    tables: tl.tuple,
    workspace: tl.tensor,
    picks: tl.tensor,
    SHARDS: tl.constexpr,
    BLOCK: tl.constexpr,
    TALLIES: tl.constexpr,
    SORTS: tl.constexpr,
    PLAN: tl.constexpr,
) -> None:
    # A pick a thread, as in the scattered stores, saves changes of layout.
    pick = tl.max_contiguous(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1)
    live = pick.to(tl.uint32) < picks.to(tl.uint32)
    every = tl.max_contiguous(tl.arange(0, PLAN.expert_slots), 1)
    await_inputs(PLAN.dependent)
    expert, counts = tl.load(ids + pick, live, -1), tl.zeros_like(every)
    for shard in tl.static_range(SHARDS):
        # One bank is zero, so their sum serves without a wait for the word that tells them apart.
        counters = workspace + shard * PLAN.expert_slots + every
        counts += tl.load(counters) + tl.load(counters + BANK)
    local, leads = _is_local(expert, PLAN), tl.program_id(0) == 0
    known = tl.where(local, expert, 0)
    if TALLIES:
        rank, own = _tally(known, local, PLAN)
        taken = tl.atomic_add(workspace + _CURSORS + every, own, sem="relaxed")
    else:
        rank, taken = tl.atomic_add(workspace + _CURSORS + known, 1, local, sem="relaxed"), 0
    tl.atomic_xor(workspace + _WHICH_BANK, 1, leads, sem="relaxed")
    tl.store(tables.expert_counts + every, counts, (every < PLAN.experts) & leads)
    starts = _first_rows(tables, counts, leads, PLAN)
    row = tl.gather(starts + taken, known, 0) + rank
    _store_rows(tables, pick, live, expert, row, tl.gather(starts + counts, known, 0), PLAN)
    if SORTS:
        place = tl.where(local, tl.gather(tl.cumsum(own, 0) - own, known, 0) + rank, BLOCK)
        _store_in_order(tables.row_to_token, row, pick // PLAN.picks, place, tl.sum(own))
    else:
        tl.store(tables.row_to_token + row, pick // PLAN.picks, local)
