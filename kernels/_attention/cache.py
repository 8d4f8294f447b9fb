"""Reads K and V from the cache, in any format, as operands of a matrix product.

Scales and zeros are left out, and applied to the products, but for those of a group within a row. *Cells* are the
blocks of a step's keys, each key's row, and the head.
"""

import triton
import triton.language as tl

from .._kv.codes import decode
from .._kv.formats import GROUP
from .planes import GROUP_LIFT, GROUP_UNIT, INTEGER_UNIT, plane_of


@triton.jit
def _load_columns(
    starts: tl.tensor, live: tl.tensor, FIRST: tl.constexpr, END: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tensor:
    """WIDTH elements of each row, from FIRST on. Those from END on, and those of dead rows, are zeros."""
    column, mask = FIRST + tl.arange(0, WIDTH)[None, :], live[:, None]
    if FIRST + WIDTH > END:
        mask = mask & (column < END)
    return tl.load(starts[:, None] + column, mask, 0)


@triton.jit
def find_rows(
    table: tl.tensor, page: tl.tensor, start: tl.tensor, end: tl.tensor, live: tl.tensor, PLAN: tl.constexpr
) -> tuple[tl.tuple, tl.tensor]:
    """The blocks and rows of the step from `start`, which is a multiple of a step. `end` may be None."""
    within = tl.arange(0, PLAN.keys)
    start = tl.maximum(start, 0)  # a dividend known not to be negative needs fewer instructions
    if PLAN.pages == 0:
        blocks, row = (tl.load(table + (start + within) // page, live, 0),), (start + within) % page
    else:
        blocks = (tl.load(table + start // page),)
        for number in tl.static_range(1, tl.constexpr(PLAN.pages)):
            listed = True if end is None else number * page < end - start
            blocks += (tl.load(table + start // page + number, listed, 0),)  # type: ignore[assignment]
        row = start % page + within if PLAN.pages == 1 else within % page
    return blocks, row


@triton.jit
def row_starts(tensor: tl.tuple, cells: tl.tuple) -> tl.tensor:
    blocks, row, head = cells
    data = tensor.data + head.to(tl.int64) * tensor.head
    page = data + blocks[0].to(tl.int64) * tensor.block
    for number in tl.static_range(1, len(blocks)):
        later = tl.arange(0, row.numel) >= number * row.numel // len(blocks)
        page = tl.where(later, data + blocks[number].to(tl.int64) * tensor.block, page)
    return page + row.to(tl.int64) * tensor.row


@triton.jit
def read_planes(
    side: tl.tuple,
    cells: tl.tuple,
    live: tl.tensor,
    FIRST: tl.constexpr,
    END: tl.constexpr,
    WIDTH: tl.constexpr,
    PLAN: tl.constexpr,
) -> tl.tuple:
    """WIDTH values of each row from FIRST on, in Q's dtype. Those from END on, and those of dead rows, are finite."""
    PLANES: tl.constexpr = PLAN.planes
    DTYPE: tl.constexpr = side.dst.data.dtype.element_ty
    words = _load_columns(row_starts(side.src, cells), live, FIRST // PLANES, END // PLANES, WIDTH // PLANES)
    if PLAN.scaling == "group":
        scales = _load_columns(row_starts(side.scale, cells), live, FIRST // GROUP, END // GROUP, WIDTH // GROUP)
        scales = (decode(scales, "e4m3", PLAN.native_fp8) * (GROUP_LIFT if PLAN.packed_arithmetic else 1)).to(DTYPE)
        scales = tl.broadcast_to(scales[:, :, None], (PLAN.keys, WIDTH // GROUP, GROUP // PLANES))
    planes = ()
    for number in tl.static_range(PLANES):
        plane = plane_of(words, number, DTYPE, PLAN)
        if PLAN.scaling == "group":
            plane *= tl.reshape(scales, words.shape)
        planes += (plane,)  # type: ignore[assignment]
    return planes


@triton.jit
def row_scales(side: tl.tuple, cells: tl.tuple, live: tl.tensor, PLAN: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """What multiplies each row's planes, and what is then added."""
    scale = tl.load(row_starts(side.scale, cells), live, 0.0)
    zero = tl.zeros_like(scale)
    if PLAN.scaling == "minmax":
        zero = tl.load(row_starts(side.zero, cells), live, 0.0)
    return scale * (INTEGER_UNIT if PLAN.integers else 1), zero


@triton.jit
def shared_scale(side: tl.tuple, head: tl.tensor, PLAN: tl.constexpr) -> tl.tensor:
    """What multiplies the planes of all of a head's rows."""
    if PLAN.scaling == "static" or PLAN.scaling == "affine":
        scale = tl.load(side.scale.data + head * side.scale.head) * (INTEGER_UNIT if PLAN.integers else 1)
    elif PLAN.scaling == "group":
        scale = tl.load(side.tensor_scale) * (GROUP_UNIT if PLAN.packed_arithmetic else 1)
    else:
        scale = tl.full((), 1.0, tl.float32)
    return scale
