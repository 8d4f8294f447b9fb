"""Finds the bytes that differ between two snapshots, and says where they lie."""

from collections.abc import Iterator, Mapping

from torch import Tensor

from kvbench.core.faults import Fault, FaultKind
from kvbench.core.memory import Snapshot
from kvbench.core.tensors import Operand


def first_true(mask: Tensor) -> tuple[int, ...]:
    flat, position = int(mask.reshape(-1).byte().argmax()), []
    for size in reversed(mask.shape):
        flat, index = divmod(flat, size)
        position.append(index)
    return tuple(reversed(position))


def _position_of(operand: Operand, element: int, window: int) -> list[int] | None:
    """The position of a region's element, if it belongs to `operand`."""
    rest, position = element - operand.offset, [0] * len(operand.shape)
    if operand.far:
        position[operand.far_axis] = window
    axes = [axis for axis in operand.near_axes if operand.shape[axis] > 1 and operand.strides[axis]]
    for axis in sorted(axes, key=lambda axis: -operand.strides[axis]):
        position[axis], rest = divmod(rest, operand.strides[axis])
    inside = rest == 0 and all(0 <= index < size for index, size in zip(position, operand.shape, strict=True))
    return position if inside else None


def _outside(operands: Mapping[str, Operand], byte: int) -> str:
    first = next(iter(operands.values()))
    element = byte // first.itemsize
    start = min(operand.offset for operand in operands.values())
    end = max(operand.span() for operand in operands.values())
    if first.far or start <= element < end:
        return f"wrote into a gap between the rows of the tensor, at element {element - start}"
    if element < start:
        return f"wrote before the tensor, {start - element} elements from its start"
    return f"wrote past the end of the tensor, {element - end} elements beyond it"


def _stray(region_name: str, before: Snapshot, after: Snapshot, first: int, count: int) -> Fault:
    region, operands = before.layout.regions[region_name], before.layout.by_region[region_name]
    window, byte = divmod(first, region.window)
    byte -= region.guard
    for name, operand in operands.items():
        if (at := _position_of(operand, byte // operand.itemsize, window)) is not None:
            got, was = (snapshot[name][tuple(at)].item() for snapshot in (after, before))
            kind = FaultKind.stray_write if operand.written else FaultKind.changed_input
            return Fault(name, dict(zip(operand.axes, at, strict=True)), got, was, count, kind=kind)
    return Fault(" and ".join(operands), count=count, kind=FaultKind.stray_write, notes=[_outside(operands, byte)])


def strays(before: Snapshot, after: Snapshot) -> Iterator[Fault]:
    """One fault for each region that has changed."""
    for name in before.regions:
        if changes := before.changes(name, after):
            yield _stray(name, before, after, *changes)
