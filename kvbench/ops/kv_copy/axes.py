"""What the cases of kv_copy differ in."""

from collections.abc import Iterator
from typing import Literal

from kvbench.core.axes import Axes, axis, demand

Layout = Literal["nhd", "hnd", "cross_layer", "interleaved", "halves", "padded", "odd_pitch"]
_TARGETS_A_SOURCE = 3


class CopyAxes(Axes):
    moves: int = axis(5, "pairs in the list", probes=[0, 1, 2, 33, 300, 1025, 65_537], kind="batch")
    layers: int = axis(2, "layers", probes=[1, 5, 32, 129], least=1)
    block_size: int = axis(16, "tokens a block", probes=[1, 7, 64, 257], least=1)
    heads: int = axis(2, "KV heads", probes=[1, 5, 8, 40], least=1)
    head_dim: int = axis(64, "elements in a head's row", probes=[1, 8, 45, 128, 257, 584, 1025], least=1)
    v_head_dim: int | None = axis(None, "V's, where it is not K's", probes=[1, 48, 257], least=1)
    k_only: bool = axis(False, "no V, as in MLA")
    dtype: Literal["fp32", "fp16", "bf16", "fp8_e4m3", "uint8"] = axis("bf16", "of the pools")
    index_dtype: Literal["int64", "int32"] = axis("int64", "of the pairs")
    by_slot: bool = axis(False, "the pairs name tokens, and not blocks", kind="variant")
    dst_block_size: int | None = axis(None, "with by_slot, the targets' own block size", probes=[4, 96], least=1)
    ends: Literal["two_pools", "one_pool", "to_host", "from_host"] = axis(
        "two_pools", "where sources and targets lie; the host's memory is pinned", kind="variant"
    )
    counted: Literal["none", "all", "some", "wild", "zero"] = axis(
        "none", "pairs that `count` leaves live, if it is given; with wild the rest are out of range", kind="hazard"
    )
    order: Literal["scattered", "run", "fan_out"] = axis(
        "scattered", "a run is of neighbours, from the middle of a block; fan_out repeats sources", kind="hazard"
    )
    layout: Layout = axis("nhd", "how the pools lie in memory", kind="hazard")
    dst_layout: Layout | None = axis(None, "the targets' own layout", kind="hazard")
    first_block: int = axis(0, "unused blocks at the start of each pool", probes=[65_535], kind="hazard")
    far: Literal["none", "src", "dst"] = axis("none", "the end whose blocks reach past 2^32 elements", kind="hazard")

    @property
    def dims(self) -> tuple[int, ...]:
        return (self.head_dim,) if self.k_only else (self.head_dim, self.v_head_dim or self.head_dim)

    def page(self, end: str) -> int:
        return self.block_size if end == "src" else self.dst_block_size or self.block_size

    def on_host(self, end: str) -> bool:
        return self.ends == ("from_host" if end == "src" else "to_host")

    def blocks(self, end: str) -> int:
        """Two pools differ in length. Each has blocks that no pair names, where a stray write shows."""
        named = self.moves * (2 if self.ends == "one_pool" else 1)
        used = -(-named // self.page(end)) if self.by_slot else named
        return self.first_block + max(used, 2) + (3 if end == "dst" and self.ends != "one_pool" else 2)

    def live_moves(self, round: int) -> int:
        if self.counted in ("some", "wild"):
            return min(-(-self.moves * 3 // 8) + round % 2, self.moves)
        return 0 if self.counted == "zero" else self.moves

    def sources(self, targets: int) -> int:
        return -(-targets // _TARGETS_A_SOURCE) if self.order == "fan_out" else targets

    def validate(self) -> None:
        moved = {self.strided_tensor, self.misaligned_tensor, self.far_tensor} - {"none", "pairs", "count"}
        demand(not (self.k_only and self.v_head_dim), "k_only leaves no V for v_head_dim")
        demand(self.by_slot or not self.dst_block_size, "dst_block_size needs by_slot")
        if self.ends == "one_pool":
            demand(not (moved or self.dst_layout or self.dst_block_size), "in one pool, both ends lie in the same way")
            demand(self.far != "dst", "in one pool, far=src is both ends")
        if self.far != "none":
            own = self.layout if self.far == "src" else self.dst_layout or self.layout
            demand(own in ("nhd", "hnd"), "a far pool needs the nhd or hnd layout")
            demand(not (moved or self.first_block), "a far pool has few blocks, and is no other hazard's tensor")
            demand((self.far, self.ends) not in (("src", "from_host"), ("dst", "to_host")), "the host has no far pool")
        demand(not (self.replays and self.ends.endswith("host")), "plain torch cannot swap under a graph")

    def is_empty(self) -> bool:
        return self.counted == "zero"

    def idle_axes(self) -> Iterator[str]:
        if self.moves < 2:
            yield "order"
        if self.moves < 2 and self.counted != "zero":
            yield "counted"
        if self.dst_layout == self.layout:
            yield "dst_layout"
        for name in "layout", "dst_layout":
            plain = {"hnd": 1 in (self.heads, self.block_size), "cross_layer": self.layers == 1}
            if (plain | dict.fromkeys(("interleaved", "halves"), self.k_only)).get(getattr(self, name)):
                yield name
