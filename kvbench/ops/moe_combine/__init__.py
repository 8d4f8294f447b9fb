"""moe_combine: each token is the weighted sum of its experts' rows."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from kvbench.core.axes import axis
from kvbench.core.faults import Fault
from kvbench.core.model_config import ModelConfig
from kvbench.core.model_layers import Layer, StepShare
from kvbench.core.op import Cost, Op, Round
from kvbench.core.tensors import operands_in, tensor
from kvbench.ops._moe import layers, row_axes

if TYPE_CHECKING:
    from kvbench.core.call import Call
    from kvbench.core.given import Given


class CombineAxes(row_axes.RowAxes):
    wide_weights: bool = axis(True, "the weights are fp32, and not of the rows' dtype")
    shared: bool = axis(False, "a shared expert's output is added", kind="variant")
    scale: float = axis(1.0, "multiplies the sum of the picks", probes=[2.5], least=1e-6, most=1e3)
    repeated: bool = axis(False, "a token's last pick has the same row as its first", kind="hazard")
    values: Literal["normal", "lopsided", "extremes"] = axis(
        "normal",
        "lopsided has one pick far larger than the rest; extremes has fp16's limits in the rows",
        kind="hazard",
    )

    def idle_axes(self) -> Iterator[str]:
        yield from super().idle_axes()
        if self.dtype == "fp32":
            yield "wide_weights"
        if self.top_k == 1:
            yield "repeated"
        if self.remote == "all":
            yield from ("wide_weights", "scale", "repeated", "values")


class MoECombine(Op):
    """sum each token's rows, by its routing weights"""

    name = "moe_combine"
    Case = CombineAxes
    parameters = ("rows", "pick_to_row", "weights", "out")
    features: ClassVar = {"shared": None, "scale": 1.0}
    models: ClassVar = row_axes.MODELS | {
        "DeepSeek-V3": {**row_axes.MODELS["DeepSeek-V3"], "shared": True, "scale": 2.5}
    }
    batches = row_axes.BATCHES
    most_effort = 1 << 28
    ordinary = ({"tokens": 16, "top_k": 2},)
    position = 15
    step_position = 6

    def arguments(self, case: CombineAxes) -> dict[str, Any]:
        tokens = tensor(case.dtype, token=case.tokens, dim=case.hidden)
        return {
            "rows": tensor(case.dtype, row=case.rows, dim=case.hidden),
            "pick_to_row": case.pick_to_row,
            "weights": tensor("fp32" if case.wide_weights else case.dtype, token=case.tokens, pick=case.top_k),
            "out": tokens.placed(role="output"),
            "shared": tokens if case.shared else None,
            "scale": case.scale,
        }

    def cost(self, case: CombineAxes) -> Cost:
        operands = operands_in(self.arguments(case))
        rows, summed = operands.pop("rows"), case.tokens * case.top_k - case.remote_picks
        traffic = summed * case.hidden * rows.itemsize + sum(operand.bytes for operand in operands.values())
        drawing = 24 if case.values == "extremes" else 4  # bytes an element of the rows
        return Cost(traffic, reference_bytes=(drawing * case.rows + 64 * case.tokens + 64) * case.hidden)

    def fill(self, case: CombineAxes, tensors: Mapping[str, Any], round: Round) -> None:
        from kvbench.ops.moe_combine.inputs import fill

        fill(case, tensors, round)

    def check(self, call: "Call") -> Iterable[Fault]:
        from kvbench.ops.moe_combine.judge import expected

        return call.compare("out", *call.once(expected))

    def contract(self, given: "Given") -> None:
        from kvbench.ops.moe_combine.contract import hold_to_contract

        hold_to_contract(given)

    def from_model(self, model: ModelConfig) -> dict[str, Any]:
        return row_axes.rows_of_model(model)

    def from_layer(self, layer: Layer) -> StepShare | None:
        if not layers.has_experts(layer):
            return None
        return StepShare(
            row_axes.rows_of_model(layer) | {"shared": layers.has_shared_expert(layer)}, batch_axis="tokens"
        )
