"""Shares a ragged batch out among the programs, from the lengths on the device.

A request that is much longer than a fair share of the batch has its keys split. The first programs of the grid are
*slots*, which take those splits. The others have one whole tile each, and end at once if its request was split.
"""

from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl

from .._device import cdiv
from .._kv.search import owner_of, search_shape
from .._specs import Pointer
from .plan import Problem, Tiling

# Every program adds up all lengths. A batch of more requests than this fills any chip, and is not split.
# A lone request needs no sum, which saves a twentieth of a short call.
_REQUESTS_AT_A_GLANCE = (1, 32, 256, 1024)


class Batch(NamedTuple):
    kv_lens: Pointer
    cu_q_lens: Pointer | None


@dataclass(frozen=True)
class Schedule:
    requests: int  # at least the batch's; 0 if nothing is split
    shortest: int  # keys in a share
    fan: int  # of the search for a tile's request; 0 if each request has one tile
    levels: int


def slots_for(shares: int) -> int:
    """A request of s shares has round(s) splits, and so at most a third more, from s = 1.5 on."""
    return shares + cdiv(shares, 3)


def schedule_for(problem: Problem, tiling: Tiling, seqs: int, most_slots: int) -> tuple[Schedule, int]:
    """With the number of fair shares in the batch, which is 0 if nothing is split."""
    plan = tiling.plan
    search = search_shape(seqs) if problem.most_queries > plan.tile_queries else (0, 0)
    shortest = max(plan.keys, 2 * plan.rows)  # or the partial results would outweigh the keys
    most_work = seqs * cdiv(problem.most_queries, plan.tile_queries) * problem.most_keys
    shares = min(tiling.resident // plan.lanes, most_slots * 3 // 4, most_work // shortest)
    requests = next((size for size in _REQUESTS_AT_A_GLANCE if seqs <= size), 0)
    if shares < 2 or not requests or problem.most_keys <= 2 * shortest:
        return Schedule(0, 0, *search), 0
    return Schedule(requests, shortest, *search), shares


@triton.jit
def lengths_of(batch: tl.tuple, seq: tl.tensor, live: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A request's first row, its queries and its keys."""
    if batch.cu_q_lens is None:
        first_row, queries = seq, live.to(tl.int32)
    else:
        first_row = tl.load(batch.cu_q_lens + seq, live, 0)
        queries = tl.load(batch.cu_q_lens + seq + 1, live, 0) - first_row
    return first_row, queries, tl.load(batch.kv_lens + seq, live, 0)


@triton.jit
def _whole_tile(
    batch: tl.tuple, item: tl.tensor, seqs: tl.tensor, PLAN: tl.constexpr, SCHEDULE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The request, and the tile within it. `item` does not count the slots."""
    if SCHEDULE.fan == 0:
        seq, tile = item, tl.zeros_like(item)
    else:
        # A prompt's last tiles see the most keys, so they start first.
        item = (tl.num_programs(0) - 1 - tl.program_id(0)) // PLAN.lanes
        seq = owner_of(item, batch.cu_q_lens, seqs, PLAN.tile_queries, SCHEDULE.fan, SCHEDULE.levels)
        tile = item - seq - tl.load(batch.cu_q_lens + seq) // PLAN.tile_queries
    return seq, tile


@triton.jit
def find_work(
    batch: tl.tuple,
    item: tl.tensor,
    seqs: tl.tensor,
    shares: tl.tensor,
    window: tl.tensor,
    PLAN: tl.constexpr,
    SCHEDULE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """An item's request, tile and split, and the number of splits. With no work, the request is past the last."""
    split, splits = tl.zeros_like(item), tl.full((), 1, tl.int32)
    if SCHEDULE.requests == 0:
        seq, tile = _whole_tile(batch, item, seqs, PLAN, SCHEDULE)
    else:
        every = tl.arange(0, SCHEDULE.requests)
        _, queries, keys = lengths_of(batch, every, every < seqs)
        seen, tiles = keys, (queries + PLAN.tile_queries - 1) // PLAN.tile_queries
        if window is not None:
            seen = tl.minimum(seen, window)
        # Both launches must find the same parts, so no rounding may depend on the order of a sum, or on fusion.
        share = tl.maximum(tl.sum(seen.to(tl.int64) * tiles).to(tl.float32) / shares, SCHEDULE.shortest)
        parts = ((seen + share * 0.5) / share).to(tl.int32)
        slots = shares + tl.cdiv(shares, 3)
        if item < slots:
            taken = tl.where(parts > 1, parts * tiles, 0)
            earlier = tl.cumsum(taken) <= item
            seq, place = tl.sum(earlier.to(tl.int32)), item - tl.sum(tl.where(earlier, taken, 0))
            splits = tl.max(tl.where(every == seq, parts, 1))
            tile, split = tl.zeros_like(place), place
            if SCHEDULE.fan > 0:
                tile, split = place // splits, place % splits
        else:
            seq, tile = _whole_tile(batch, item - slots, seqs, PLAN, SCHEDULE)
            seq = tl.where(tl.max(tl.where(every == seq, parts, 1)) > 1, seqs, seq)
    return seq, tile, split, splits
