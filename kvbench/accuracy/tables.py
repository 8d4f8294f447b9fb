"""The figures as a table to read, and as a CSV file that also has each layer."""

import csv
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from io import StringIO

from kvbench.accuracy.measuring import Figures, LayerError, Layers, bytes_a_token, perplexity
from kvbench.report.listing import Listing, figure
from kvbench.report.rows import as_cell

_COLUMNS = (
    *("model", "format", "layer", "status", "reason", "bytes_per_token", "k_snr_db", "v_snr_db"),
    *("attention_error_pct", "worst_layer", "perplexity", "perplexity_change_pct", "perplexity_noise_pct", "kl_nats"),
)
_NOTE = (
    "bytes: a token's, in all layers, with stored scales. K dB, V dB: signal to noise. attention %: the error of a "
    "layer's attention output, when that layer alone is quantised. perplexity %: its change when all are, ± two "
    "standard errors. KL: how far the predictions move, in millinats a token; it is the steadier of the two."
)


@dataclass(frozen=True)
class Findings:
    model: str
    layers: Layers
    losses: list[float]  # the unquantised model's
    figures: Mapping[str, Figures]
    refusals: Mapping[str, str]

    def bytes_a_token(self, name: str | None) -> int:
        return sum(bytes_a_token(sides, name) for sides in self.layers.values())


def _decibels(energy: float) -> float:
    return -10 * math.log10(energy) if energy else math.inf


def _per_cent(energy: float) -> float:
    return 100 * math.sqrt(energy)


def _cells(found: Findings, name: str) -> list[str]:
    figures = found.figures[name]
    error, worst = figures.error, figures.worst_layer
    change = 100 * (figures.perplexity_factor - 1)
    places = 2 if abs(change) < 10 else 0
    return [
        name,
        f"{found.bytes_a_token(name):,}",
        *(figure(_decibels(energy), 1) for energy in (error.k, error.v)),
        figure(_per_cent(error.attention), 2),
        f"{figure(_per_cent(figures.layers[worst].attention), 2)} in {worst}",
        f"{change:+,.{places}f} ± {100 * figures.perplexity_noise:,.{places}f}",
        figure(1000 * figures.divergence, 2),
    ]


def listing(found: Findings) -> Listing:
    columns = ["bytes", "K dB", "V dB", "attention %", "worst layer", "perplexity %", "KL"]
    note = _NOTE
    if any(len(sides) == 1 for sides in found.layers.values()):
        note += " This model caches one latent row for both K and V, which stands under K."
    return Listing(found.model, ["format"], columns, [_cells(found, name) for name in found.figures], note)


def _error_columns(error: LayerError) -> dict[str, object]:
    v_snr = "" if math.isnan(error.v) else _decibels(error.v)
    return {"k_snr_db": _decibels(error.k), "v_snr_db": v_snr, "attention_error_pct": _per_cent(error.attention)}


def _rows(found: Findings) -> Iterator[dict[str, object]]:
    whole, unquantised = {"layer": "all", "status": "measured"}, perplexity(found.losses)
    yield {**whole, "format": "none", "bytes_per_token": found.bytes_a_token(None), "perplexity": unquantised}
    for name, figures in found.figures.items():
        yield {
            **whole,
            **_error_columns(figures.error),
            "format": name,
            "bytes_per_token": found.bytes_a_token(name),
            "worst_layer": figures.worst_layer,
            "perplexity": unquantised * figures.perplexity_factor,
            "perplexity_change_pct": 100 * (figures.perplexity_factor - 1),
            "perplexity_noise_pct": 100 * figures.perplexity_noise,
            "kl_nats": figures.divergence,
        }
    for name, reason in found.refusals.items():
        yield {**whole, "format": name, "status": "unsupported", "reason": reason}
    for name, figures in found.figures.items():
        for layer, error in figures.layers.items():
            size = bytes_a_token(found.layers[layer], name)
            yield {**whole, **_error_columns(error), "format": name, "layer": layer, "bytes_per_token": size}


def as_csv(found: Findings, setting: Mapping[str, object]) -> str:
    """`setting` is repeated in every row, so that the files of several runs can be joined."""
    out = StringIO()
    writer = csv.DictWriter(out, [*_COLUMNS, *setting], lineterminator="\n")
    writer.writeheader()
    for row in _rows(found):
        writer.writerow({name: as_cell(value) for name, value in {"model": found.model, **row, **setting}.items()})
    return out.getvalue()
