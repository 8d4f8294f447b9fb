"""Reads K and V from the cache, in any format, as operands of a matrix product.

A scale and zero that all of a head's rows share are left out, and applied to the products. The bare codes are exact in
16 bits.
"""

import triton
import triton.language as tl

from .._kv.codes import decode, unpack_nibbles
from .._kv.formats import GROUP, dequantize


@triton.jit
def load_columns(
    starts: tl.tensor, live: tl.tensor, FIRST: tl.constexpr, END: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tensor:
    """WIDTH elements of each row, from FIRST on. Those from END on, and those of dead rows, are zeros."""
    column, mask = FIRST + tl.arange(0, WIDTH)[None, :], live[:, None]
    if FIRST + WIDTH > END:
        mask = mask & (column < END)
    return tl.load(starts[:, None] + column, mask, 0)


@triton.jit
def _starts(tensor: tl.tuple, cells: tl.tuple) -> tl.tensor:
    block, row, head = cells
    return (
        tensor.data
        + head.to(tl.int64) * tensor.head
        + block.to(tl.int64) * tensor.block
        + row.to(tl.int64) * tensor.row
    )


@triton.jit
def read_rows(
    side: tl.tuple,
    cells: tl.tuple,
    live: tl.tensor,
    FIRST: tl.constexpr,
    END: tl.constexpr,
    WIDTH: tl.constexpr,
    PLAN: tl.constexpr,
) -> tl.tensor:
    """As `load_columns`, in Q's dtype. `cells` has each key's block and row, and the head."""
    CODE: tl.constexpr = PLAN.code
    PER_BYTE: tl.constexpr = PLAN.per_byte
    rows = load_columns(_starts(side.src, cells), live, FIRST // PER_BYTE, END // PER_BYTE, WIDTH // PER_BYTE)
    if PER_BYTE == 2:
        rows = unpack_nibbles(rows)
    if PLAN.scaling == "static":
        rows = decode(rows, CODE, PLAN.native_fp8)
    elif PLAN.scaling == "affine":
        rows = decode(rows, CODE, PLAN.native_fp8) - 128.0
    elif PLAN.scaling == "group":
        scales = load_columns(_starts(side.scale, cells), live, FIRST // GROUP, END // GROUP, WIDTH // GROUP)
        rows = dequantize(rows, decode(scales, "e4m3", PLAN.native_fp8), 0.0, PLAN)
    elif PLAN.scaling != "none":
        zero = 0.0
        if PLAN.scaling == "minmax":
            zero = tl.load(_starts(side.zero, cells), live, 0.0)[:, None]
        rows = dequantize(rows, tl.load(_starts(side.scale, cells), live, 0.0)[:, None], zero, PLAN)
    return rows.to(side.dst.data.dtype.element_ty)


@triton.jit
def shared_scale(side: tl.tuple, head: tl.tensor, PLAN: tl.constexpr) -> tl.tensor:
    if PLAN.scaling == "static" or PLAN.scaling == "affine":
        scale = tl.load(side.scale.data + head * side.scale.head)
    elif PLAN.scaling == "group":
        scale = tl.load(side.tensor_scale)
    else:
        scale = tl.full((), 1.0, tl.float32)
    return scale
