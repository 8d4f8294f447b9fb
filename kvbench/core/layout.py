"""Where a case's tensors lie in memory, with the guard bands around them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kvbench.core.axes import Axes
from kvbench.core.errors import Skipped
from kvbench.core.tensors import Operand, dense_strides, suits

_ALIGNMENT = 512
_FAR = 1 << 32
_LEAST_GUARD, _MOST_GUARD = 4096, 1 << 22
# Each row of a far tensor has its own guards, which past this many rows would outweigh the data.
_MOST_WIDE_GUARDS = 4096


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


@dataclass(frozen=True)
class Region:
    """One allocation, in bytes. The harness watches `windows` stretches of it, each a guard, data and a guard."""

    guard: int
    window: int
    windows: int = 1
    pitch: int = 0
    lead: int = 0

    @property
    def size(self) -> int:
        return self.lead + (self.windows - 1) * self.pitch + self.window


def _region(operands: Sequence[Operand]) -> Region:
    first, itemsize = operands[0], operands[0].itemsize
    # Two steps of the outer axis: a kernel that takes -1 for an index lands in the guard.
    step = max(operand.strides[0] * operand.itemsize if operand.shape else 0 for operand in operands)
    guard = _aligned(min(max(2 * step, _LEAST_GUARD), _MOST_GUARD))
    if first.far and first.shape[first.far_axis] > _MOST_WIDE_GUARDS:
        guard = _ALIGNMENT
    data = _aligned(max(operand.span() * operand.itemsize for operand in operands))
    window = data + 2 * guard
    if not first.far:
        return Region(guard, window)
    windows = first.shape[first.far_axis]
    pitch = max(_aligned(_FAR // (windows - 1) + 1) * itemsize, window)
    # An offset that wraps to a negative int32 stays in the allocation: a wrong answer tells more than a crash.
    return Region(guard, window, windows, pitch, lead=_FAR // 2 * itemsize)


def _with_gaps(operand: Operand) -> tuple[int, ...]:
    """Strides in the operand's own order, with room for one more entry on each axis. A row's pitch is odd."""
    last = len(operand.shape) - 1
    strides, step = [1] * len(operand.shape), operand.shape[last] + 1 | 1
    for place in sorted(range(last), key=lambda place: (operand.strides[place], -place)):
        strides[place], step = step, step * (operand.shape[place] + 1)
    return tuple(strides)


def _apart(operand: Operand, name: str) -> Operand:
    """In an allocation of its own."""
    return operand.placed(pool=f"{name} alone", offset=0) if operand.pool else operand


def with_hazards(operands: Mapping[str, Operand], case: Axes) -> dict[str, Operand]:
    """The operands, laid out as the axes that every op has ask."""
    placed = dict(operands)
    for axis in "strided_tensor", "far_tensor", "misaligned_tensor":
        if (name := getattr(case, axis)) != "none" and not (name in placed and suits(axis, placed[name])):
            raise Skipped(f"this case has no tensor {name} that {axis} can apply to")
    if (name := case.strided_tensor) != "none":
        placed[name] = _apart(placed[name], name).placed(strides=_with_gaps(placed[name]))
    if (name := case.far_tensor) != "none" and not placed[name].far:
        operand = _apart(placed[name], name)
        if operand.strides[0] < max(operand.strides):  # each entry of the first axis must be one piece of memory
            operand = operand.placed(strides=dense_strides(operand.shape))
        placed[name] = operand.placed(far=True, far_axis=0)
    if (name := case.misaligned_tensor) != "none" and not case.misalign:
        operand = _apart(placed[name], name)
        placed[name] = operand.placed(offset=operand.offset + 1)
    if case.misalign:
        return {name: operand.placed(offset=operand.offset + 1) for name, operand in placed.items()}
    return placed


class Layout:
    def __init__(self, operands: Mapping[str, Operand], regions: Mapping[str, Region] | None = None) -> None:
        self.operands = dict(operands)
        self.by_region: dict[str, dict[str, Operand]] = {}
        for name, operand in self.operands.items():
            self.by_region.setdefault(self.region_of(name), {})[name] = operand
        self.regions = regions or {name: _region(list(own.values())) for name, own in self.by_region.items()}

    def region_of(self, name: str) -> str:
        return self.operands[name].pool or name

    @property
    def host_regions(self) -> set[str]:
        return {self.region_of(name) for name, operand in self.operands.items() if operand.host}

    @property
    def watched_bytes(self) -> int:
        return sum(region.windows * region.window for region in self.regions.values())

    @property
    def allocated_bytes(self) -> int:
        return sum(region.size for region in self.regions.values())
