"""Keeps a race of matrix work under the card's power cap, and notes the clocks where it was not."""

import time

import torch

from kvbench.timing.clocks import read_clocks
from kvbench.timing.timers import Timer

# Without a rest, an encoder is 7% slower alone than beside a peer whose launch gaps let the card recover.
_REST_FOR_WORK = 4


class Pace:
    def __init__(self, device: torch.device, rests: bool) -> None:
        self._device, self._rests = device, rests and device.type == "cuda"
        self._readings: list[tuple[dict[str, int], list[str]]] = []

    def after_turn(self, timer: Timer, microseconds: list[float]) -> None:
        if self._rests:
            self._readings.append(read_clocks(self._device))  # first, or the rest would hide a throttle
            time.sleep(_REST_FOR_WORK * sum(microseconds) * timer.rotation.calls / 1e6)

    def clocks(self) -> tuple[dict[str, int], list[str]]:
        """The lowest clocks of the race, and all that held them down."""
        readings = self._readings or [read_clocks(self._device)]
        lowest = min((clocks for clocks, _ in readings), key=lambda clocks: clocks.get("sm_clock_mhz", 0))
        return lowest, sorted({cause for _, causes in readings for cause in causes})
