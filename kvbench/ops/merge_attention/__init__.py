"""merge_attention: joins the results of attention over two disjoint sets of keys."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from kvbench.core.axes import Axes, Float, axis, demand
from kvbench.core.faults import Fault
from kvbench.core.model_config import ModelConfig
from kvbench.core.op import Cost, Op, Round
from kvbench.core.tensors import DTYPES, Operand, tensor

if TYPE_CHECKING:
    from kvbench.core.call import Call
    from kvbench.core.given import Given

_GAP = 64


class MergeAxes(Axes):
    tokens: int = axis(17, "rows", probes=[0, 1, 5, 256, 4097, 65_537], kind="batch")
    heads: int = axis(8, "query heads", probes=[1, 3, 32, 71, 128, 257], least=1)
    head_dim: int = axis(128, "head size", probes=[1, 8, 33, 46, 64, 80, 192, 512], least=1)
    dtype: Float = axis("bf16", "of the outputs; an LSE is always fp32", kind="variant")
    lse: bool = axis(False, "the joint LSE is an output", kind="variant")
    values: Literal["normal", "apart", "large", "negative", "extremes"] = axis(
        "normal",
        "the LSEs are far apart, in the thousands, or far below zero; extremes has the dtype's in the outputs",
        kind="hazard",
    )
    empty: Literal["none", "one", "both"] = axis(
        "none", "some heads have one side, or both, with no key: an LSE of minus infinity, and NaN", kind="hazard"
    )
    strides: Literal["dense", "sliced", "transposed"] = axis(
        "dense", "out_b is the start of wider rows; or the LSEs lie head by head, as FlashAttention's do", kind="hazard"
    )
    in_place: bool = axis(False, "out is out_a", kind="hazard")

    def validate(self) -> None:
        moved = {self.strided_tensor, self.misaligned_tensor, self.far_tensor}
        demand(not self.in_place or moved.isdisjoint({"out", "out_a"}), "in place, out and out_a lie together")

    def idle_axes(self) -> Iterator[str]:
        if self.tokens * self.heads == 1 or (self.strides == "transposed" and 1 in (self.tokens, self.heads)):
            yield "strides"
        if self.tokens * self.heads < 3:
            yield "empty"


class MergeAttention(Op):
    """join two partial results of attention, by their log-sum-exps"""

    name = "merge_attention"
    Case = MergeAxes
    parameters = ("out_a", "lse_a", "out_b", "lse_b", "out")
    features: ClassVar = {"lse": None}
    models: ClassVar = {"Llama 3 8B": {"heads": 32, "head_dim": 128}, "DeepSeek-V3": {"heads": 128, "head_dim": 128}}
    batches = ({"tokens": 5}, {"tokens": 300})
    most_effort = 1 << 28
    ordinary = ({"tokens": 16},)
    position = 12

    def arguments(self, case: MergeAxes) -> dict[str, Operand]:
        rows = tensor(case.dtype, token=case.tokens, head=case.heads, dim=case.head_dim)
        lse = tensor("fp32", token=case.tokens, head=case.heads)
        out_a, out_b, out = rows, rows, rows.placed(role="output")
        if case.strides == "sliced":
            out_b = rows.placed(strides=(case.heads * (case.head_dim + _GAP), case.head_dim + _GAP, 1))
        elif case.strides == "transposed":
            lse = lse.placed(strides=(1, max(case.tokens, 1)))
        if case.in_place:
            out_a, out = rows.placed(pool="out"), rows.placed(pool="out", role="inout")
        joint = {"lse": lse.placed(role="output")} if case.lse else {}
        return {"out_a": out_a, "lse_a": lse, "out_b": out_b, "lse_b": lse, "out": out, **joint}

    def cost(self, case: MergeAxes) -> Cost:
        head = 3 * case.head_dim * DTYPES[case.dtype][1] + (12 if case.lse else 8)
        return Cost(case.tokens * case.heads * head, reference_bytes=64 * case.tokens * case.heads * case.head_dim)

    def fill(self, case: MergeAxes, tensors: Mapping[str, Any], round: Round) -> None:
        from kvbench.ops.merge_attention.inputs import fill

        fill(case, tensors, round.random)

    def check(self, call: "Call") -> Iterable[Fault]:
        from kvbench.ops.merge_attention.judge import judge_merge

        return judge_merge(call)

    def contract(self, given: "Given") -> None:
        from kvbench.ops.merge_attention.contract import hold_to_contract

        hold_to_contract(given)

    def from_model(self, model: ModelConfig) -> dict[str, Any]:
        heads = model.attention_heads()
        return {"heads": model.share(heads), "head_dim": model.size("v_head_dim") or model.head_size(heads)}
