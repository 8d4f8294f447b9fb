"""One case on one device: its data, round by round, and the verdict on what a call left in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from kvbench.core.call import Call, Inputs
from kvbench.core.declare import Unsupported
from kvbench.core.errors import Mistake, Skipped
from kvbench.core.faults import Fault, Occasion, Wrong
from kvbench.core.filling import fill_inputs
from kvbench.core.judging import faults_of, prepare
from kvbench.core.layout import Layout, with_hazards
from kvbench.core.memory import Arena, Snapshot, bits_of
from kvbench.core.op import Cost, Round
from kvbench.core.random import CPU, Random
from kvbench.core.resources import usable_memory
from kvbench.core.tensors import operands_in
from kvbench.run.bound import Bound, WrongReturn
from kvbench.run.implementation import Implementation
from kvbench.sweep.cases import Case

# Past this, the reference runs on the GPU. It is integer and IEEE float64 arithmetic, so its verdict is the same.
_MOST_BYTES_ON_CPU = 8 << 20
_MOST_FLOPS_ON_CPU = 1e8
# Two rounds, a snapshot, the arena, and the reference's rows and temporaries.
_COPIES_AT_PEAK = 8
_MEASURES = ("max_error", "snr_db", "bound_pct", "bytes_per_token")


@dataclass(frozen=True)
class LaidOut:
    """A case's arguments, none of them allocated."""

    arguments: dict[str, Any]
    layout: Layout
    cost: Cost

    def peak_bytes(self, on_gpu: bool) -> int:
        """A CPU pays only for the pages of a far tensor that are touched."""
        checking = self.cost.reference_bytes + self.layout.watched_bytes * _COPIES_AT_PEAK
        return checking + self.layout.allocated_bytes if on_gpu else checking


def lay_out(case: Case) -> LaidOut:
    op, axes = case.op, case.axes
    arguments = op.arguments(axes)
    with op.own_code(op.definition.cost):
        if not isinstance(cost := op.definition.cost(axes), Cost):
            raise Mistake(f"`cost` must return a kvbench.Cost, not {type(cost).__name__}")
    return LaidOut(arguments, Layout(with_hazards(operands_in(arguments), axes)), cost)


def round_of(case: Case, number: int, departures: frozenset[str] = frozenset()) -> Round:
    return Round(number, Random(case.stream) / number, departures)


def take_launch_error(device: torch.device) -> str:
    """CUDA keeps a failed launch's error until someone asks, so it would be blamed on another case."""
    if device.type == "cuda":
        try:
            torch.ones(1, device=device)
        except torch.AcceleratorError as error:
            return str(error).strip().splitlines()[0]
    return ""


