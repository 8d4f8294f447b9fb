"""One side of a quantised cache: its codes, scales and zeros, as the reference sees them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from kvbench.core.call import Index
from kvbench.core.formats import SCHEMES, Scheme
from kvbench.core.memory import bits_of
from kvbench.core.quant import Scaling
from kvbench.ops._kv.axes import KVAxes

# The parameters that are inputs whichever way the rows go, by rule.
_GIVEN = {"static": ("scale",), "affine": ("scale", "zero"), "group": ("global_scale",)}


def draw_given(tensors: Mapping[str, Tensor], case: KVAxes, side: str, round: int) -> None:
    """Each round has its own scales, since a kernel must not remember them. Doubling keeps exact ties exact."""
    rule, factor = SCHEMES[case.quant].rule, 1 + round % 2
    for kind in _GIVEN.get(rule, ()):
        target = tensors[f"{side}_{kind}"]
        value = getattr(case, f"{side}_{kind.removeprefix('global_')}") * factor
        target.copy_(value * (1 + torch.arange(len(target)) % 29 * 0.125))


def given_scaling(arguments: Mapping[str, Any], side: str, tokens: int, heads: int, device: torch.device) -> Scaling:
    """Those parameters, for `tokens` rows."""
    rule = SCHEMES[arguments["quant"]].rule if arguments["quant"] != "none" else "none"
    given = {"scale": torch.ones(1), "zero": torch.zeros(1), "global_scale": torch.ones(1)}
    given |= {kind: arguments[f"{side}_{kind}"] for kind in _GIVEN.get(rule, ())}
    return Scaling(**{kind: x.to(device).double()[:, None].expand(tokens, heads, 1) for kind, x in given.items()})


@dataclass(frozen=True)
class Storage:
    scheme: Scheme
    side: str
    cache: str
    index: Index
    departures: frozenset[str]

    @property
    def _in_halves(self) -> bool:
        return "int4_halves" in self.departures and self.scheme.code == "uint4"

    @property
    def _zero_in_codes(self) -> bool:
        return "zero_in_code_units" in self.departures and self.scheme.rule == "minmax"

    def write(self, tensors: Mapping[str, Tensor], codes: Tensor, scaling: Scaling) -> None:
        """Write rows, with NaN for the parameters of all other rows."""
        for kind in self.scheme.stored:
            tensors[f"{self.side}_{kind}"].fill_(torch.nan)
        self.write_rows(tensors, codes, scaling)

    def write_rows(self, tensors: Mapping[str, Tensor], codes: Tensor, scaling: Scaling) -> None:
        if self.scheme.per_byte == 2:
            low, high = codes.chunk(2, -1) if self._in_halves else (codes[..., 0::2], codes[..., 1::2])
            codes = low | high << 4
        bits_of(tensors[self.cache])[self.index] = codes
        kept = {"scale": scaling.scale, "zero": scaling.zero}
        if self._zero_in_codes:
            # A constant row needs a scale large enough for its zero to be finite.
            kept["scale"] = torch.maximum(scaling.scale, scaling.zero.abs() * 2.0**-100).clamp_min(2.0**-20)
            kept["zero"] = -scaling.zero / kept["scale"]
        for kind in self.scheme.stored:
            target = tensors[f"{self.side}_{kind}"]
            values = kept[kind].float().to(target.dtype)
            bits_of(target)[self.index] = bits_of(values if self.scheme.rule == "group" else values[..., 0])

    def read(self, part_of: Callable[[str, Index], Tensor], given: Scaling) -> tuple[Tensor, Scaling]:
        """The codes [N, H, D] and their scaling. `part_of` indexes an argument."""
        codes = bits_of(part_of(self.cache, self.index)).flatten(2)
        if self.scheme.per_byte == 2:
            nibbles = codes & 15, codes >> 4
            codes = torch.cat(nibbles, -1) if self._in_halves else torch.stack(nibbles, -1).flatten(2)
        stored = {kind: part_of(f"{self.side}_{kind}", self.index).float().double() for kind in self.scheme.stored}
        scaling = replace(given, **{kind: x if x.ndim == 3 else x[..., None] for kind, x in stored.items()})
        return codes, replace(scaling, zero=-scaling.zero * scaling.scale) if self._zero_in_codes else scaling
