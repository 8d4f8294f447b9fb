"""The figures of each format: its size, its error in each layer, and what it does to the model's predictions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from kvbench.accuracy.decoder import Attended, Decoder, unchanged
from kvbench.accuracy.formats import Span, round_trip
from kvbench.core.formats import SCHEMES

Pieces = Sequence[Sequence[int]]
_BLOCK = 16  # neighbouring tokens' errors are alike, so the noise is taken from blocks of them
_ROWS_AT_ONCE = 64  # bounds the temporaries, each of which is as wide as the vocabulary


class Side(NamedTuple):
    """One layer's K or V."""

    heads: int
    size: int
    span: Span


Layers = dict[int, list[Side]]


class LayerError(NamedTuple):
    """Each is the error's energy over the exact values'. `v` is NaN where the layer caches one row for K and V."""

    k: float
    v: float
    attention: float


@dataclass
class Figures:
    layers: dict[int, LayerError] = field(default_factory=dict)
    losses: list[float] = field(default_factory=list)  # for each token, in nats, above the unquantised model's
    divergences: list[float] = field(default_factory=list)

    @property
    def error(self) -> LayerError:
        """Every layer counts alike, however large its values are."""
        return LayerError(*(sum(column) / len(column) for column in zip(*self.layers.values(), strict=True)))

    @property
    def worst_layer(self) -> int:
        return max(self.layers, key=lambda layer: self.layers[layer].attention)

    @property
    def divergence(self) -> float:
        return sum(self.divergences) / len(self.divergences)

    @property
    def perplexity_factor(self) -> float:
        return perplexity(self.losses)

    @property
    def perplexity_noise(self) -> float:
        """Two standard errors of that factor."""
        losses = torch.tensor(self.losses, dtype=torch.float64)
        sums = torch.stack([block.sum() for block in (losses - losses.mean()).split(_BLOCK)])
        return 2 * self.perplexity_factor * float(sums.std()) * math.sqrt(len(sums)) / len(losses)


def perplexity(losses: Sequence[float]) -> float:
    return float(torch.tensor(losses, dtype=torch.float64).mean().exp())


def calibrate(decoder: Decoder, pieces: Pieces) -> Layers:
    layers: Layers = {}

    def note(layer: int, sides: list[Tensor]) -> list[Tensor]:
        if layer not in layers:
            # Some models repeat a KV head for each of its query heads before they cache it. Engines do not.
            heads = torch.cat(sides, -1).float().unique(dim=1).shape[1]
            layers[layer] = [Side(heads, rows.shape[2], Span()) for rows in sides]
        for side, rows in zip(layers[layer], sides, strict=True):
            side.span.widen(rows)
        return sides

    for piece in pieces:
        decoder.logits(piece, note)
    return layers


def bytes_a_token(sides: Sequence[Side], name: str | None) -> int:
    """In the format of that name, or else in 16 bits."""
    return sum(side.heads * (SCHEMES[name].row_bytes(side.size) if name else 2 * side.size) for side in sides)


def refusal(layers: Layers, name: str) -> str:
    """Why the format cannot hold these rows, or ""."""
    unit = SCHEMES[name].unit
    misfits = [side.size for sides in layers.values() for side in sides if side.size % unit]
    return f"head size {misfits[0]} is not a multiple of {unit}" if misfits else ""


def _stored(layers: Layers, name: str, layer: int, sides: list[Tensor]) -> list[Tensor]:
    return [round_trip(rows, name, side.span) for rows, side in zip(sides, layers[layer], strict=True)]


def _relative_energy(exact: Tensor, changed: Tensor) -> float:
    noise = (changed.double() - exact.double()).square().sum()
    return float(noise / exact.double().square().sum()) if noise else 0.0


def _log_chances(logits: Tensor) -> list[Tensor]:
    """Of each next token. The last position has none to predict."""
    return [rows.float().log_softmax(-1) for rows in logits[:-1].split(_ROWS_AT_ONCE)]


def _losses(log_chances: list[Tensor], piece: Sequence[int]) -> Tensor:
    wanted = torch.tensor(piece[1:], device=log_chances[0].device).split(_ROWS_AT_ONCE)
    return -torch.cat([rows.gather(1, ids[:, None])[:, 0] for rows, ids in zip(log_chances, wanted, strict=True)])


def _divergences(exact: list[Tensor], changed: list[Tensor]) -> Tensor:
    """Kullback and Leibler's, as a sum of terms that are never negative, so that fp32 keeps a tiny one."""
    parts = []
    for ours, theirs in zip(exact, changed, strict=True):
        shift = (theirs - ours).clamp_max(80)  # or its exponential would overflow
        parts.append((ours.exp() * (shift.expm1() - shift)).sum(-1))
    return torch.cat(parts)


def measure(
    decoder: Decoder, pieces: Pieces, layers: Layers, names: Sequence[str], advance: Callable[[], None]
) -> tuple[list[float], dict[str, Figures]]:
    """The unquantised model's loss on each token, and each format's figures. `advance` follows each piece's format."""
    changes = {name: partial(_stored, layers, name) for name in names}
    figures, losses = {name: Figures() for name in names}, []

    def see(name: str, exact: Attended, changed: Attended) -> None:
        k, v, *_ = (*map(_relative_energy, exact.sides, changed.sides), math.nan)
        figures[name].layers[exact.layer] = LayerError(k, v, _relative_energy(exact.output, changed.output))

    for number, piece in enumerate(pieces):
        # A layer's errors rest on every element of a piece, and need no second one. Perplexity has one sample a token.
        exact = _log_chances(decoder.logits(piece, unchanged) if number else decoder.each_layer(piece, changes, see))
        exact_losses = _losses(exact, piece)
        losses += exact_losses.tolist()
        for name, change in changes.items():
            changed = _log_chances(decoder.logits(piece, change))
            figures[name].losses += (_losses(changed, piece) - exact_losses).tolist()
            figures[name].divergences += _divergences(exact, changed).tolist()
            advance()
    return losses, figures
