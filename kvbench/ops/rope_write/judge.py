"""Judges the rows that rope_write works out: Q, and the cached K."""

from collections.abc import Iterator

import torch
from torch import Tensor

from kvbench.core.call import Call
from kvbench.core.faults import Fault
from kvbench.core.formats import GROUP
from kvbench.core.quant import Quantizer, Scaling
from kvbench.core.strays import first_true
from kvbench.ops._kv.judge import fault_in_rows
from kvbench.ops._kv.side import Side

_FP32_EPS = 2.0**-23
_ELEMENTS_AT_A_TIME = 1 << 20


def rotated(call: Call, name: str, token: Tensor) -> tuple[Tensor, Tensor]:
    """Those rows of `q` or `key`, normed and rotated in float64, and how far off each element may be."""
    given, info = call.before, torch.finfo(call.before["q"].dtype)
    x, weight, half_step = given[name][token].double(), given[f"{name[0]}_norm"], info.eps / 2 + _FP32_EPS
    narrow = 2 * half_step if "input_dtype_arithmetic" in call.departures else 0.0
    error, least = torch.zeros_like(x), info.tiny * info.eps + 2.0**-126
    if weight is not None:
        x = x * (x.square().mean(2, keepdim=True) + given["eps"]).rsqrt() * weight.double()
        error = x.abs() * (half_step + narrow + _FP32_EPS * (8 + x.shape[2] ** 0.5)) + least

    cos, sin = given["cos_sin"][given["positions"][token].long(), None].double().chunk(2, 2)
    start, middle, end = (given["rope_start"] + halves * cos.shape[2] for halves in range(3))
    first, second = slice(start, middle), slice(middle, end)
    if given["interleaved"]:
        first, second = slice(start, end, 2), slice(start + 1, end, 2)
    result, bound, carried = x.clone(), error.clone(), error + x.abs() * (narrow + 2 * _FP32_EPS)
    for own, other, sign in (first, second, -1), (second, first, 1):
        result[..., own] = x[..., own] * cos + sign * x[..., other] * sin
        before_rounding = carried[..., own] * cos.abs() + carried[..., other] * sin.abs()
        bound[..., own] = before_rounding + (result[..., own].abs() + before_rounding) * half_step + least
    return result, bound


def judge_queries(call: Call, token: Tensor) -> Iterator[Fault]:
    """Only the first faulty part of a large batch is reported."""
    for some in token.split(max(_ELEMENTS_AT_A_TIME // max(call.before["q"][:1].numel(), 1), 1)):
        if faults := call.compare("q", *rotated(call, "q", some), index=(some,)):
            yield from faults
            return


def _wrong_parameters(quantizer: Quantizer, low: Tensor, high: Tensor, stored: Scaling) -> dict[str, Tensor]:
    """Each is judged on the row, of all that lie within the bound, that suits it best."""
    rule, top = quantizer.scheme.rule, quantizer.book.levels[-1]
    if rule == "minmax":
        least = stored.zero.nan_to_num().clamp(low, high).amin(2)
        largest = (stored.zero + stored.scale * top).nan_to_num().clamp(low, high).amax(2)
        ends = torch.stack([least, largest.maximum(least)], 2)
        return {"scale": quantizer.wrong_scales(ends, stored), "zero": quantizer.wrong_zeros(ends, stored)}
    if rule not in ("absmax", "group"):
        return {}
    step = (stored.scale * stored.global_scale).repeat_interleave(GROUP, 2) if rule == "group" else stored.scale
    sizes = (step * top).nan_to_num().clamp(low.maximum(-high).clamp_min(0), high.maximum(-low))
    return {"scale": quantizer.wrong_scales(sizes, stored)}


def judge_keys(call: Call, side: Side) -> Iterator[Fault]:
    """A code is right if it is right for some real within the bound."""
    wanted, bound = rotated(call, "key", side.move.origin[0])
    if (quantizer := side.quantizer) is None:
        yield from call.compare("k_cache", wanted, bound, index=side.move.goal)
        return
    codes, stored = side.storage.read(call.take, side.given)
    low, high = wanted - bound, wanted + bound
    for kind, wrong in _wrong_parameters(quantizer, low, high, stored).items():
        if wrong.any():
            at, exact = first_true(wrong), quantizer.scaling_for(wanted, side.given)
            values = float(getattr(stored, kind)[at]), float(getattr(exact, kind)[at])
            yield fault_in_rows(call, side, f"k_{kind}", wrong, values, "", ())
            return
    held = quantizer.load(codes, stored)
    if (wrong := quantizer.wrong_codes(held.nan_to_num().clamp(low, high), codes, stored)).any():
        at = first_true(wrong)
        values = float(held[at]), float(wanted[at])
        yield fault_in_rows(call, side, "k_cache", wrong, values, "as the code decodes,", ())
