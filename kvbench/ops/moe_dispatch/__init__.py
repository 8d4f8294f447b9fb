"""moe_dispatch: each token is copied to the rows of the experts that it picked."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from kvbench.core.axes import axis, demand
from kvbench.core.faults import Fault
from kvbench.core.model_config import ModelConfig
from kvbench.core.model_layers import Layer, StepShare
from kvbench.core.op import Cost, Op, Round
from kvbench.core.tensors import operands_in, tensor
from kvbench.ops._moe import layers, row_axes

if TYPE_CHECKING:
    from kvbench.core.call import Call
    from kvbench.core.given import Given

_Values = Literal["normal", "negative", "constant", "wide", "nonfinite", "edges", "bits", "extremes"]


class DispatchAxes(row_axes.RowAxes):
    quant: Literal["none", "fp8_group"] = axis("none", "the format of the rows", kind="format")
    group: int = axis(128, "values that share a scale", probes=[1, 7, 32, 48, 1025, 2048], least=1, most=4096)
    scales_by_column: bool = axis(False, "a group's scales of all rows lie together", kind="hazard")
    values: _Values = axis("normal", "the pattern of the data", kind="hazard")

    @property
    def groups(self) -> int:
        return -(-self.hidden // self.group)

    def validate(self) -> None:
        moved = "row_scales" in (self.strided_tensor, self.far_tensor)
        demand(not (self.scales_by_column and moved), "scales_by_column gives row_scales its strides")

    def is_empty(self) -> bool:
        return self.remote == "all"

    def idle_axes(self) -> Iterator[str]:
        yield from super().idle_axes()
        if self.quant == "none":
            yield "group"
        if self.quant == "none" or 1 in (self.groups, self.rows):
            yield "scales_by_column"


class MoEDispatch(Op):
    """copy each token to its experts' rows, as it is or in fp8"""

    name = "moe_dispatch"
    Case = DispatchAxes
    parameters = ("x", "pick_to_row", "rows")
    features: ClassVar = {"quant": "none", "row_scales": None, "group": 128}
    bell_shaped = False
    models = row_axes.MODELS
    batches = row_axes.BATCHES
    most_effort = 1 << 28
    ordinary = ({"tokens": 16},)
    position = 14
    step_position = 5

    def arguments(self, case: DispatchAxes) -> dict[str, Any]:
        plain = case.quant == "none"
        arguments = {
            "x": tensor(case.dtype, token=case.tokens, dim=case.hidden),
            "pick_to_row": case.pick_to_row,
            "rows": tensor(case.dtype if plain else "fp8_e4m3", role="output", row=case.rows, dim=case.hidden),
        }
        if plain:
            return arguments
        scales = tensor("fp32", role="output", row=case.rows, group=case.groups)
        if case.scales_by_column:
            scales = scales.placed(strides=(1, max(case.rows, 1)))
        return arguments | {"quant": case.quant, "row_scales": scales, "group": case.group}

    def cost(self, case: DispatchAxes) -> Cost:
        """A token is read once, however many rows it goes to."""
        operands, moved = operands_in(self.arguments(case)), case.tokens * case.top_k - case.remote_picks
        row = sum(operand.shape[1] * operand.itemsize for operand in operands.values() if operand.written)
        read = min(moved, case.tokens) * case.hidden * operands["x"].itemsize + case.pick_to_row.bytes
        # Tokens are drawn and quantised in float64, but plain rows are compared as they are.
        judging = 64 if case.quant != "none" else 2 + 4 * operands["x"].itemsize
        reference = (64 * (case.tokens + 1) + judging * case.rows) * case.groups * min(case.group, case.hidden)
        return Cost(read + moved * row, reference_bytes=reference)

    def fill(self, case: DispatchAxes, tensors: Mapping[str, Any], round: Round) -> None:
        from kvbench.ops.moe_dispatch.inputs import fill

        fill(case, tensors, round)

    def check(self, call: "Call") -> Iterable[Fault]:
        from kvbench.ops.moe_dispatch.judge import judge_dispatch

        return judge_dispatch(call)

    def contract(self, given: "Given") -> None:
        from kvbench.ops.moe_dispatch.contract import hold_to_contract

        hold_to_contract(given)

    def from_model(self, model: ModelConfig) -> dict[str, Any]:
        return row_axes.rows_of_model(model)

    def from_layer(self, layer: Layer) -> StepShare | None:
        if not layers.has_experts(layer):
            return None
        return StepShare(row_axes.rows_of_model(layer), batch_axis="tokens")
