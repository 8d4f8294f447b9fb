"""The axes of the gate and of the tiles."""

from collections.abc import Iterator
from typing import Literal

from kvbench.core.axes import Axes, Float, axis, demand

_Method = Literal["topk_softmax", "softmax_topk", "sigmoid_topk", "topk_sigmoid"]
_Values = Literal["normal", "ties", "close", "negative", "underflow", "large", "nonfinite", "extremes"]


class RoutingAxes(Axes):
    tokens: int = axis(17, "tokens", probes=[0, 1, 4, 64, 257, 2049, 8192, 65_537], kind="batch")
    experts: int = axis(128, "experts", probes=[1, 8, 33, 60, 160, 256, 384, 1023, 1024], least=1, most=1024)
    top_k: int = axis(8, "picks a token", probes=[1, 2, 3, 6, 10, 22, 31, 32], least=1, most=32)
    routing: Literal["uniform", "skewed", "all_to_one"] = axis(
        "uniform", "how popular the experts are; all_to_one gives every token the same picks", kind="hazard"
    )

    def validate(self) -> None:
        demand(self.top_k <= self.experts, f"top_k {self.top_k} is more than the {self.experts} experts on offer")

    def idle_axes(self) -> Iterator[str]:
        if self.tokens < 2 or self.top_k == self.experts:
            yield "routing"


class GateAxes(RoutingAxes):
    method: _Method = axis("topk_softmax", "how experts are ranked and weighted", kind="variant")
    dtype: Float = axis("bf16", "of the logits")
    weight_dtype: Float = axis("fp32", "of the weights")
    normalize: bool = axis(False, "divide the weights by their sum")
    scale: float = axis(1.0, "multiplies the weights", probes=[2.5], least=1e-30)
    bias: Literal["none", "small", "positive", "negative"] = axis(
        "none", "added to sigmoid_topk's or softmax_topk's scores; positive and negative are large", kind="hazard"
    )
    bias_dtype: Float = axis("fp32", "of the bias")
    groups: int = axis(1, "sigmoid_topk's or softmax_topk's groups of experts", probes=[2, 3, 8], least=1)
    top_groups: int = axis(1, "groups that a token may pick from", probes=[2, 4, 7], least=1)
    values: _Values = axis("normal", "the pattern of the logits", kind="hazard")
    ties: Literal["any", "lowest"] = axis("any", "which of two equal experts may be picked", probes=[], kind="judging")
    strides: Literal["dense", "padded", "far"] = axis(
        "dense", "of the logits and weights; far logits reach past 2^32 elements", kind="hazard"
    )
    masked: bool = axis(False, "some logits are minus infinity, and at least top_k are not", kind="hazard")

    def validate(self) -> None:
        super().validate()
        plain = self.bias == "none" and self.groups == 1
        demand(plain or self.method in ("sigmoid_topk", "softmax_topk"), f"{self.method} takes no bias and no groups")
        demand(self.experts % self.groups == 0, f"{self.groups} groups do not divide {self.experts} experts")
        demand(self.groups == 1 or self.experts >= 2 * self.groups, "a group needs at least two experts")
        demand(self.top_groups <= self.groups, f"top_groups {self.top_groups} is more than the {self.groups} groups")
        on_offer = self.experts // self.groups * self.top_groups
        demand(self.top_k <= on_offer, f"top_k {self.top_k} is more than the {on_offer} experts on offer")
        if self.strides == "far":
            demand(self.tokens >= 4, "far needs at least 4 tokens")
            demand(self.far_tensor == "none", "far and far_tensor together would take too much memory")

    def idle_axes(self) -> Iterator[str]:
        yield from super().idle_axes()
        if self.bias == "none":
            yield "bias_dtype"
        if self.groups == 1:
            yield "top_groups"
        elif self.groups == self.top_groups:
            yield from ("groups", "top_groups")
        if self.top_k == self.experts:
            yield from ("masked", "bias")
        if self.tokens < 2:
            yield "strides"
        # Their rows take turns, and a single one would not show the pattern.
        if self.tokens < 4 and self.values in ("nonfinite", "underflow", "ties"):
            yield "values"


class TileAxes(RoutingAxes):
    tile: int = axis(64, "rows a tile", probes=[1, 8, 128, 192, 257], least=1)
    local_start: int = axis(0, "this rank's first expert", probes=[1, 3, 32, 129])
    local_count: int | None = axis(None, "this rank's experts; by default all", probes=[1, 2, 30, 129], least=1)
    local_stride_log2: int = axis(0, "this rank's experts are 2^this apart", probes=[1, 2, 3], most=10)

    def validate(self) -> None:
        super().validate()
        last = self.local_start + ((self.local_count or 1) - 1 << self.local_stride_log2)
        demand(last < self.experts, f"local expert {last} is not among the {self.experts} experts")
        demand((self.tokens * self.top_k + (self.experts + 1) * self.tile) < 2**31, "int32 cannot number the rows")
