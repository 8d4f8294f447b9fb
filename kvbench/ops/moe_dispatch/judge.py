"""Judges the rows that picks have. All others are free."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from kvbench.core.call import Call
from kvbench.core.faults import Fault
from kvbench.core.formats import SCHEMES
from kvbench.core.memory import bits_of
from kvbench.core.quant import Quantizer, Scaling
from kvbench.core.strays import first_true


def quantizer_for(x: Tensor) -> Quantizer:
    """A group is quantised as a head's row is in the cache format fp8_token."""
    return Quantizer(SCHEMES["fp8_token"], x.dtype, "nearest", x.device)


def scaling_of(scales: Tensor) -> Scaling:
    scale = scales.double()[..., None]
    return Scaling(scale, torch.zeros_like(scale), torch.ones_like(scale))


def _in_groups(rows: Tensor, group: int) -> Tensor:
    return pad(rows, (0, -rows.shape[1] % group)).unflatten(1, (-(-rows.shape[1] // group), group))


def judge_dispatch(call: Call) -> Iterator[Fault]:
    table, x = call.before["pick_to_row"].long(), call.before["x"]
    token, pick = (table >= 0).nonzero().unbind(1)
    index, sources = (table[token, pick],), bits_of(x)[token].view(x.dtype)
    got = bits_of(call.take("rows"))[index]

    def fault(name: str, wrong: Tensor, wanted: Tensor) -> Fault:
        first = first_true(wrong)[0]
        about = f"for pick {int(pick[first])} of token {int(token[first])}"
        return call.fault(name, wrong, wanted, index=index, about=about)

    if call.before["quant"] == "none":
        if (wrong := got != bits_of(sources)).any():
            yield fault("rows", wrong, sources)
        return
    quantizer, group = quantizer_for(x), min(call.before["group"], x.shape[1])
    groups, stored = _in_groups(sources.double(), group), scaling_of(call.take("row_scales")[index])
    if (wrong := quantizer.wrong_scales(groups, stored)[..., 0]).any():
        yield fault("row_scales", wrong, quantizer.scaling_for(groups, stored).scale[..., 0])
    elif (wrong := quantizer.wrong_codes(groups, _in_groups(got, group), stored).flatten(1)[:, : x.shape[1]]).any():
        yield fault("rows", wrong, quantizer.book.decode(quantizer.store(groups, stored)).flatten(1))
