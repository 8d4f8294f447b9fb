"""A moe_dispatch to start from."""

from torch import Tensor


def moe_dispatch(x: Tensor, pick_to_row: Tensor, rows: Tensor) -> None:
    """Copy token t to `rows[pick_to_row[t, k]]`, bit for bit, for each of its picks k.

    x            [T, hidden], fp32, fp16 or bf16
    pick_to_row  [T, K], int32 and contiguous; -1 for a pick whose expert is elsewhere, and otherwise distinct
    rows         [R, hidden], output; rows that no pick has are free

    `x` and `rows` have their own strides, and only the last axis is always dense.
    """
    token, pick = (pick_to_row >= 0).nonzero().unbind(1)
    rows[pick_to_row[token, pick]] = x[token]
