"""How an op declares a tensor argument, without allocating it. Loads without torch."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, get_args

from kvbench.core.errors import suggestion

if TYPE_CHECKING:
    import torch

Role = Literal["input", "output", "inout"]
# By kvbench's name: torch's name, and the bytes of an element.
DTYPES = {
    "fp64": ("float64", 8),
    "fp32": ("float32", 4),
    "fp16": ("float16", 2),
    "bf16": ("bfloat16", 2),
    "fp8_e4m3": ("float8_e4m3fn", 1),
    "fp8_e5m2": ("float8_e5m2", 1),
    "fp8_e4m3fnuz": ("float8_e4m3fnuz", 1),
    "int64": ("int64", 8),
    "int32": ("int32", 4),
    "int16": ("int16", 2),
    "int8": ("int8", 1),
    "uint8": ("uint8", 1),
    "bool": ("bool", 1),
}
_NAMES = {spelling: name for name, (theirs, _) in DTYPES.items() for spelling in (name, theirs, f"torch.{theirs}")}
# With fewer entries, a stride that reaches past 2^32 would itself pass 2^31.
FEWEST_FAR_ROWS = 4


def dtype_name(dtype: object) -> str:
    """kvbench's name for one of its own names, one of torch's, or a torch dtype."""
    if str(dtype) not in _NAMES:
        raise ValueError(f"unknown dtype {str(dtype)!r}; {suggestion(str(dtype), DTYPES)}")
    return _NAMES[str(dtype)]


def torch_dtype(name: str) -> "torch.dtype":
    import torch

    dtype: torch.dtype = getattr(torch, DTYPES[name][0])
    return dtype


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for place in range(len(shape) - 1, 0, -1):
        strides[place - 1] = strides[place] * max(shape[place], 1)
    return tuple(strides)


@dataclass(frozen=True)
class Operand:
    """One tensor argument. Strides and offset are in elements."""

    dtype: str
    axes: tuple[str, ...]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    role: Role = "input"
    dense: bool = False  # the contract promises that it is contiguous
    pool: str = ""  # operands that name one pool share an allocation
    offset: int = 0
    far: bool = False  # `far_axis` is stretched until its last index lies past 2^32 elements
    pieces: tuple[int, ...] | None = None  # the kernel gets a list of these entries of the first axis
    addresses_of: tuple[str, ...] = ()  # it holds, row by row, where the pieces of these operands are
    far_axis: int = 0
    host: bool = False  # it lies in pinned host memory, so its case needs a GPU

    @property
    def itemsize(self) -> int:
        return DTYPES[self.dtype][1]

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def written(self) -> bool:
        return self.role != "input"

    @property
    def near_axes(self) -> list[int]:
        """All but the one that is stretched."""
        return [axis for axis in range(len(self.shape)) if not (self.far and axis == self.far_axis)]

    def span(self) -> int:
        """Elements from the allocation's start to just past the last one, or past the first entry of a far axis."""
        if 0 in self.shape:
            return self.offset
        return self.offset + 1 + sum((self.shape[axis] - 1) * self.strides[axis] for axis in self.near_axes)

    def placed(self, **changes: Any) -> "Operand":
        """The same tensor elsewhere in memory: with other `strides`, a `pool` and `offset`, `far` or `host`."""
        return replace(self, **changes)

    def permuted(self, *order: int) -> "Operand":
        """As `Tensor.permute`."""
        axes, shape, strides = (tuple(part[place] for place in order) for part in (self.axes, self.shape, self.strides))
        return self.placed(axes=axes, shape=shape, strides=strides)


@lru_cache(maxsize=8192, typed=True)  # generating a suite declares the same few tensors very often
def tensor(dtype: Any, /, *, role: Role = "input", dense: bool = False, **sizes: int) -> Operand:
    """Declare a tensor argument. The keywords name its axes, outermost first.

    An `output` arrives as random bytes, and an `inout` is read and then changed in place. With `dense`, as for an index
    table, a kernel may take it to be contiguous; any other tensor is sure to be dense only along its last axis.
    """
    if role not in get_args(Role):
        raise ValueError(f"role is {role!r}, but must be one of {', '.join(get_args(Role))}")
    shape = tuple(map(operator.index, sizes.values()))
    if shape and min(shape) < 0:
        raise ValueError(f"a tensor cannot have the shape {list(shape)}")
    return Operand(dtype_name(dtype), tuple(sizes), shape, dense_strides(shape), role, dense)


def suits(axis: str, operand: Operand) -> bool:
    """Whether one of TENSOR_AXES can name this operand."""
    if axis == "misaligned_tensor":
        return True
    movable = len(operand.shape) > 1 and not operand.dense and operand.pieces is None
    return movable and (axis == "strided_tensor" or (operand.shape[0] >= FEWEST_FAR_ROWS and not operand.host))


def operands_in(arguments: dict[str, Any]) -> dict[str, Operand]:
    return {name: value for name, value in arguments.items() if isinstance(value, Operand)}
