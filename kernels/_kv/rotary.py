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
