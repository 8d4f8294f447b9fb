"""moe_route: the gate and the tiles in one call."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from kvbench.core.axes import axis
from kvbench.core.faults import Fault
from kvbench.core.model_config import ModelAxes, ModelConfig
from kvbench.core.model_layers import Layer, StepShare
from kvbench.core.op import Cost, Op, Round
from kvbench.core.tensors import Operand, tensor
from kvbench.ops._moe import gates, layers, shapes
from kvbench.ops._moe.axes import GateAxes, TileAxes

if TYPE_CHECKING:
    from kvbench.core.call import Call
    from kvbench.core.given import Given


class RouteAxes(GateAxes, TileAxes):
    packed: bool = axis(False, "also write score-and-index records")


def _records(case: RouteAxes) -> dict[str, Operand]:
    if not case.packed:
        return {}
    dtype = "int64" if case.weight_dtype == "fp32" else "int32"
    return {"packed": tensor(dtype, role="output", dense=True, token=case.tokens, pick=case.top_k)}


class MoERoute(Op):
    """moe_topk and moe_permute in one call"""

    name = "moe_route"
    Case = RouteAxes
    parameters = (*shapes.GATE, *shapes.TILES)
    features: ClassVar = {**shapes.GATE_FEATURES, **shapes.TILE_FEATURES, "packed": None, **shapes.GATE_OPT_IN}
    opt_in = tuple(shapes.GATE_OPT_IN)
    departures = shapes.GATE_DEPARTURES
    bell_shaped = False
    models = gates.GATES
    batches = shapes.BATCHES
    ordinary = ({"tokens": 16},)
    position, plots = 7, 1
    step_position = 4

    def arguments(self, case: RouteAxes) -> dict[str, Any]:
        return shapes.gate_arguments(case) | shapes.tile_arguments(case) | _records(case)

    def outline(self, case: RouteAxes) -> dict[str, Operand]:
        return shapes.gate_tensors(case)

    def effort(self, case: RouteAxes) -> float:
        return case.tokens * (2 * case.experts + 12 * case.top_k)

    def cost(self, case: RouteAxes) -> Cost:
        traffic = shapes.size_of(self.outline(case) | _records(case)) + shapes.tile_traffic(case)
        return Cost(traffic, reference_bytes=shapes.reference_bytes(case))

    def fill(self, case: RouteAxes, tensors: Mapping[str, Any], round: Round) -> None:
        from kvbench.ops._moe.inputs import fill_gate

        fill_gate(case, tensors, round.random)

    def check(self, call: "Call") -> Iterable[Fault]:
        from kvbench.ops.moe_route.judge import judge_route

        return judge_route(call)

    def contract(self, given: "Given") -> None:
        from kvbench.ops._moe.contract import hold_route

        hold_route(given)

    def from_model(self, model: ModelConfig) -> ModelAxes:
        return gates.gate_of(model)

    def from_layer(self, layer: Layer) -> StepShare | None:
        return StepShare(layers.gate_in(layer), batch_axis="tokens") if layers.has_experts(layer) else None
