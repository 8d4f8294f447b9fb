"""A layer's rows on their way into a cache format and out again, by the reference quantisers."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from kvbench.core.codebook import codebook
from kvbench.core.formats import SCHEMES
from kvbench.core.quant import Quantizer, Scaling

_LEAST_SCALE = 1e-30  # for a side that is all zeros


@dataclass
class Span:
    """The least and greatest value that calibration has met in one layer's K or V."""

    low: float = math.inf
    high: float = -math.inf

    def widen(self, rows: Tensor) -> None:
        self.low, self.high = min(self.low, float(rows.min())), max(self.high, float(rows.max()))


def _calibrated(quantizer: Quantizer, span: Span) -> Scaling:
    """The parameters that a kernel is given. They fit the span exactly, as engines' calibrators make them."""
    rule, top = quantizer.scheme.rule, float(quantizer.book.levels[-1])
    largest = max(-span.low, span.high)
    scale, zero, global_scale = 1.0, 0.0, 1.0
    if rule == "static":
        scale = max(largest / top, _LEAST_SCALE)
    elif rule == "affine":
        scale = max((span.high - span.low) / top, _LEAST_SCALE)
        zero = span.low + 128 * scale
    elif rule == "group":
        top_scale = float(codebook("e4m3", quantizer.device).levels[-1])
        global_scale = max(largest / (top * top_scale), _LEAST_SCALE)
    in_fp32 = torch.tensor([scale, zero, global_scale], dtype=torch.float32, device=quantizer.device)
    return Scaling(*in_fp32.double().view(3, 1, 1, 1))


def round_trip(rows: Tensor, name: str, span: Span) -> Tensor:
    """What attention reads back, after `rows`, [tokens, heads, size], are stored in the format of that name."""
    quantizer = Quantizer(SCHEMES[name], rows.dtype, "nearest", rows.device)
    exact = rows.double()
    scaling = quantizer.scaling_for(exact, _calibrated(quantizer, span))
    return quantizer.load(quantizer.store(exact, scaling), scaling).to(rows.dtype)
