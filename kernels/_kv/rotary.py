"""Norms and rotates rows of Q or K."""

from dataclasses import dataclass

import triton
import triton.language as tl


@dataclass(frozen=True)
class Rotation:
    """Of rows of `dim` elements, of which 2 * `half` are rotated, from `start` on."""

    dim: int
    start: int
    half: int
    interleaved: bool
    run: int  # a power of two that divides `start` and `half`, or with `interleaved`, their double


def rotation_of(dim: int, start: int, rotary: int, interleaved: bool) -> Rotation:
    edges = start | (rotary if interleaved else rotary // 2)
    return Rotation(dim, start, rotary // 2, interleaved, edges & -edges)


@triton.jit
def _in_runs(index: tl.tensor, RUN: tl.constexpr) -> tl.tensor:
    """The compiler cannot see that these count up in aligned runs, and would load them one by one."""
    return tl.max_contiguous(tl.multiple_of(index, RUN), RUN)


@triton.jit
def _rotate_neighbours(x: tl.tensor, live: tl.tensor, angles: tl.tensor, ROTATION: tl.constexpr) -> tl.tensor:
    pair = _in_runs(tl.arange(0, x.shape[1] // 2) - ROTATION.start // 2, ROTATION.run // 2)[None, :]
    turns = live[:, None] & (pair >= 0) & (pair < ROTATION.half)
    cos = tl.load(angles + pair, turns, 1.0).to(tl.float32)
    sin = tl.load(angles + ROTATION.half + pair, turns, 0.0).to(tl.float32)
    even, odd = tl.split(tl.reshape(x, (x.shape[0], x.shape[1] // 2, 2)))
    even, odd = tl.where(turns, even * cos - odd * sin, even), tl.where(turns, odd * cos + even * sin, odd)
    return tl.reshape(tl.join(even, odd), x.shape)


@triton.jit
def rotate(
    x: tl.tensor,
    starts: tl.tensor,
    live: tl.tensor,
    angles: tl.tensor,
    weight: tl.tensor,
    eps: tl.tensor,
    ROTATION: tl.constexpr,
) -> tl.tensor:
    """`x` is fp32 [R, W], zero past a row's end, and was loaded from `starts`, [R, 1].

    `angles`, [R, 1], points to each row's cosines. Without a `weight` there is no norm.
    """
    column = tl.arange(0, x.shape[1])
    if weight is not None:
        factor = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) * (1 / ROTATION.dim) + eps)
        # Loaded for each row, and so in the threads that hold it. One load for all would go through shared memory.
        x = x * factor * tl.load(weight + column[None, :], live[:, None] & (column < ROTATION.dim)[None, :], 0.0)
    if ROTATION.interleaved and ROTATION.run > 1:
        x = _rotate_neighbours(x, live, angles, ROTATION)
    else:  # an element's partner is in another thread, and is quickest to get by reading it again
        place = column - ROTATION.start
        turns = live[:, None] & ((place >= 0) & (place < 2 * ROTATION.half))[None, :]
        second = place & 1 == 1 if ROTATION.interleaved else place >= ROTATION.half
        apart: tl.constexpr = 1 if ROTATION.interleaved else ROTATION.half
        pair = place >> 1 if ROTATION.interleaved else tl.where(second, place - apart, place)
        pair = _in_runs(pair, ROTATION.run)[None, :]
        other = _in_runs(tl.where(second, column - apart, column + apart), ROTATION.run)[None, :]
        partner = tl.load(starts + other, turns, 0.0).to(tl.float32)
        if weight is not None:
            partner = partner * factor * tl.load(weight + other, turns, 0.0).to(tl.float32)
        cos = tl.load(angles + pair, turns, 1.0).to(tl.float32)
        sin = tl.load(angles + ROTATION.half + pair, turns, 0.0).to(tl.float32)
        x = tl.where(turns, x * cos + partner * tl.where(second[None, :], sin, -sin), x)
    return x


@triton.jit
def rotate_in_place(
    starts: tl.tensor,
    live: tl.tensor,
    angles: tl.tensor,
    weight: tl.tensor,
    eps: tl.tensor,
    WIDTH: tl.constexpr,
    ROTATION: tl.constexpr,
) -> None:
    """As `rotate`, for rows that are loaded here, and stored where they were."""
    HALF: tl.constexpr = ROTATION.half
    DTYPE: tl.constexpr = starts.dtype.element_ty
    if ROTATION.interleaved or ROTATION.dim > 2 * HALF:
        column = tl.arange(0, WIDTH)[None, :]
        mask = live[:, None] & (column < ROTATION.dim)
        x = rotate(tl.load(starts + column, mask, 0.0).to(tl.float32), starts, live, angles, weight, eps, ROTATION)
        tl.debug_barrier()  # other threads read these elements as their partners
        tl.store(starts + column, x.to(DTYPE), mask)
    else:  # a thread holds both partners, and needs half the loads
        pair = tl.arange(0, WIDTH // 2)[None, :]
        mask = live[:, None] & (pair < HALF)
        low = tl.load(starts + pair, mask, 0.0).to(tl.float32)
        high = tl.load(starts + HALF + pair, mask, 0.0).to(tl.float32)
        cos, sin = tl.load(angles + pair, mask).to(tl.float32), tl.load(angles + HALF + pair, mask).to(tl.float32)
        if weight is not None:
            factor = tl.rsqrt(tl.sum(low * low + high * high, 1, keep_dims=True) * (1 / ROTATION.dim) + eps)
            low, high = low * factor * tl.load(weight + pair, mask), high * factor * tl.load(weight + HALF + pair, mask)
        tl.store(starts + pair, (low * cos - high * sin).to(DTYPE), mask)
        tl.store(starts + HALF + pair, (high * cos + low * sin).to(DTYPE), mask)
