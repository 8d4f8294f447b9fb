"""One case on one device: its data, round by round, and the verdict on what a call left in memory."""

import importlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from kvbench.declare import Staged
from kvbench.errors import Skipped, Wrong
from kvbench.impls.find import Implementation
from kvbench.ops import OPS
from kvbench.ops.problem import Judge, Problem, Round
from kvbench.oracle.inspection import Inspection
from kvbench.oracle.layout import Layout
from kvbench.oracle.memory import Arena, Image, as_passed
from kvbench.oracle.random import CPU, Random

if TYPE_CHECKING:  # an emitted script has no pydantic
    from kvbench.sweep.cases import Case

# Past this, the reference runs on the GPU. It is integer and IEEE float64 arithmetic, so its verdict is the same.
_MOST_BYTES_ON_CPU = 8 << 20
# Two rounds, a snapshot, the arena, and the reference's rows and temporaries.
_COPIES_AT_PEAK = 8


@dataclass(frozen=True)
class _Filling:
    image: Image
    judge: Judge


def _random_of(case: "Case") -> Random:
    return Random(f"{case.id}/{case.seed}")


def lay_out(case: "Case") -> tuple[Problem, Layout]:
    """Allocates none of the case's tensors."""
    module, _, name = OPS[case.op].problem.partition(":")
    problem: Problem = getattr(importlib.import_module(module), name)(case.axes, _random_of(case) / "shape")
    operands = [operand.misaligned() if case.axes.misalign else operand for operand in problem.operands]
    return problem, Layout(operands, problem.addresses)


def peak_bytes(problem: Problem, layout: Layout, on_gpu: bool) -> int:
    """A CPU pays only for the pages of a far tensor that are touched."""
    return problem.scratch_bytes + layout.watched_bytes * _COPIES_AT_PEAK + layout.allocated_bytes * on_gpu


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


class Trial:
    def __init__(self, case: "Case", device: torch.device) -> None:
        self.case, self.device = case, device
        self._random = _random_of(case)
        self.problem, self.layout = lay_out(case)
        if device.type == "cpu" and self.problem.too_much_for_a_cpu:
            raise Skipped("too large for a CPU")
        checked_bytes = self.layout.watched_bytes * max((case.axes.replays + case.axes.repeats) // 4, 1)
        heavy = self.problem.heavy_reference or checked_bytes > _MOST_BYTES_ON_CPU
        self._reference_device = device if heavy else CPU
        self._fillings: dict[tuple[int, frozenset[str]], _Filling] = {}
        self.peak_bytes = peak_bytes(self.problem, self.layout, device.type == "cuda")
        if device.type == "cuda":
            available = torch.cuda.get_device_properties(device).total_memory
        else:
            available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        self.share_of_memory = self.peak_bytes / available
        if self.peak_bytes > available:
            raise Skipped(f"needs about {size_in_words(self.peak_bytes)} of memory")

    def _filling(self, number: int, departures: frozenset[str]) -> _Filling:
        if (number, departures) in self._fillings:
            return self._fillings[number, departures]
        random = self._random / number
        image = Image.dirty(self.layout, random / "dirt", self._reference_device)
        filling = _Filling(image, self.problem.draw(image, Round(number, random, departures)))
        if number < 2:  # every implementation sees these; the later ones are too many to keep
            self._fillings[number, departures] = filling
        return filling

    def first_arguments(self, impl: Implementation) -> dict[str, Any]:
        """Tensors and plain values, for a person to look at. A far tensor's rows are close together."""
        image = self._filling(0, impl.departures).image
        tensors = {name: as_passed(image[name], operand) for name, operand in self.layout.operands.items()}
        plain = {name: value for name, value in self.problem.options.items() if isinstance(value, str | int | float)}
        return {name: value for name, value in (tensors | plain).items() if name in impl.named}

    def bind(self, impl: Implementation, arena: Arena) -> list[Staged]:
        """A call for each of the arena's copies. Its set-up may look at the first round's data."""
        impl.check_features(arena.arguments[0] | self.problem.options)
        arena.load(self._filling(0, impl.departures).image)
        return [impl.bind(arguments | self.problem.options, self.device) for arguments in arena.arguments]

    def load(self, number: int, impl: Implementation, arena: Arena, calls: Sequence[Staged]) -> _Filling:
        filling = self._filling(number, impl.departures)
        arena.load(filling.image)
        for call in calls:
            call.before()
        return filling

    def check(
        self,
        number: int,
        impl: Implementation,
        arena: Arena,
        calls: Sequence[Staged],
        run: Callable[[], object],
        occasion: str = "",
    ) -> dict[str, float]:
        """Load round `number`, `run`, and judge the first and last copies. Raises `Wrong`, or returns the metrics."""
        filling = self.load(number, impl, arena, calls)
        run()
        if error := take_launch_error(self.device):
            raise RuntimeError(f"left an error for the next launch to find: {error}")
        for copy in sorted({0, len(calls) - 1}):
            calls[copy].after()
            seen = Inspection(filling.image, arena.snapshot(filling.image, copy))
            filling.judge(seen)
            if faults := seen.verdict():
                raise Wrong(occasion + " | ".join(faults))
        return seen.metrics
