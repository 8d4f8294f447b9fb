"""Norm and rotate Q and K, and write K and V to a paged cache, in one launch."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._checks import FLOATS, checked, require
from ._custom_op import register
from ._device import cdiv, chip_of, power_of_two
from ._kv.move import read_tile, tile_of_program, write_tile
from ._kv.rotary import Rotation, rotate, rotate_in_place, rotation_of
from ._kv.tiling import Tiling
from ._kv.transfer import STORED_SCALES, Transfer, block_length, scales_of, sides_present, strided, token_rows
from ._launch import Launch
from ._plans import Launches, planned
from ._prefetch import prefetch_share, prefetches_tables
from ._specs import Pointer, Spec, pointer_to

__all__ = ["rope_write"]

_INDICES = (torch.int64, torch.int32)


class _Angles(NamedTuple):
    positions: Pointer
    table: Pointer
    stride: int


@dataclass(frozen=True)
class _QueryTiles:
    """A *span* is the tokens of one tile of K, or of one of Q if that has more. Its programs are neighbours."""

    heads: int
    width: int
    tile_tokens: int
    tile_heads: int
    head_tiles: int
    span: int
    kv_programs: int  # of a span
    q_programs: int


@triton.jit
def _angles_of(angles: tl.tuple, token: tl.tensor, live: tl.tensor) -> tl.tensor:
    return (angles.table + tl.load(angles.positions + token, live, 0).to(tl.int64) * angles.stride)[:, None]


@triton.jit
def _rotate_queries(
    q: tl.tuple,
    angles: tl.tuple,
    weight: tl.tensor,
    eps: tl.tensor,
    program: tl.tensor,
    tokens: tl.tensor,
    ROTATION: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    rows = tl.arange(0, TILES.tile_tokens * TILES.tile_heads)
    token = program // TILES.head_tiles * TILES.tile_tokens + rows // TILES.tile_heads
    head = program % TILES.head_tiles * TILES.tile_heads + rows % TILES.tile_heads
    live = (token < tokens) & (head < TILES.heads)
    starts = (q.data + token.to(tl.int64) * q.block + head.to(tl.int64) * q.head)[:, None]
    rotate_in_place(starts, live, _angles_of(angles, token, live), weight, eps, TILES.width, ROTATION)


@triton.jit(do_not_specialize=["tokens"])
def _rope_write(
    k: tl.tuple,
    v: tl.tuple,
    q: tl.tuple,
    key: tl.tuple,
    slots: tl.tensor,
    angles: tl.tuple,
    q_norm: tl.tensor,
    k_norm: tl.tensor,
    eps: tl.tensor,
    tokens: tl.tensor,
    block_size: tl.tensor,
    Q_ROTATION: tl.constexpr,
    K_ROTATION: tl.constexpr,
    TAIL: tl.constexpr,
    Q_TILES: tl.constexpr,
    PLAN: tl.constexpr,
) -> None:
    """With TAIL, K's row moves in two parts, and the one that is rotated takes V's place."""
    if PLAN.inline_ptx and prefetches_tables():
        prefetch_share(angles.positions, tokens)
    span = tl.program_id(0) // (Q_TILES.kv_programs + Q_TILES.q_programs)
    part = tl.program_id(0) % (Q_TILES.kv_programs + Q_TILES.q_programs)
    if part >= Q_TILES.kv_programs:
        q_program = span * Q_TILES.q_programs + part - Q_TILES.kv_programs
        _rotate_queries(q, angles, q_norm, eps, q_program, tokens, Q_ROTATION, Q_TILES)
    else:
        tile, within, head = tile_of_program(span * Q_TILES.kv_programs + part, PLAN)
        token = tile * PLAN.tile_tokens + within
        readable = (token < tokens) & (head < PLAN.heads)
        slot, table = tl.load(slots + token, token < tokens, -1), _angles_of(angles, token, readable)
        keys, values = read_tile(k, v, (token, 0), (token, 0), head, readable, PLAN)
        rows, scale, zero = values if TAIL else keys
        starts = (key.data + token.to(tl.int64) * key.block + head.to(tl.int64) * key.head)[:, None]
        x = rows.to(key.data.dtype.element_ty, bitcast=True).to(tl.float32)
        x = rotate(x, starts, readable, table, k_norm, eps, K_ROTATION)
        if PLAN.scaling == "none":  # unquantised rows move as integers
            x = x.to(key.data.dtype.element_ty).to(rows.dtype, bitcast=True)
        known = tl.maximum(slot, 0)  # a dividend known not to be negative needs fewer instructions
        target = (known // block_size, known % block_size)
        loaded = (keys, (x, scale, zero)) if TAIL else ((x, scale, zero), values)
        write_tile(k, v, loaded, target, target, head, slot >= 0, PLAN)


def _query_tiles(q: Spec, rotation: Rotation, transfer: Transfer, tiling: Tiling) -> _QueryTiles:
    """As much as a tile of K and V together. The interpreter pays by the program, not by the element."""
    elements = 2 * tiling.tokens * tiling.heads * power_of_two(transfer.dims["k"])
    elements = 1 << 16 if chip_of(q.device).interpreted else min(elements, tiling.warps * 2048 // q.dtype.itemsize)
    heads, width = q.shape[1], power_of_two(rotation.dim)
    rows = max(elements // width, 1)
    tile_heads = min(power_of_two(heads), rows)
    tokens, head_tiles = rows // tile_heads, cdiv(heads, tile_heads)
    span = max(tokens, tiling.tokens)
    programs = span // tiling.tokens * cdiv(transfer.heads, tiling.heads), span // tokens * head_tiles
    return _QueryTiles(heads, width, tokens, tile_heads, head_tiles, span, *programs)


@planned(tokens="slots positions", rows="q key value")
def _launch(
    q: Spec,
    key: Spec,
    value: Spec | None,
    k_cache: Spec,
    v_cache: Spec | None,
    slots: Spec,
    positions: Spec,
    cos_sin: Spec,
    q_norm: Spec | None,
    k_norm: Spec | None,
    *scales: Spec | None,
    interleaved: bool,
    rope_start: int,
    eps: float,
    quant: str,
    k_only: bool,
    v_head_dim: int | None,
) -> Launches:
    rows, heads, dim = checked("key", key, ("rows", "heads", "head size"), FLOATS).shape
    device, floats = key.device, tuple(dict.fromkeys((torch.float32, key.dtype)))
    checked("q", q, (rows, "heads", dim), (key.dtype,), device)
    checked("positions", positions, checked("slots", slots, ("tokens",), _INDICES, device).shape, _INDICES, device)
    rotary = checked("cos_sin", cos_sin, ("positions", "cosines and sines"), floats, device).shape[1]
    require(rotary > 0 and rotary % 2 == 0, f"cos_sin has {rotary} columns, but must have as many sines as cosines")
    require(0 <= rope_start <= dim - rotary, f"{rotary} elements from {rope_start} on do not fit in a head of {dim}")
    for name, weight in ("q_norm", q_norm), ("k_norm", k_norm):
        if weight is not None:
            checked(name, weight, (dim,), floats, device)
    transfer = Transfer("key", key, heads, quant, v_head_dim, decodes=False)
    block_size: int | str = "block size"
    for side in sides_present(k_only, value=value, v_cache=v_cache):
        name, source, cache = ("key", key, k_cache) if side == "k" else ("value", value, v_cache)
        plain = transfer.plain(name, source, (rows, heads, transfer.dims[side]))
        coded = transfer.cache(side, f"{side}_cache", cache, block_size)
        block_size = coded.shape[1]
        transfer.add(side, token_rows(plain), strided(coded), coded.shape[:2], scales_of(side, scales))

    if k_norm is None and rope_start >= power_of_two(dim) // 2:
        transfer.split_lone_keys()
    cut = dim - transfer.dims["v"] if transfer.dims["k"] < dim else 0
    keys = token_rows(key)._replace(data=key.pointer.plus(cut))
    of_k = rotation_of(dim - cut, rope_start - cut, rotary, interleaved)
    queries, of_q = token_rows(q), rotation_of(dim, rope_start, rotary, interleaved)
    if q_norm is None:  # the rest of its rows stays as it is
        queries, of_q = queries._replace(data=q.pointer.plus(rope_start)), rotation_of(rotary, 0, rotary, interleaved)
    angles = _Angles(positions.pointer, cos_sin.pointer, cos_sin.strides[0])
    inputs = queries, keys, slots.pointer, angles, pointer_to(q_norm), pointer_to(k_norm), eps

    def launches(tokens: int, rows: int) -> list[Launch]:
        require(tokens <= rows, f"there are {tokens} slots, but q has only {rows} rows")
        tiling = transfer.tiling(tokens, head_major=False, rotates=True)
        q_tiles = _query_tiles(q, of_q, transfer, tiling)
        programs = cdiv(tokens, q_tiles.span) * (q_tiles.kv_programs + q_tiles.q_programs)
        arguments = *inputs, tokens, block_length(coded.shape[1]), of_q, of_k, cut > 0, q_tiles
        return [transfer.launch(_rope_write, tiling, cdiv(programs, cdiv(heads, tiling.heads)), *arguments)]

    return launches


def rope_write(
    q: Tensor,
    key: Tensor,
    value: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor | None,
    slots: Tensor,
    positions: Tensor,
    cos_sin: Tensor,
    *,
    interleaved: bool = False,
    rope_start: int = 0,
    q_norm: Tensor | None = None,
    k_norm: Tensor | None = None,
    eps: float = 1e-6,
    quant: str = "none",
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    k_zero: Tensor | None = None,
    v_zero: Tensor | None = None,
    k_only: bool = False,
    k_global_scale: Tensor | None = None,
    v_global_scale: Tensor | None = None,
    v_head_dim: int | None = None,
) -> None:
    """RMS-norm each head of `q` and `key` whose weight is given, and rotate it by `cos_sin[positions]`.

    `q` is changed in place. The rotated key and the plain value go to the cache as in `kv_write`; `key` is unchanged.
    """
    scales = k_scale, k_zero, k_global_scale, v_scale, v_zero, v_global_scale
    _launch(
        *(q, key, value, k_cache, v_cache, slots, positions, cos_sin, q_norm, k_norm, *scales),
        interleaved=bool(interleaved),
        rope_start=rope_start,
        eps=float(eps),
        quant=quant,
        k_only=bool(k_only),
        v_head_dim=v_head_dim,
    )


register(rope_write, changes=f"q k_cache v_cache {STORED_SCALES}")
