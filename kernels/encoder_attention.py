"""Bidirectional attention over packed sequences, in one pass and with no memory beyond its output."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._checks import FLOATS, INT32, checked, require
from ._custom_op import register
from ._device import cdiv, chip_of, power_of_two
from ._launch import Launch
from ._plans import Launches, planned
from ._specs import Spec, pointer_to

__all__ = ["encoder_attention"]

_LOG2_E = tl.constexpr(1.4426950408889634)
_WIDEST_HEAD = 256


@dataclass(frozen=True)
class _Plan:
    heads: int
    dim: int
    width: int
    queries: int  # a program
    keys: int  # a step


@triton.jit
def _cells(tensor: tl.tuple, head: tl.tensor, rows: tl.tensor, PLAN: tl.constexpr) -> tl.tensor:
    data, row_stride, head_stride = tensor
    return (
        data
        + head.to(tl.int64) * head_stride
        + rows.to(tl.int64)[:, None] * row_stride
        + tl.arange(0, PLAN.width)[None, :]
    )


@triton.jit
def _bias_tile(biases: tl.tuple, PLAN: tl.constexpr) -> tl.tensor:
    """`biases` is a head's row, its length, and the entry of the tile's last query and first key.

    A tile's diagonals are constant, so it is spread from one short load.
    """
    row, length, corner = biases
    entry = corner + tl.arange(0, 2 * max(PLAN.queries, PLAN.keys))
    diagonals = tl.load(row + entry, (entry >= 0) & (entry < length), 0.0) * _LOG2_E
    diagonal = tl.arange(0, PLAN.keys)[None, :] - tl.arange(0, PLAN.queries)[:, None] + (PLAN.queries - 1)
    return tl.reshape(tl.gather(diagonals, tl.reshape(diagonal, diagonal.numel), 0), diagonal.shape)


@triton.jit
def _attend(
    state: tl.tuple,
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    biases: tl.tuple,
    real: tl.tensor,
    scale: tl.tensor,
    PLAN: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Take one tile of keys into the running peak, sum and output. `real` is None if all of them are."""
    peak, total, output = state
    inside = (tl.arange(0, PLAN.width) < PLAN.dim)[None, :]
    if real is not None:
        inside = inside & real[:, None]
    score = tl.dot(queries, tl.trans(tl.load(keys, inside, 0.0)), input_precision="ieee") * (scale * _LOG2_E)
    if biases is not None:
        score += _bias_tile(biases, PLAN)
    if real is not None:
        score = tl.where(real[None, :], score, float("-inf"))
    new_peak = tl.maximum(peak, tl.max(score, 1))
    weight, fade = tl.exp2(score - new_peak[:, None]), tl.exp2(peak - new_peak)
    output = tl.dot(
        weight.to(queries.dtype), tl.load(values, inside, 0.0), output * fade[:, None], input_precision="ieee"
    )
    return new_peak, total * fade + tl.sum(weight, 1), output


