"""kv_fill: padded prompts go into a cache, through a ring where there is a window."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, Literal

from kvbench.core.axes import axis, demand
from kvbench.core.tensors import Operand
from kvbench.ops._kv.axes import LAYOUT, Layout, RowsAndCache, Sequences, check_far
from kvbench.ops._kv.op import (
    EVEN_SEQUENCES,
    FEATURES,
    SEQUENCE_BATCHES,
    KVOp,
    ordinary_cases,
    outline_of,
    outline_of_scales,
)

if TYPE_CHECKING:
    from kvbench.core.given import Given
    from kvbench.ops._kv.transfer import Transfer


class FillAxes(Sequences, RowsAndCache):
    layout: Literal[Layout, "shared"] = axis("hnd", LAYOUT, kind="hazard")
    window: int | None = axis(None, "the attention window, sinks included", probes=[1, 4, 32, 101, 257], least=1)
    sinks: int = axis(0, "first tokens that stay in the window", probes=[3, 16])
    table_width: int | None = axis(
        None, "entries a sequence; by default just enough", probes=[40], kind="hazard", least=1
    )
    same_blocks: bool = axis(False, "K and V have the same block numbers")

    @property
    def least_width(self) -> int:
        """A window needs room for all of itself, and starts its ring on a block boundary."""
        positions = self.seq_len if self.window is None else self.window + -self.sinks % self.block_size
        return max(-(-positions // self.block_size), 1)

    def validate(self) -> None:
        super().validate()
        check_far(self, self.far, self.seqs, dense=self.layout in ("nhd", "hnd") and self.strides == "dense")
        demand(self.sinks < (self.window or 1), "sinks needs a window that is larger")
        width = self.table_width or self.least_width
        demand(width >= self.least_width, f"table_width must be at least {self.least_width}")
        if self.layout == "shared":
            demand(not self.same_blocks and not self.v_head_dim, "a shared pool rules out same_blocks and v_head_dim")

    def idle_axes(self) -> Iterator[str]:
        yield from super().idle_axes()
        yield from self.idle_placement(self.layout, self.seq_len)
        if self.window and self.seq_len <= self.window:
            yield from ("window", "sinks")
        if self.layout == "contiguous":
            yield "table_width"
        if self.layout == "contiguous" or self.k_only:
            yield "same_blocks"


class KVFill(KVOp):
    """fill a KV cache from padded prompts, with a window and sinks"""

    name = "kv_fill"
    Case = FillAxes
    parameters = ("key", "value", "k_cache", "v_cache", "seq_lens", "block_table")
    features: ClassVar = {"contiguous": False, "window": None, "sinks": 0, **FEATURES}
    batches = SEQUENCE_BATCHES
    ordinary = ordinary_cases(EVEN_SEQUENCES | {"layout": "nhd", "same_blocks": True})
    position = 2

    def transfer(self) -> "type[Transfer]":
        from kvbench.ops.kv_fill.transfer import Fill

        return Fill

    def contract(self, given: "Given") -> None:
        from kvbench.ops.kv_fill.contract import hold_to_contract

        hold_to_contract(given)

    def outline(self, case: FillAxes) -> dict[str, Operand]:
        if case.layout == "contiguous":
            blocks, block_size = case.seqs, case.window or case.seq_len
        else:
            blocks, block_size = case.seqs * case.least_width + 4, case.block_size
        prompts = outline_of(case, "key", "value", seq=case.seqs, token=case.seq_len)
        caches = outline_of(case, "k_cache", "v_cache", block=blocks, row=block_size)
        return prompts | caches | outline_of_scales(case, blocks, block_size)
