"""Judges merge_attention against float64."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from kvbench.core.call import Call, beyond
from kvbench.core.faults import Fault
from kvbench.core.strays import first_true

_FP32_EPS = 2.0**-23


def _expected(call: Call) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The output, its bound, the LSE and its bound."""
    given, info = call.before, torch.finfo(call.before["out"].dtype)
    lse = given["lse_a"].double().logaddexp(given["lse_b"].double())
    out, bound = torch.zeros((2, *given["out"].shape), dtype=torch.float64, device=lse.device)
    for side in "ab":
        own = given[f"lse_{side}"].double()
        # An exponential's argument may be rounded as an LSE is, as when it is first turned to base 2.
        share = info.eps + _FP32_EPS * (8 + 2 * own.abs() + 2 * lse.abs())
        rows, counts = given[f"out_{side}"].double(), (own > -math.inf)[..., None]
        part = rows * (own - lse).exp()[..., None]
        out += part.where(counts, 0)
        bound += (part.abs() * share[..., None] + rows.abs() * 2.0**-126).where(counts, 0)
    return out, bound + info.tiny * info.eps + 2.0**-126, lse, _FP32_EPS * (8 + 4 * lse.abs().nan_to_num(posinf=0.0))


def judge_merge(call: Call) -> Iterator[Fault]:
    out, out_bound, lse, lse_bound = call.once(_expected)
    yield from call.compare("out", out, out_bound)
    if call.before["lse"] is not None:
        got = call.take("lse")
        if (wrong := beyond(got, lse, lse_bound) & (got != lse)).any():
            yield call.fault("lse", wrong, lse, bound=float(lse_bound[first_true(wrong)]))
