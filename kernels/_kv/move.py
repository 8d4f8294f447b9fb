"""Moves one tile of K and V rows between two strided tensors. The KV ops differ only in where the rows lie.

A tile is R pairs of token and head. A place is a pair (block, row) of [R] tensors or constants.
"""

import triton
import triton.language as tl

from .codes import decode, pack_nibbles, unpack_nibbles
from .formats import GROUP, dequantize, quantize


@triton.jit
def tile_of_program(program: tl.tensor, PLAN: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The program's tile of tokens, and for each of its rows the token within that tile and the head."""
    rows = tl.arange(0, PLAN.tile_tokens * PLAN.tile_heads)
    head = (program % PLAN.head_tiles) * PLAN.tile_heads + rows % PLAN.tile_heads
    return program // PLAN.head_tiles, rows // PLAN.tile_heads, head


@triton.jit
def _row_starts(tensor: tl.tuple, place: tl.tuple, head: tl.tensor) -> tl.tensor:
    offset = place[0].to(tl.int64) * tensor.block + head.to(tl.int64) * tensor.head
    if tensor.row is not None:
        offset += place[1].to(tl.int64) * tensor.row
    return (tensor.data + offset)[:, None]


@triton.jit
def _cells(
    tensor: tl.tuple,
    place: tl.tuple,
    head: tl.tensor,
    live: tl.tensor,
    COUNT: tl.constexpr,
    WIDTH: tl.constexpr,
    VECTOR: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Pointers to the first COUNT elements of each row, padded to WIDTH, and their mask."""
    column = tl.arange(0, WIDTH)
    mask = live[:, None] & (column < COUNT)[None, :]
    if tensor.chunk is not None:
        column = (column // tensor.chunk_length).to(tl.int64) * tensor.chunk + column % tensor.chunk_length
    cells = _row_starts(tensor, place, head) + column[None, :]
    # Equal runs a thread on both sides of a conversion spare it a trip through shared memory.
    if VECTOR < WIDTH and tensor.chunk is None:
        cells = tl.max_contiguous(cells, [1, VECTOR])
    return cells, mask


@triton.jit
def _load_groups(
    tensor: tl.tuple, place: tl.tuple, head: tl.tensor, live: tl.tensor, DIM: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tensor:
    """Rows, loaded so that one thread holds a whole group of 16-bit values, which is twice its widest load."""
    HALF: tl.constexpr = GROUP // 2
    index = tl.arange(0, WIDTH // 2)
    column = (index // HALF * GROUP + index % HALF)[None, :]
    cells, mask = _row_starts(tensor, place, head) + column, live[:, None] & (index < DIM // 2)[None, :]
    halves = tl.join(tl.load(cells, mask, 0), tl.load(cells + HALF, mask, 0))
    halves = tl.reshape(halves, (live.shape[0], WIDTH // GROUP, HALF, 2))
    return tl.reshape(tl.permute(halves, (0, 1, 3, 2)), (live.shape[0], WIDTH))


@triton.jit
def _read(
    side: tl.tuple,
    place: tl.tuple,
    head: tl.tensor,
    live: tl.tensor,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    PLAN: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Every load that one side needs: its rows, and their scale and zero where those are inputs."""
    PER_BYTE: tl.constexpr = PLAN.per_byte if PLAN.decodes else 1
    if PLAN.scaling == "group" and not PLAN.decodes and PLAN.vector == GROUP:
        rows = _load_groups(side.src, place, head, live, DIM, WIDTH)
    else:
        cells, mask = _cells(side.src, place, head, live, DIM // PER_BYTE, WIDTH // PER_BYTE, PLAN.vector // PER_BYTE)
        rows = tl.load(cells, mask, 0)
    scale = 0.0
    zero = 0.0
    if PLAN.scaling == "static" or PLAN.scaling == "affine":
        if PLAN.head_scales:
            scale = tl.load(side.scale.data + head * side.scale.head, head < PLAN.heads, 1.0)[:, None]
        else:
            scale = tl.load(side.scale.data)
        if PLAN.scaling == "affine":
            zero = tl.load(side.zero.data)
    elif PLAN.scaling == "group":
        scale = tl.load(side.tensor_scale)
        if PLAN.decodes:
            groups, present = _cells(side.scale, place, head, live, DIM // GROUP, WIDTH // GROUP, 1)
            scale = scale * decode(tl.load(groups, present, 0), "e4m3", PLAN.native_fp8)
    elif PLAN.decodes:
        scale = tl.load(_row_starts(side.scale, place, head), live[:, None])
        if PLAN.scaling == "minmax":
            zero = tl.load(_row_starts(side.zero, place, head), live[:, None])
    return rows, scale, zero


@triton.jit
def _write(
    side: tl.tuple,
    loaded: tl.tuple,
    place: tl.tuple,
    head: tl.tensor,
    live: tl.tensor,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    PLAN: tl.constexpr,
) -> None:
    rows, scale, zero = loaded
    PER_BYTE: tl.constexpr = 1 if PLAN.decodes else PLAN.per_byte
    if PLAN.decodes:
        if PLAN.per_byte == 2:
            rows = unpack_nibbles(rows)
        rows = dequantize(rows, scale, zero, PLAN)
    elif PLAN.scaling != "none":
        rows, scale, zero = quantize(rows.to(tl.float32), scale, zero, DIM, PLAN)
        if PLAN.per_byte == 2:
            rows = pack_nibbles(rows)
    cells, mask = _cells(side.dst, place, head, live, DIM // PER_BYTE, WIDTH // PER_BYTE, PLAN.vector // PER_BYTE)
    tl.store(cells, rows.to(side.dst.data.dtype.element_ty), mask)
    if not PLAN.decodes:
        if PLAN.scaling == "group":
            groups, present = _cells(side.scale, place, head, live, DIM // GROUP, WIDTH // GROUP, 1)
            tl.store(groups, scale, present)
        elif PLAN.scaling == "absmax" or PLAN.scaling == "minmax":
            tl.store(_row_starts(side.scale, place, head), scale, live[:, None])
            if PLAN.scaling == "minmax":
                tl.store(_row_starts(side.zero, place, head), zero, live[:, None])


@triton.jit
def _real_heads(rows: tl.tensor, head: tl.tensor, PLAN: tl.constexpr) -> tl.tensor:
    if PLAN.heads % PLAN.tile_heads != 0:
        rows &= head < PLAN.heads
    return rows


@triton.jit
def read_tile(
    k: tl.tuple, v: tl.tuple, k_from: tl.tuple, v_from: tl.tuple, head: tl.tensor, live: tl.tensor, PLAN: tl.constexpr
) -> tuple[tl.tuple, tl.tuple]:
    """K's loads and V's come before any store, so that they are in flight together."""
    live = _real_heads(live, head, PLAN)
    keys = _read(k, k_from, head, live, PLAN.k_dim, PLAN.k_width, PLAN)
    values = keys
    if PLAN.v_dim > 0:
        values = _read(v, v_from, head, live, PLAN.v_dim, PLAN.v_width, PLAN)
    return keys, values


@triton.jit
def write_tile(
    k: tl.tuple,
    v: tl.tuple,
    loaded: tl.tuple,
    k_to: tl.tuple,
    v_to: tl.tuple,
    head: tl.tensor,
    live: tl.tensor,
    PLAN: tl.constexpr,
) -> None:
    live = _real_heads(live, head, PLAN)
    _write(k, loaded[0], k_to, head, live, PLAN.k_dim, PLAN.k_width, PLAN)
    if PLAN.v_dim > 0:
        _write(v, loaded[1], v_to, head, live, PLAN.v_dim, PLAN.v_width, PLAN)