@triton.jit(do_not_specialize=["tiles", "max_seq_len", "bias_stride"])
def _encoder_attention(
    q: tl.tuple,
    k: tl.tuple,
    v: tl.tuple,
    out: tl.tuple,
    cu_seq_lens: tl.tensor,
    rel_bias: tl.tensor,
    bias_stride: tl.tensor,
    tiles: tl.tensor,
    max_seq_len: tl.tensor,
    scale: tl.tensor,
    PLAN: tl.constexpr,
) -> None:
    # Neighbouring programs share a head's keys and values, which then come from the cache.
    first = tl.program_id(0) % tiles * PLAN.queries
    head, seq = tl.program_id(0) // tiles % PLAN.heads, tl.program_id(0) // tiles // PLAN.heads
    begin = tl.load(cu_seq_lens + seq)
    length = tl.load(cu_seq_lens + seq + 1) - begin
    if first < length:
        # Queries past the end repeat the last one, so that their reads need no mask.
        query, key = tl.minimum(first + tl.arange(0, PLAN.queries), length - 1), tl.arange(0, PLAN.keys)
        columns = (tl.arange(0, PLAN.width) < PLAN.dim)[None, :]
        queries = tl.load(_cells(q, head, begin + query, PLAN), columns, 0.0)
        keys, values = _cells(k, head, begin + key, PLAN), _cells(v, head, begin + key, PLAN)
        peak = tl.full((PLAN.queries,), float("-inf"), tl.float32)
        total, output = tl.zeros_like(peak), tl.full((PLAN.queries, PLAN.width), 0.0, tl.float32)
        entries, corner = 2 * max_seq_len - 1, max_seq_len - first - PLAN.queries
        whole = (length - 1) // PLAN.keys * PLAN.keys
        for start in range(0, whole, PLAN.keys):
            step = tl.cast(start, tl.int64)
            peak, total, output = _attend(
                (peak, total, output),
                queries,
                keys + step * k[1],
                values + step * v[1],
                None if rel_bias is None else (rel_bias + head * bias_stride, entries, corner + start),
                None,
                scale,
                PLAN,
            )
        peak, total, output = _attend(
            (peak, total, output),
            queries,
            keys + whole.to(tl.int64) * k[1],
            values + whole.to(tl.int64) * v[1],
            None if rel_bias is None else (rel_bias + head * bias_stride, entries, corner + whole),
            whole + key < length,
            scale,
            PLAN,
        )
        row = first + tl.arange(0, PLAN.queries)
        result = (output / total[:, None]).to(queries.dtype)
        tl.store(_cells(out, head, begin + row, PLAN), result, (row < length)[:, None] & columns)


@planned(rows="q k v out", boundaries="cu_seq_lens")
def _launch(
    q: Spec,
    k: Spec,
    v: Spec,
    out: Spec,
    cu_seq_lens: Spec,
    rel_bias: Spec | None,
    *,
    max_seq_len: int,
    scale: float,
) -> Launches:
    _, heads, dim = checked("q", q, ("rows", "heads", "head size"), FLOATS).shape
    for name, tensor in ("k", k), ("v", v), ("out", out):
        checked(name, tensor, q.shape, (q.dtype,), q.device)
    checked("cu_seq_lens", cu_seq_lens, ("sequences + 1",), INT32, q.device)
    require(len(cu_seq_lens) > 0, "cu_seq_lens must have at least its leading 0")
    require(1 <= dim <= _WIDEST_HEAD, f"the head size is {dim}, but must be 1 to {_WIDEST_HEAD}")
    require(max_seq_len >= 0, f"max_seq_len is {max_seq_len}")
    if rel_bias is not None:
        checked("rel_bias", rel_bias, (heads, max(2 * max_seq_len - 1, 0)), (torch.float32,), q.device)
    chip, width, itemsize = chip_of(q.device), max(power_of_two(dim), 16), q.dtype.itemsize
    # fp32 has no tensor cores to use, and wide rows leave less shared memory.
    side = 256 if chip.interpreted else 64 if width * itemsize <= 256 and itemsize == 2 else 32
    side = min(side, max(power_of_two(max_seq_len), 16))
    plan, tiles = _Plan(heads, dim, width, side, side), cdiv(max_seq_len, side)
    described = [(tensor.pointer, *tensor.strides[:2]) for tensor in (q, k, v, out)]
    bias_stride = 0 if rel_bias is None else rel_bias.strides[0]
    arguments = *described, cu_seq_lens.pointer, pointer_to(rel_bias), bias_stride, tiles, max_seq_len, scale, plan
    stages = 1 if width * itemsize > 256 else 3 if width * itemsize <= 128 else 2

    def launches(rows: int, boundaries: int) -> list[Launch]:
        programs = (boundaries - 1) * heads * tiles
        return [Launch(_encoder_attention, programs, q.device, *arguments, num_warps=4, num_stages=stages)]

    return launches


def encoder_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    cu_seq_lens: Tensor,
    max_seq_len: int,
    scale: float,
    *,
    rel_bias: Tensor | None = None,
) -> None:
    """Attention within each sequence of packed [rows, H, D] tensors. No sequence may be longer than `max_seq_len`.

    Query i gives key j the score `scale * q.k + rel_bias[h, j - i + max_seq_len - 1]`.
    """
    _launch(q, k, v, out, cu_seq_lens, rel_bias, max_seq_len=max_seq_len, scale=float(scale))


register(encoder_attention, changes="out")
