"""Decides what the GPU's cache holds when a timed call starts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch

_MOST_CALLS = 256
_FEWEST_CALLS = 8
_BYTES_A_SAMPLE = 1 << 30
_MOST_BYTES_A_SAMPLE = 1 << 32
_FLOPS_A_SAMPLE = 1 << 39
# Where one set happens to lie can move its time by 7%, which no number of samples on that set would show.
_WARM_SETS = 8


def _l2_bytes(device: torch.device) -> int:
    return int(torch.cuda.get_device_properties(device).L2_cache_size)


@cache
def _ballast(device: torch.device) -> torch.Tensor:
    return torch.ones(_l2_bytes(device) // 2, device=device)


@dataclass(frozen=True)
class Rotation:
    """A sample is `calls` calls. Cold, they take `copies` sets of tensors in turn; warm, the samples do."""

    device: torch.device
    cache: str
    copies: int
    calls: int
    evicts: bool
    restore: Callable[[], None] = lambda: None  # puts back what the calls change in place

    def samples(self) -> list[list[int]]:
        """For each different sample, the set that each of its calls takes."""
        if self.cache == "warm":
            return [[copy] * self.calls for copy in range(self.copies)]
        return [[index % self.copies for index in range(self.calls)]]

    def prepare_sample(self) -> None:
        self.restore()
        if self.evicts:
            _ballast(self.device).neg_()


def plan_rotation(cache: str, touched: int, allocated: int, device: torch.device) -> Rotation:
    """Cold: twice the L2 is touched before a set comes round again.

    Where that would take too many sets, each is used once a sample and the L2 is emptied between samples.
    """
    touched = max(touched, 1)
    calls = min(max(_BYTES_A_SAMPLE // touched, _FEWEST_CALLS), _MOST_CALLS, -(-_MOST_BYTES_A_SAMPLE // touched))
    if device.type != "cuda":
        return Rotation(device, "warm", 1, max(calls // 32, 1), evicts=False)
    affordable = max(torch.cuda.get_device_properties(device).total_memory // 2 // allocated, 1)
    if cache == "warm":
        return Rotation(device, "warm", min(_WARM_SETS, affordable), calls, evicts=False)
    wanted = -(-2 * _l2_bytes(device) // touched) + 1
    copies = min(wanted, _MOST_CALLS, affordable)
    if copies < wanted:
        return Rotation(device, "cold", copies, copies, evicts=True)
    return Rotation(device, "cold", copies, -(-calls // copies) * copies, evicts=False)


def warm_rotation(flops: int, device: torch.device) -> Rotation:
    """For work that arithmetic bounds."""
    calls = min(max(_FLOPS_A_SAMPLE // max(flops, 1), 1), 32) if device.type == "cuda" else 1
    return Rotation(device, "warm", 1, calls, evicts=False)
