"""A moe_combine to start from."""

import torch
from torch import Tensor


def moe_combine(rows: Tensor, pick_to_row: Tensor, weights: Tensor, out: Tensor) -> None:
    """Set `out[t]` to the sum over k of `weights[t, k] * rows[pick_to_row[t, k]]`, taken in fp32.

    rows         [R, hidden], fp32, fp16 or bf16; rows that no pick has hold NaN
    pick_to_row  [T, K], int32 and contiguous; a pick of -1 counts for nothing, though its weight may be NaN
    weights      [T, K], fp32 or of the rows' dtype
    out          [T, hidden], output

    The float tensors have their own strides, and only the last axis is always dense.
    """
    token, pick = (pick_to_row >= 0).nonzero().unbind(1)
    terms = rows[pick_to_row[token, pick]].float() * weights[token, pick, None]
    out.copy_(torch.zeros(out.shape, device=out.device).index_add_(0, token, terms))
