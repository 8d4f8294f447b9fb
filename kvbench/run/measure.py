"""Times the implementations of a case that have passed, and judges what the timed form computes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kvbench.declare import Staged
from kvbench.impls.find import Implementation
from kvbench.oracle.memory import Arena
from kvbench.run.trial import Trial
from kvbench.timing.ceiling import matrix_product
from kvbench.timing.pacing import Pace
from kvbench.timing.race import best_ceiling, race
from kvbench.timing.rotation import plan_rotation, warm_rotation
from kvbench.timing.timers import ClockTimer, CuptiTimer, GraphTimer, NotCapturable, Timer, host_cost

# Timings repeat to about 1%, and the ceiling is the best of only a few copies.
_ABOVE_CEILING = 103


@dataclass
class _Entrant:
    impl: Implementation
    calls: list[Staged]
    timer: Timer
    host_us: float | None


class Contest:
    """Enter each implementation, `run`, then ask for each one's `result`."""

    def __init__(self, trial: Trial, cache: str, timer: str) -> None:
        self._trial, device = trial, trial.device
        problem = trial.problem
        if problem.arithmetic:  # a model's weights are the implementation's own, and cannot be rotated
            self._rotation = warm_rotation(problem.arithmetic[1], device)
        else:
            self._rotation = plan_rotation(cache, problem.bytes, trial.layout.allocated_bytes, device)
        # One arena for all: the same addresses, and so the same luck with banks and pages.
        self._arena = Arena(trial.layout, device, self._rotation.copies)
        timers: dict[str, type[Timer]] = {"graph": GraphTimer, "cupti": CuptiTimer}
        self._timer = timers[timer] if device.type == "cuda" else ClockTimer
        self._started: list[Staged] = []
        self._entrants: dict[str, _Entrant] = {}
        self._columns: dict[str, dict[str, Any]] = {}

    def enter(self, name: str, impl: Implementation) -> None:
        calls = self._trial.bind(impl, self._arena)
        self._started += calls
        self._trial.load(0, impl, self._arena, calls)
        runs = [call.run for call in calls]
        runs[0]()
        host_us = host_cost(runs) if self._trial.device.type == "cuda" else None
        try:
            timer = self._timer(runs, self._rotation)
        except NotCapturable:
            timer = CuptiTimer(runs, self._rotation)
        self._entrants[name] = _Entrant(impl, calls, timer, host_us)

    def run(self, names: list[str], starting: Callable[[str], None]) -> None:
        problem, timers = self._trial.problem, [self._entrants[name].timer for name in names]
        # Each row's ceiling comes from the row's own timer.
        kinds = list(dict.fromkeys(map(type, timers)))
        if problem.arithmetic:
            dtype, flops = problem.arithmetic
            product, product_flops = matrix_product(dtype, self._trial.device)
            ceilings = [kind([product], warm_rotation(product_flops, self._trial.device)) for kind in kinds]
            work = flops / product_flops
        else:
            ceilings, work = [best_ceiling(problem.ceiling, problem.bytes, self._rotation, kind) for kind in kinds], 1.0
        pace = Pace(self._trial.device, rests=bool(problem.arithmetic))
        times = race(
            timers + ceilings, lambda index: starting(names[index]) if index < len(names) else None, pace.after_turn
        )
        clocks, throttles = pace.clocks()
        for name, timer, time in zip(names, timers, times, strict=False):
            limit = times[len(timers) + kinds.index(type(timer))].median * work
            share = 100 * limit / time.median if time.median else None
            self._columns[name] = {
                "median_us": time.median,
                "ci_low_us": time.low,
                "ci_high_us": time.high,
                "samples": time.samples,
                "host_us": self._entrants[name].host_us,
                "timer": timer.name,
                "cache": self._rotation.cache,
                "gb_per_s": problem.bytes / time.median / 1e3 if time.median else None,
                "ceiling_us": limit,
                "ceiling_pct": share,
                "flags": "; ".join(throttles + ["above the ceiling"] * (share is None or share > _ABOVE_CEILING)),
                **clocks,
            }

    def close(self) -> None:
        for call in self._started:
            call.close()

    def result(self, name: str) -> dict[str, Any]:
        """The timing's columns. Raises if the timed form skips work that it has done, or is wrong on new data."""
        entrant = self._entrants[name]
        for number, occasion in enumerate(
            ("in the form that was timed: ", "in the form that was timed, on new data: ")
        ):
            self._trial.check(number, entrant.impl, self._arena, entrant.calls, entrant.timer.run, occasion)
        return self._columns[name]
