"""Sum each token's rows, by its routing weights."""

import triton
import triton.language as tl
from torch import Tensor

from ._checks import FLOATS, checked
from ._custom_op import register
from ._launch import Launch
from ._moe.rows import pieces_of_program, plan_rows
from ._plans import Launches, planned
from ._specs import Spec

__all__ = ["moe_combine"]

# A thread has many loads, which are quickest when spread over multiprocessors.
_WARPS = 1


@triton.jit(do_not_specialize=["tokens"])
def _moe_combine(
    rows: tl.tuple,
    weights: tl.tuple,
    out: tl.tuple,
    shared: tl.tuple,
    pick_to_row: tl.tensor,
    scale: tl.tensor,
    tokens: tl.tensor,
    PLAN: tl.constexpr,
) -> None:
    """The first four are each a pointer and the stride of its first axis."""
    token, _, column, present = pieces_of_program(tokens, PLAN)
    total = tl.full((PLAN.tile, PLAN.width), 0.0, tl.float32)
    for pick in tl.static_range(tl.constexpr(PLAN.picks)):  # unrolled, so that all rows are in flight together
        row = tl.load(pick_to_row + token * PLAN.picks + pick, token < tokens, -1).to(tl.int64)
        weight = tl.where(row >= 0, tl.load(weights[0] + token * weights[1] + pick, token < tokens).to(tl.float32), 0.0)
        total += tl.load(rows[0] + row * rows[1] + column, (row >= 0) & present, 0.0).to(tl.float32) * weight
    total *= scale
    if shared is not None:
        total += tl.load(shared[0] + token * shared[1] + column, present, 0.0).to(tl.float32)
    tl.store(out[0] + token * out[1] + column, total.to(out[0].dtype.element_ty), present)


@planned(tokens="out pick_to_row weights shared", _="rows")
def _launch(rows: Spec, pick_to_row: Spec, weights: Spec, out: Spec, shared: Spec | None, *, scale: float) -> Launches:
    tokens, hidden = checked("out", out, ("tokens", "hidden"), FLOATS).shape
    checked("rows", rows, ("rows", hidden), (out.dtype,), out.device)
    plan = plan_rows(out, pick_to_row, _WARPS)
    checked("weights", weights, (tokens, plan.picks), FLOATS, out.device)
    if shared is not None:
        checked("shared", shared, out.shape, (out.dtype,), out.device)
    strided = [None if one is None else (one.pointer, one.strides[0]) for one in (rows, weights, out, shared)]

    def launches(tokens: int, _: int) -> list[Launch]:
        arguments = *strided, pick_to_row.pointer, scale, tokens, plan
        return [Launch(_moe_combine, plan.programs(tokens), out.device, *arguments, num_warps=_WARPS)]

    return launches


def moe_combine(
    rows: Tensor, pick_to_row: Tensor, weights: Tensor, out: Tensor, *, shared: Tensor | None = None, scale: float = 1.0
) -> None:
    """Set `out[t] = scale * sum(weights[t, k] * rows[pick_to_row[t, k]]) + shared[t]`. A pick of -1 is left out."""
    _launch(rows, pick_to_row, weights, out, shared, scale=float(scale))


register(moe_combine, changes="out")
