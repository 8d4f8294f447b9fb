"""Turns bell-shaped inputs into a case's pattern."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from kvbench.core.random import Random
from kvbench.ops.merge_attention import MergeAxes

# By pattern: what multiplies an LSE, and what is then added to it.
_LSES = {"apart": (80, 0), "large": (2, 5000), "negative": (2, -(2**17))}


def fill(case: MergeAxes, tensors: Mapping[str, Tensor], random: Random) -> None:
    spread, centre = _LSES.get(case.values, (2, 5))
    shape, device = (case.tokens, case.heads), tensors["out"].device
    # 0 empties the first side, 1 the second, and 2 both.
    fate = ((random / "empty").permutation(math.prod(shape)) % 5).view(shape).to(device)
    for number, side in enumerate("ab"):
        out, lse = tensors[f"out_{side}"], tensors[f"lse_{side}"].mul_(spread).add_(centre)
        if case.values == "extremes":  # halved, or a right kernel's sum could overflow before it is divided
            out.copy_((random / side).extremes(out.shape, out.dtype, device) / 2)
        if case.empty != "none":
            empty = (fate == number) | ((fate == 2) & (case.empty == "both"))
            lse.masked_fill_(empty, -math.inf)
            out.masked_fill_(empty[..., None], torch.nan)
