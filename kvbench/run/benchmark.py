"""Times the implementations of a case that have passed, and judges what the timed form computes."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kvbench.core.declare import is_staged
from kvbench.core.faults import Occasion
from kvbench.core.memory import Arena
from kvbench.core.tensors import dtype_name, torch_dtype
from kvbench.run.bound import Bound
from kvbench.run.case_run import CaseRun
from kvbench.run.domain import declared_domain
from kvbench.run.implementation import Implementation
from kvbench.timing.ceiling import matrix_product
from kvbench.timing.pacing import Pace
from kvbench.timing.race import best_ceiling, race
from kvbench.timing.rotation import plan_rotation, warm_rotation
from kvbench.timing.timers import ClockTimer, CuptiTimer, GraphTimer, IsolatedTimer, NotCapturable, Timer, host_cost

# Timings repeat to about 1%, and the ceiling is the best of only a few copies.
_ABOVE_CEILING = 103


@dataclass
class _Entry:
    impl: Implementation
    calls: list[Bound]
    timer: Timer
    host_us: float | None


def _plans_for_its_data(impl: Implementation) -> bool:
    """Its `before` works out a plan on the host, and a graph holds only the plan that it was captured with."""
    return is_staged(impl.function) and declared_domain(impl).declared.get("replays") == (0,)


class Benchmark:
    """Enter each implementation, `run`, then ask for each one's `result`."""

    def __init__(self, run: CaseRun, cache: str, timer: str) -> None:
        self._run = run
        self._ceiling: str = run.op.definition.ceiling
        if self._ceiling == "matmul":  # a model's weights are the implementation's own, and cannot be rotated
            self._rotation = warm_rotation(run.cost.flops, run.device)
        else:
            self._rotation = plan_rotation(cache, run.cost.bytes, run.layout.allocated_bytes, run.device)
        if pinned := [operand for operand in run.layout.operands.values() if operand.host]:
            self._ceiling = "to_host" if any(operand.written for operand in pinned) else "from_host"
        # One arena for all: the same addresses, and so the same luck with banks and pages.
        self._arena = Arena(run.layout, run.device, self._rotation.copies)
        operands = run.layout.operands.items()
        self._in_place = {run.layout.region_of(name) for name, operand in operands if operand.role == "inout"}
        self._written = {run.layout.region_of(name) for name, operand in operands if operand.written}
        timers: dict[str, type[Timer]] = {kind.name: kind for kind in (GraphTimer, IsolatedTimer, CuptiTimer)}
        self._timer = timers[timer] if run.device.type == "cuda" else ClockTimer
        self._started: list[Bound] = []
        self._entries: dict[str, _Entry] = {}
        self._columns: dict[str, dict[str, Any]] = {}

    def _restorer(self, regions: Collection[str]) -> Callable[[], None]:
        """A function that puts back what the regions hold now."""
        first = {name: self._arena.watched(name)[0].clone() for name in regions}

        def restore() -> None:
            for name, contents in first.items():
                self._arena.watched(name).data.copy_(contents)

        return restore

    def enter(self, name: str, impl: Implementation) -> None:
        calls = self._run.bind(impl, self._arena)
        self._started += calls
        self._run.load(0, impl, self._arena, calls)
        runs = [call.run for call in calls]
        # What an op changes in place would else drift to zero or infinity from sample to sample.
        rotation = replace(self._rotation, restore=self._restorer(self._in_place))
        with calls[0].setting():
            runs[0]()  # an autotuner makes its own choice here
            rotation.restore()
            host_us = host_cost(runs) if self._run.device.type == "cuda" else None
            try:
                timer = self._timer(runs, rotation)
            except NotCapturable:
                timer = CuptiTimer(runs, rotation)
        self._entries[name] = _Entry(impl, calls, timer, host_us)

    def _ceilings(self, kind: type[Timer]) -> list[tuple[Timer, float]]:
        """The timers of the limits that the op is up against, each with the op's work in units of its own."""
        cost, device, limits = self._run.cost, self._run.device, []
        if self._ceiling != "matmul":
            limits.append((best_ceiling(self._ceiling, cost.bytes, self._rotation, kind), 1.0))
        if self._ceiling == "matmul" or cost.flops:
            product, flops = matrix_product(torch_dtype(dtype_name(cost.dtype)), device)
            limits.append((kind([product], warm_rotation(flops, device)), cost.flops / flops))
        return limits

    def run(self, names: list[str], starting: Callable[[str], None]) -> None:
        timers = [self._entries[name].timer for name in names]
        # Each row's ceiling comes from the row's own timer.
        ceilings = [limit for kind in dict.fromkeys(map(type, timers)) for limit in self._ceilings(kind)]
        pace = Pace(self._run.device, rests=bool(self._run.cost.flops))
        racing = timers + [timer for timer, _ in ceilings]

        def turn(index: int) -> AbstractContextManager[object]:
            if index >= len(names):
                return nullcontext()
            starting(names[index])
            return self._entries[names[index]].calls[0].setting()

        times = race(racing, turn, pace.after_turn)
        clocks, throttles = pace.clocks()
        for name, timer, time in zip(names, timers, times, strict=False):
            limits = zip(ceilings, times[len(timers) :], strict=True)
            limit = max(own.median * work for (ceiling, work), own in limits if type(ceiling) is type(timer))
            share = 100 * limit / time.median if time.median else None
            above = ["above the ceiling"] if share is None or share > _ABOVE_CEILING else []
            self._columns[name] = {
                "median_us": time.median,
                "ci_low_us": time.low,
                "ci_high_us": time.high,
                "samples": time.samples,
                "host_us": self._entries[name].host_us,
                "timer": timer.name,
                "cache": self._rotation.cache,
                "gb_per_s": self._run.cost.bytes / time.median / 1e3 if time.median else None,
                "ceiling_us": limit,
                "ceiling_pct": share,
                "flags": "; ".join(throttles + above),
                **clocks,
            }

    def close(self) -> None:
        for call in self._started:
            call.close()

    def _once_on_each_set(self, entry: _Entry) -> Timer:
        once_each = replace(self._rotation, cache="cold", calls=self._rotation.copies)
        return type(entry.timer)([call.run for call in entry.calls], once_each)

    def _capture_and_run(self, entry: _Entry) -> None:
        restore = self._restorer(self._written)
        timer = self._once_on_each_set(entry)
        restore()  # a capture starts with an eager call, whose outputs must not count as the graph's
        timer.run()

    def _timed_form(self, entry: _Entry) -> Callable[[], None]:
        if _plans_for_its_data(entry.impl):
            return partial(self._capture_and_run, entry)
        if self._in_place:  # a second call on one set would change it again
            with entry.calls[0].setting():
                return self._once_on_each_set(entry).run
        return entry.timer.run

    def result(self, name: str) -> dict[str, Any]:
        """The timing's columns. Raises if the timed form skips work that it has done, or is wrong on new data."""
        entry = self._entries[name]
        timed_form = self._timed_form(entry)
        for number, occasion in enumerate((Occasion.timed, Occasion.timed_on_new_data)):
            self._run.check(number, entry.impl, self._arena, entry.calls, timed_form, occasion)
        return self._columns[name]
