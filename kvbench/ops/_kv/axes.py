"""The axes that the KV ops have in common."""

from collections.abc import Iterator
from typing import Literal

from kvbench.core.axes import Axes, axis, demand
from kvbench.core.formats import SCHEMES

_Static = Literal["int8", "fp8_e4m3", "fp8_e5m2", "fp8_e4m3fnuz"]
_Quant = Literal["none", _Static, "uint8_affine", "int8_token", "fp8_token", "uint8_token", "int4_token", "nvfp4"]
_Strides = Literal["dense", "fused", "k_fused", "v_fused", "transposed", "padded"]
_Values = Literal[
    "normal", "positive", "negative", "constant", "wide", "nonfinite", "edges", "bits", "unit", "extremes"
]
Layout = Literal["nhd", "hnd", "interleaved", "cross_layer", "padded", "mixed", "contiguous", "halves", "odd_pitch"]
LAYOUT = "how the cache lies in memory"
FAR = "which tensors reach past 2^32 elements"
BLOCK_SIZES = (1, 7, 16, 32, 64, 256, 257)


class KVAxes(Axes):
    heads: int = axis(8, "KV heads", probes=[1, 2, 5, 40, 129], least=1)
    head_dim: int = axis(128, "head size", probes=[1, 8, 46, 64, 80, 96, 256, 257, 576], least=1)
    v_head_dim: int | None = axis(None, "V's head size, where it is not K's", probes=[1, 33, 48, 256, 257], least=1)
    k_only: bool = axis(False, "no V, as in MLA")
    dtype: Literal["fp32", "fp16", "bf16", "uint8"] = axis("bf16", "of the unquantised values")
    quant: _Quant = axis("none", "the cache's format", kind="format")
    k_scale: float = axis(0.02, "K's static or global scale", probes=[1.0], least=1e-30)
    v_scale: float = axis(0.033, "V's static or global scale", probes=[1.0], least=1e-30)
    k_zero: float = axis(0.25, "K's zero in uint8_affine")
    v_zero: float = axis(-0.4, "V's zero in uint8_affine")
    head_scales: bool = axis(False, "a static scale for each head")
    values: _Values = axis("normal", "the pattern of the data", kind="hazard")
    rounding: Literal["nearest", "even", "exact", "input_dtype"] = axis(
        "nearest", "how codes are judged", probes=[], kind="judging"
    )
    odd_strides: bool = axis(False, "an odd stride on every axis of length 1", kind="hazard")

    @property
    def stores_scales(self) -> bool:
        return self.quant != "none" and bool(SCHEMES[self.quant].stored)

    def validate(self) -> None:
        unit = {"int4_token": 2, "nvfp4": 16}.get(self.quant, 1)
        for name, dim in ("head_dim", self.head_dim), ("v_head_dim", self.v_head_dim or self.head_dim):
            demand(dim % unit == 0, f"{name} {dim} must be a multiple of {unit} for {self.quant}")
        demand(self.dtype != "uint8" or self.quant == "none", "dtype uint8 is for raw copies, with quant none")
        demand(not (self.k_only and self.v_head_dim), "k_only leaves no V for v_head_dim")

    def idle_axes(self) -> Iterator[str]:
        rule = SCHEMES[self.quant].rule if self.quant != "none" else "none"
        if rule not in ("static", "affine", "group"):
            yield "k_scale"
        if rule not in ("static", "affine", "group") or self.k_only:
            yield "v_scale"
        if rule != "affine":
            yield from ("k_zero", "v_zero")
        if rule != "static" or self.heads == 1:
            yield "head_scales"
        if self.dtype == "uint8":
            yield "values"

    def idle_layout(self, layout: str, block_size: int) -> bool:
        """Whether the layout is the plain one under another name."""
        return (layout == "hnd" and 1 in (self.heads, block_size)) or (layout == "mixed" and self.k_only)


class RowsAndCache(KVAxes):
    block_size: int = axis(16, "tokens a block; the contiguous layout ignores it", probes=BLOCK_SIZES, least=1)
    strides: _Strides = axis("dense", "how the unquantised K and V lie in memory", kind="hazard")
    spare_rows: int = axis(0, "dead rows after the last token", probes=[3], kind="hazard")
    far: Literal["none", "cache", "rows"] = axis("none", FAR, kind="hazard")

    def idle_placement(self, layout: str, rows: int) -> Iterator[str]:
        if layout == "contiguous":
            yield "block_size"
        elif self.idle_layout(layout, self.block_size):
            yield "layout"
        one_head_or_side = {"transposed": self.heads == 1, "v_fused": self.k_only}
        if rows < 2 or one_head_or_side.get(self.strides):
            yield "strides"
        if 1 not in (self.heads, self.block_size, rows):
            yield "odd_strides"


class Sequences(KVAxes):
    seqs: int = axis(3, "sequences", probes=[0, 1, 8, 33, 257, 65_537], kind="batch")
    seq_len: int = axis(37, "the longest sequence", probes=[0, 1, 16, 65, 300], kind="batch")
    lengths: Literal["equal", "ragged", "holes"] = axis(
        "ragged", "holes are empty sequences: first, in the middle and last", kind="hazard"
    )

    def is_empty(self) -> bool:
        return self.lengths == "holes" and self.seqs <= 3

    def idle_axes(self) -> Iterator[str]:
        yield from super().idle_axes()
        if self.lengths != "holes" and 1 in (self.seqs, self.seq_len):
            yield "lengths"


def check_far(case: KVAxes, far: str, outer: int, *, dense: bool) -> None:
    if far != "none":
        demand(outer >= 4, "far needs at least 4 tokens or sequences, to keep each stride below 2^31")
        demand(dense, "far needs the nhd or hnd layout and dense strides")
        demand(case.far_tensor == "none", "far and far_tensor together would take too much memory")
