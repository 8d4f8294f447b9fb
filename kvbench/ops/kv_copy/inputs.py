"""Draws the pairs. The pools keep their random bytes, among which is every kind of NaN."""

from collections.abc import Mapping

import torch
from torch import Tensor

from kvbench.core.op import Round
from kvbench.ops._kv.tables import shuffled_with_ends
from kvbench.ops.kv_copy.axes import CopyAxes


def _places(case: CopyAxes, end: str, round: Round) -> Tensor:
    """All that may be named, in the order in which they are."""
    unit = case.page(end) if case.by_slot else 1
    count = (case.blocks(end) - case.first_block) * unit
    if case.order == "run":
        places = torch.arange(count).roll(-(unit // 2 + round.number % 2 + (end == "dst")))
    else:
        places = shuffled_with_ends(count, round.number + (end == "dst"), round.random / end)
    return places + case.first_block * unit


def fill(case: CopyAxes, tensors: Mapping[str, Tensor], round: Round) -> None:
    sources, live = _places(case, "src", round), case.live_moves(round.number)
    targets = _places(case, "dst", round)
    if case.ends == "one_pool":  # the ends of the pool are sources in even rounds, and targets in odd ones
        targets = sources[len(sources) - case.moves :]
    index = torch.arange(case.moves)
    if case.order == "fan_out":
        index[:live] %= max(case.sources(live), 1)
    pairs = torch.stack([sources[index], targets[: case.moves]], 1)
    if case.counted == "wild":
        pairs[live:] = torch.tensor([2**31 - 1, -1])
    tensors["pairs"].copy_(pairs)
    if case.counted != "none":
        tensors["count"].fill_(live)
