"""A merge_attention to start from."""

import math

import torch
from torch import Tensor


def merge_attention(out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor, out: Tensor) -> None:
    """Join attention over two disjoint sets of keys: each side weighs `exp(lse)`.

    out_a, out_b, out  [T, Hq, D], fp32, fp16 or bf16, dense along the last axis; `out` may be `out_a`
    lse_a, lse_b       [T, Hq], fp32, natural logarithms, with any strides

    A side whose LSE is minus infinity counts for nothing, though its output may hold NaN. Two such sides give 0.
    """
    lses, outs = torch.stack([lse_a, lse_b])[..., None], torch.stack([out_a, out_b])
    out.copy_((lses.softmax(0) * outs).where(lses > -math.inf, 0).sum(0))
