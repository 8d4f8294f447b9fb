"""rope_write: all that lies between the QKV projection and attention."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, Literal

from kvbench.core.axes import Float, axis, demand
from kvbench.core.model_config import ModelAxes, ModelConfig
from kvbench.core.model_layers import Layer, StepShare
from kvbench.core.tensors import Operand, tensor
from kvbench.ops._kv.op import FEATURES, KVOp, ordinary_cases
from kvbench.ops.kv_write import KVWrite, WriteAxes
from kvbench.ops.rope_write.from_config import rotation_of, share_of

if TYPE_CHECKING:
    from kvbench.core.given import Given
    from kvbench.ops._kv.transfer import Transfer

_EFFORT_AGAINST_A_COPY = 3


class RopeAxes(WriteAxes):
    heads: int = axis(2, "KV heads", probes=[1, 5, 8, 40], least=1)
    head_dim: int = axis(128, "head size", probes=[2, 8, 45, 64, 80, 96, 256, 576], least=2)
    dtype: Float = axis("bf16", "of Q, K and V")
    packed_keys = False
    rounding = "nearest"

    group: int = axis(4, "query heads for each KV head", probes=[1, 7, 16, 128], least=1)
    rotary: int | None = axis(None, "elements that are rotated; none is all", probes=[2, 32, 64, 96, 192], least=2)
    rope_start: int = axis(0, "the first that is", probes=[1, 35, 64, 512])
    interleaved: bool = axis(False, "neighbours are paired, and not halves", kind="variant")
    norm: Literal["none", "both", "q", "k"] = axis("none", "which of Q and K are RMS-normed first", kind="variant")
    eps: float = axis(1e-6, "is added to the mean square", probes=[0.25], least=1e-12, most=1e3)
    wide_norm: bool = axis(False, "the norm's weights are fp32, and not of the rows' dtype")
    wide_table: bool = axis(True, "cos_sin is fp32, and not of the rows' dtype")
    context: int = axis(300, "rows of cos_sin", probes=[1, 256, 100_003], least=1)
    position_dtype: Literal["int64", "int32"] = axis("int64", "of the positions")

    @property
    def rotated(self) -> int:
        return self.rotary or (self.head_dim - self.rope_start) // 2 * 2

    def validate(self) -> None:
        super().validate()
        demand(self.rotated > 0 and self.rotated % 2 == 0, "a positive, even number of elements must be rotated")
        demand(self.rope_start + self.rotated <= self.head_dim, "the rotated elements must lie within head_dim")

    def idle_axes(self) -> Iterator[str]:
        yield from super().idle_axes()
        if self.norm == "none":
            yield from ("eps", "wide_norm")
        if self.dtype == "fp32":
            yield from ("wide_norm", "wide_table")
        if self.rotated == 2:
            yield "interleaved"


class RopeWrite(KVOp):
    """norm and rotate Q and K, and write K and V to a paged cache"""

    name = "rope_write"
    Case = RopeAxes
    parameters = ("q", "key", "value", "k_cache", "v_cache", "slots", "positions", "cos_sin")
    features: ClassVar = {
        "interleaved": False,
        "rope_start": 0,
        "q_norm": None,
        "k_norm": None,
        "eps": 1e-6,
        **FEATURES,
    }
    departures = KVWrite.departures
    models: ClassVar = {
        "Llama 3 8B": {"heads": 8, "group": 4},
        "Qwen3-32B": {"heads": 8, "group": 8, "norm": "both"},
        "DeepSeek-V3 at tp 8": {
            "heads": 1,
            "group": 16,
            "head_dim": 576,
            "k_only": True,
            "rope_start": 512,
            "interleaved": True,
        },
    }
    batches = ({"tokens": 17}, {"tokens": 300, "order": "sequence"})
    ordinary = ordinary_cases({"tokens": 16})
    position = 13
    step_position = 1

    def transfer(self) -> "type[Transfer]":
        from kvbench.ops.rope_write.transfer import RopeAndWrite

        return RopeAndWrite

    def contract(self, given: "Given") -> None:
        from kvbench.ops.rope_write.contract import hold_to_contract

        hold_to_contract(given)

    def outline(self, case: RopeAxes) -> dict[str, Operand]:
        q = tensor(case.dtype, role="inout", token=case.tokens, head=case.heads * case.group, dim=case.head_dim)
        table = tensor(case.dtype, position=case.context, dim=case.rotated)
        return {"q": q, "cos_sin": table} | KVWrite().outline(case)

    def effort(self, case: RopeAxes) -> float:
        return _EFFORT_AGAINST_A_COPY * super().effort(case)

    def from_model(self, model: ModelConfig) -> ModelAxes:
        return rotation_of(model)

    def from_layer(self, layer: Layer) -> StepShare | str | None:
        return share_of(layer)
