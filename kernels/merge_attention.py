"""Join the results of attention over two disjoint sets of keys."""

from dataclasses import dataclass

import triton
import triton.language as tl
from torch import Tensor

from ._any_strides import fp32_table
from ._checks import FLOATS, checked
from ._custom_op import register
from ._device import cdiv, chip_of, power_of_two
from ._launch import Launch
from ._plans import Launches, planned
from ._specs import Spec

__all__ = ["merge_attention"]

_WIDEST_STEP = 1024


@dataclass(frozen=True)
class _Plan:
    heads: int
    dim: int
    rows: int  # pairs of token and head, in a program
    width: int  # a step


@triton.jit
def _cells(tensor: tl.tuple, token: tl.tensor, head: tl.tensor) -> tl.tensor:
    data, token_stride, head_stride = tensor
    return data + token * token_stride + head * head_stride


@triton.jit
def _weighted(rows: tl.tensor, weight: tl.tensor, lse: tl.tensor) -> tl.tensor:
    return tl.where(lse == float("-inf"), 0.0, rows.to(tl.float32) * weight)


@triton.jit(do_not_specialize=["tokens"])
def _merge_attention(
    out_a: tl.tuple,
    lse_a: tl.tuple,
    out_b: tl.tuple,
    lse_b: tl.tuple,
    out: tl.tuple,
    lse: tl.tuple,
    tokens: tl.tensor,
    PLAN: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * PLAN.rows + tl.arange(0, PLAN.rows)[:, None]
    token, head = row // PLAN.heads, row % PLAN.heads
    live = token < tokens
    a, b = tl.load(_cells(lse_a, token, head), live, 0.0), tl.load(_cells(lse_b, token, head), live, 0.0)
    lesser = tl.where(a == b, 1.0, tl.exp(-tl.abs(a - b)))  # against the greater side's weight
    share = 1 / (1 + lesser)
    weight_a, weight_b = tl.where(a < b, lesser * share, share), tl.where(a < b, share, lesser * share)
    for first in range(0, PLAN.dim, PLAN.width):
        column = first + tl.arange(0, PLAN.width)[None, :]
        mask = live & (column < PLAN.dim)
        rows_a = tl.load(_cells(out_a, token, head) + column, mask)
        rows_b = tl.load(_cells(out_b, token, head) + column, mask)
        merged = _weighted(rows_a, weight_a, a) + _weighted(rows_b, weight_b, b)
        tl.store(_cells(out, token, head) + column, merged.to(rows_a.dtype), mask)
    if lse is not None:
        tl.store(_cells(lse, token, head), tl.maximum(a, b) + tl.log(1 + lesser), live)


@planned(tokens="out_a lse_a out_b lse_b out lse")
def _launch(out_a: Spec, lse_a: Spec, out_b: Spec, lse_b: Spec, out: Spec, lse: Spec | None) -> Launches:
    tokens, heads, dim = checked("out_a", out_a, ("tokens", "heads", "head size"), FLOATS).shape
    device, chip = out_a.device, chip_of(out_a.device)
    for name, tensor in ("out_b", out_b), ("out", out):
        checked(name, tensor, out_a.shape, (out_a.dtype,), device)
    a, b, joint = ((tensor.pointer, *tensor.strides[:2]) for tensor in (out_a, out_b, out))
    arguments = (
        *(a, fp32_table("lse_a", lse_a, (tokens, heads), device)),
        *(b, fp32_table("lse_b", lse_b, (tokens, heads), device)),
        *(joint, None if lse is None else fp32_table("lse", lse, (tokens, heads), device)),
    )
    # One load of each side a thread. The interpreter pays by the program, not by the element.
    elements, width = 1 << 16 if chip.interpreted else 2048 // out.dtype.itemsize, min(power_of_two(dim), _WIDEST_STEP)
    plan = _Plan(heads, dim, max(elements // width, 1), width)

    def launches(tokens: int) -> list[Launch]:
        return [Launch(_merge_attention, cdiv(tokens * heads, plan.rows), device, *arguments, tokens, plan)]

    return launches


def merge_attention(
    out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor, out: Tensor, *, lse: Tensor | None = None
) -> None:
    """Set `out` [T, H, D] to the mean of two outputs, each weighted by the exponential of its LSE [T, H].

    A side whose LSE is minus infinity counts for nothing, whatever its output holds. `out` may be `out_a`.
    """
    _launch(out_a, lse_a, out_b, lse_b, out, lse)


register(merge_attention, changes="out lse")
