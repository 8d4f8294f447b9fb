"""moe_combine in float64."""

import torch
from torch import Tensor

from kvbench.core.call import Call

_FP32_EPS = 2.0**-23


def expected(call: Call) -> tuple[Tensor, Tensor]:
    """The output, and its bound: one step of its dtype, and the rounding of an fp32 sum in any order."""
    given, info = call.before, torch.finfo(call.before["out"].dtype)
    total = torch.zeros_like(given["out"], dtype=torch.float64) if given["shared"] is None else given["shared"].double()
    sizes = total.abs()
    for rows, weights in zip(given["pick_to_row"].long().T, given["weights"].double().T, strict=True):
        term = given["rows"][rows[rows >= 0]].double() * weights[rows >= 0, None] * given["scale"]
        total[rows >= 0] += term
        sizes[rows >= 0] += term.abs()
    summing = _FP32_EPS * (given["pick_to_row"].shape[1] + 4) / 2
    return total, total.abs().clamp_min(info.tiny) * info.eps + sizes * summing + 2.0**-126
