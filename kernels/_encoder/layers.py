"""The fused steps between an encoder's matrix products. All tensors are dense."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .._device import cdiv, chip_of, power_of_two
from .._launch import Launch
from .._plans import Launches, planned
from .._specs import Spec, pointer_to


@triton.jit(do_not_specialize=["rows"])
def _add_norm(
    stream: tl.tensor,
    update: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    normed: tl.tensor,
    rows: tl.tensor,
    epsilon: tl.tensor,
    HIDDEN: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, WIDTH)[None, :]
    cell, inside = row * HIDDEN + column, (row < rows) & (column < HIDDEN)
    x = tl.load(stream + cell, inside, 0.0).to(tl.float32)
    if update is not None:
        x += tl.load(update + cell, inside, 0.0).to(tl.float32)
    if shift is None:
        tl.store(stream + cell, x, inside)
    else:
        x = tl.where(inside, x - tl.sum(x, 1, keep_dims=True) / HIDDEN, 0.0)
    x *= tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / HIDDEN + epsilon) * tl.load(gain + column, column < HIDDEN)
    if shift is not None:
        x += tl.load(shift + column, column < HIDDEN)
    tl.store(normed + cell, x.to(normed.dtype.element_ty), inside)


@planned(rows="stream update normed")
def _launch_add_norm(
    stream: Spec, update: Spec | None, gain: Spec, shift: Spec | None, normed: Spec, *, epsilon: float
) -> Launches:
    hidden, chip = stream.shape[1], chip_of(stream.device)
    width = power_of_two(hidden)
    tile = max((1 << 16 if chip.interpreted else 1024) // width, 1)
    pointers = [pointer_to(tensor) for tensor in (stream, update, gain, shift, normed)]

    def launches(rows: int) -> list[Launch]:
        arguments = *pointers, rows, epsilon, hidden, width, tile
        return [Launch(_add_norm, cdiv(rows, tile), stream.device, *arguments)]

    return launches


def add_norm(stream: Tensor, update: Tensor | None, gain: Tensor, shift: Tensor | None, epsilon: float) -> Tensor:
    """The norm of `stream + update`. Without `shift` it is T5's RMS norm, and the sum is kept in `stream`."""
    normed = torch.empty_like(stream, dtype=gain.dtype)
    _launch_add_norm(stream, update, gain, shift, normed, epsilon=float(epsilon))
    return normed


@triton.jit(do_not_specialize=["rows"])
def _activate(
    x: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    INNER: tl.constexpr,
    KIND: tl.constexpr,
    GATED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    cell = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = cell < rows.to(tl.int64) * INNER
    source = x + cell + cell // INNER * INNER if GATED else x + cell
    z = tl.load(source, inside).to(tl.float32)
    if KIND == "relu":
        y = tl.where(z < 0, 0.0, z)
    elif KIND == "gelu":
        y = 0.5 * z * (1 + tl.erf(z * 0.7071067811865476))
    else:  # gelu_new: its 0.5 * (1 + tanh(u)) is the sigmoid of 2u
        y = z / (1 + tl.exp(-1.5957691216057308 * (z + 0.044715 * z * z * z)))
    if GATED:
        y *= tl.load(source + INNER, inside).to(tl.float32)
    tl.store(out + cell, y.to(out.dtype.element_ty), inside)


@planned(rows="x out")
def _launch_activate(x: Spec, out: Spec, *, kind: str, gated: bool) -> Launches:
    inner, chip = out.shape[1], chip_of(x.device)
    block = 1 << 16 if chip.interpreted else 2048

    def launches(rows: int) -> list[Launch]:
        arguments = x.pointer, out.pointer, rows, inner, kind, gated, block
        return [Launch(_activate, cdiv(rows * inner, block), x.device, *arguments)]

    return launches


def activate(x: Tensor, kind: str, gated: bool) -> Tensor:
    """If `gated`, the activation of each row's first half, times its second half."""
    rows, columns = x.shape
    out = x.new_empty(rows, columns // 2 if gated else columns)
    _launch_activate(x, out, kind=kind, gated=gated)
    return out
