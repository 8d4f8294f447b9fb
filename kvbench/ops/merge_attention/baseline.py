"""merge_attention in plain PyTorch."""

import math

import torch
from torch import Tensor


def merge_attention(
    out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor, out: Tensor, *, lse: Tensor | None
) -> None:
    parts = [
        (rows * (own - other).sigmoid()[..., None]).where(own[..., None] > -math.inf, 0)
        for rows, own, other in ((out_a, lse_a, lse_b), (out_b, lse_b, lse_a))
    ]
    out.copy_(parts[0] + parts[1])
    if lse is not None:
        lse.copy_(torch.logaddexp(lse_a, lse_b))
