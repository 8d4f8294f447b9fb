"""kv_write: row i goes to the cache's slot `slots[i]`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, Literal

from kvbench.core.axes import axis, demand
from kvbench.core.model_layers import Layer, StepShare
from kvbench.core.tensors import Operand
from kvbench.ops._kv.axes import LAYOUT, Layout, RowsAndCache, check_far
from kvbench.ops._kv.layers import is_rotated, reuses_a_cache
from kvbench.ops._kv.op import FEATURES, KVOp, cache_shape_of, ordinary_cases, outline_of, outline_of_scales

if TYPE_CHECKING:
    from kvbench.core.given import Given
    from kvbench.ops._kv.transfer import Transfer


class WriteAxes(RowsAndCache):
    tokens: int = axis(17, "slots, padding included", probes=[0, 1, 4, 64, 257, 1025, 65_537], kind="batch")
    layout: Layout = axis("nhd", LAYOUT, kind="hazard")
    order: Literal["scattered", "sequence", "chunk"] = axis(
        "scattered",
        "slots anywhere, as in decoding; one prompt through shuffled blocks; or one that begins within a block",
        kind="hazard",
    )
    padding: Literal["none", "tail", "mixed", "all"] = axis("none", "which slots are negative", kind="hazard")
    slot_dtype: Literal["int64", "int32"] = axis("int64", "of the slots")
    packed_keys: bool = axis(False, "vLLM's older caches: K [blocks, H, D/x, P, x], V [blocks, H, D, P]")

    @property
    def live_tokens(self) -> int:
        padded = {"none": 0, "tail": -(-self.tokens // 4), "mixed": -(-self.tokens // 3), "all": self.tokens}
        return self.tokens - padded[self.padding]

    def validate(self) -> None:
        super().validate()
        check_far(self, self.far, self.tokens, dense=self.layout in ("nhd", "hnd") and self.strides == "dense")
        if self.packed_keys:
            chunk = 16 if self.quant != "none" else {"fp32": 4, "uint8": 16}.get(self.dtype, 8)
            demand(self.layout in ("nhd", "padded", "interleaved"), "packed_keys is nhd, padded or interleaved")
            demand(not self.stores_scales, "packed_keys takes no stored scales")
            demand(self.head_dim % chunk == 0, f"packed_keys needs a head_dim that is a multiple of {chunk}")

    def is_empty(self) -> bool:
        return not self.live_tokens

    def idle_axes(self) -> Iterator[str]:
        yield from super().idle_axes()
        yield from self.idle_placement(self.layout, self.live_tokens)
        if self.live_tokens < 2 or (self.order == "chunk" and self.block_size == 1):
            yield "order"


class KVWrite(KVOp):
    """scatter new tokens into a paged KV cache"""

    name = "kv_write"
    Case = WriteAxes
    parameters = ("key", "value", "k_cache", "v_cache", "slots")
    features: ClassVar = {**FEATURES, "packed_keys": False}
    departures: ClassVar = {**KVOp.departures, "reserved_slot_0": "slot 0 takes the padding, so its contents are free"}
    batches = ({"tokens": 33}, {"tokens": 1100, "order": "sequence"})
    ordinary = ordinary_cases({"tokens": 16})
    position, plots = 1, 2
    step_position = 2

    def transfer(self) -> "type[Transfer]":
        from kvbench.ops.kv_write.transfer import Write

        return Write

    def contract(self, given: "Given") -> None:
        from kvbench.ops.kv_write.contract import hold_to_contract

        hold_to_contract(given)

    def outline(self, case: WriteAxes) -> dict[str, Operand]:
        blocks = 2 * case.tokens // case.block_size + 4
        rows = outline_of(case, "key", "value", token=case.tokens)
        caches = outline_of(case, "k_cache", "v_cache", block=blocks, row=case.block_size)
        return rows | caches | outline_of_scales(case, blocks, case.block_size)

    def from_layer(self, layer: Layer) -> StepShare | None:
        """Only in a layer with no rotary embedding: in the others, rope_write writes the cache."""
        if not layer.attends or reuses_a_cache(layer) or is_rotated(layer):
            return None
        return StepShare(cache_shape_of(layer).axes, batch_axis="tokens")