def size_in_words(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{-(-count // 2**20)} MiB"


def _memory_of(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return usable_memory()


class CaseRun:
    def __init__(self, case: Case, device: torch.device) -> None:
        self.case, self.op, self.axes, self.device = case, case.op, case.axes, device
        laid_out = lay_out(case)
        self.arguments, self.layout, self.cost = laid_out.arguments, laid_out.layout, laid_out.cost
        checked_bytes = self.layout.watched_bytes * max((self.axes.replays + self.axes.repeats) // 4, 1)
        heavy = (
            self.op.definition.ceiling == "matmul"
            or self.cost.flops > _MOST_FLOPS_ON_CPU
            or checked_bytes > _MOST_BYTES_ON_CPU
        )
        self._reference_device = device if heavy else CPU
        self._inputs: dict[tuple[int, frozenset[str]], Inputs] = {}
        self.peak_bytes = laid_out.peak_bytes(on_gpu=device.type == "cuda")
        self.share_of_memory = self.peak_bytes / _memory_of(device)
        self.figures: dict[str, float] = {}  # of the last first call that passed
        self.judged_on_returns = False

    def check_room(self) -> None:
        if self.device.type == "cpu" and self.cost.too_much_for_a_cpu:
            raise Skipped("too large for a CPU")
        if self.share_of_memory > 1:
            raise Skipped(f"needs about {size_in_words(self.peak_bytes)} of memory")

    def inputs(self, number: int, departures: frozenset[str] = frozenset()) -> Inputs:
        if (number, departures) in self._inputs:
            return self._inputs[number, departures]
        round = round_of(self.case, number, departures)
        # The stream keeps its released name, which the data is derived from.
        snapshot = Snapshot.poisoned(self.layout, round.random / "dirt", self._reference_device)
        fill_inputs(self.op, self.axes, snapshot, round)
        inputs = Inputs(snapshot, self.arguments, departures, self.op.terms(self.axes))
        if number < 2:  # every implementation sees these; the later ones are too many to keep
            self._inputs[number, departures] = inputs
        return inputs

    def run_op_alone(self, departures: frozenset[str] = frozenset()) -> None:
        """Its `fill` and its check, with no kernel between them. Raises OpError."""
        for number in range(2):
            inputs = self.inputs(number, departures)
            prepare(self.op, inputs)
            faults_of(self.op, Call(inputs, inputs.snapshot))
        self._inputs.clear()  # a check may have changed the outputs that it was given

    def first_arguments(self, departures: frozenset[str] = frozenset()) -> dict[str, Any]:
        """To look at: a far tensor's rows are close together."""
        return self.arguments | self.inputs(0, departures).snapshot.tensors

    def bind(self, impl: Implementation, arena: Arena) -> list[Bound]:
        """A call for each of the arena's copies. Its set-up may look at the first round's data."""
        impl.check_features(self.arguments)
        arena.load(self.inputs(0, impl.departures).snapshot)
        return [impl.bind(self.arguments, arena.tensors(copy), self.device) for copy in range(arena.copies)]

    def load(self, number: int, impl: Implementation, arena: Arena, calls: Sequence[Bound]) -> Inputs:
        inputs = self.inputs(number, impl.departures)
        arena.load(inputs.snapshot)
        with calls[0].setting():
            for call in calls:
                call.stages.before()
        return inputs

    def _measure(self, call: Call) -> None:
        with self.op.own_code(self.op.definition.measure):
            self.figures = dict(self.op.definition.measure(self.axes, call, round_of(self.case, 0, call.departures)))
            if self.figures.keys() - set(_MEASURES):
                raise Mistake(f"`measure` can give only {', '.join(_MEASURES)}")

    def _faults(
        self, inputs: Inputs, arena: Arena, copy: int, measuring: bool, free: Sequence[str] = ()
    ) -> list[Fault]:
        after = arena.snapshot(inputs.snapshot, copy)
        if self.device.type == "cuda":  # or a kernel's illegal address would surface in the op's code
            torch.cuda.synchronize(self.device)
        call = Call(inputs, after)
        return faults_of(self.op, call, partial(self._measure, call) if measuring else None, free)

    def _judge(
        self, inputs: Inputs, impl: Implementation, arena: Arena, copy: int, call: Bound, measuring: bool
    ) -> list[Fault]:
        """A function that leaves outputs unwritten is judged on what it returns for them, if it returns any."""
        faults = self._faults(inputs, arena, copy, measuring)
        if not (faults and call.returned_something):
            return faults
        left = Call(inputs, arena.snapshot(inputs.snapshot, copy))
        unwritten = [name for name in left.outputs if left.unchanged(name).all()]
        try:
            returned = call.returned_for(list(left.outputs), unwritten)
        except WrongReturn as error:
            return [replace(faults[0], notes=(*faults[0].notes, str(error))), *faults[1:]]
        for name, value in returned.items():
            bits_of(arena.tensors(copy)[name]).copy_(bits_of(value.detach()))
        self.judged_on_returns = bool(returned)
        return self._faults(inputs, arena, copy, measuring, [name for name in returned if name not in impl.named])

    def check(
        self,
        number: int,
        impl: Implementation,
        arena: Arena,
        calls: Sequence[Bound],
        run: Callable[[], object],
        occasion: Occasion = Occasion.first_call,
        count: int = 0,
    ) -> None:
        """Load round `number`, `run`, and judge the first and last copies. Raises `Wrong`."""
        inputs = self.load(number, impl, arena, calls)
        prepare(self.op, inputs)
        try:
            with calls[0].setting():
                run()
        except Exception as error:
            # A bad index from `fill` trips the kernel first. After an error on a GPU, no code can run there.
            if self._reference_device == CPU and not isinstance(error, Unsupported | Skipped):
                self.run_op_alone(impl.departures)
            raise
        if left := take_launch_error(self.device):
            raise RuntimeError(f"left an error for the next launch to find: {left}")
        for copy in sorted({0, len(calls) - 1}):
            with calls[0].setting():
                calls[copy].stages.after()
            calls[copy].check_arguments()
            if faults := self._judge(inputs, impl, arena, copy, calls[copy], occasion == Occasion.first_call):
                raise Wrong(faults, occasion, count)
