"""Chooses how the routing kernels divide a batch. The figures were tuned on an H200 and an H100."""

from typing import NamedTuple

from .._device import Chip, cdiv, power_of_two

# Up to this many picks, comparing each with each is quicker than counting by expert.
MOST_PAIRWISE = 32
# Past this many logits, one multiprocessor takes longer to rank them than a second launch does.
_MOST_LOGITS_ALONE = 2048


class GateShape(NamedTuple):
    tokens: int  # a program
    run: int  # consecutive experts that a group's lanes hold at a time
    vector: int  # of those, in one thread
    warps: int


class CountShape(NamedTuple):
    shards: int  # sets of counters
    tallies: bool  # a program adds up its picks in shared memory first
    picks: int  # a program; this and `warps` hold where the ids are given
    warps: int


class PlaceShape(NamedTuple):
    picks: int  # a program
    warps: int
    tallies: bool
    sorts: bool  # its picks by expert, so that their rows share stores


def gate_shape(tokens: int, group_slots: int, group_size: int, itemsize: int, permutes: bool, chip: Chip) -> GateShape:
    if chip.interpreted:  # it pays by the program, not by the element
        return GateShape(16 if tokens <= 256 else 1024, group_size, group_size, 4)
    slots, lanes, warps = group_slots * group_size, 32, 4
    # A whole warp reduces in one instruction, which is quickest; fewer lanes a token do the least work in all.
    if permutes and tokens <= 16 and power_of_two(tokens) * slots <= _MOST_LOGITS_ALONE:
        warps = min(power_of_two(tokens), 4)
        lanes = 32 * warps // power_of_two(tokens)
    elif tokens <= 512 and group_slots > 1:  # ranking twice, several warps would wait for each other twice
        warps = 1
    elif tokens > (2048 if group_slots == 1 else 8192):
        lanes = min(max(slots // 16, 8), 32)
    group_lanes = max(lanes // group_slots, 1)
    vector = max(min(16 // itemsize, group_size // group_lanes), 1)
    return GateShape(warps * 32 // lanes, min(group_lanes * vector, group_size), vector, warps)


def count_shape(picks: int, chooses: bool, chip: Chip) -> CountShape:
    """Atomics on one line of memory take turns, so many picks need many shards, or a tally."""
    if chip.inline_ptx and not chooses and picks > 4096:
        return CountShape(1, True, 2048 if picks > 1 << 17 else 1024, 8)
    shards = min(max(power_of_two(cdiv(picks, 2048)), 2), 32)
    return CountShape(shards, False, 8192 if chip.interpreted and picks > 8192 else 512, 4)


def place_shape(picks: int, chip: Chip) -> PlaceShape:
    if chip.interpreted:
        return PlaceShape(8192 if picks > 8192 else 512, 4, False, False)
    block = min(max(power_of_two(picks // 64), 128), 2048)
    return PlaceShape(block, 4 if block < 512 else 8, chip.inline_ptx, chip.inline_ptx and block > 512)
