"""kv_copy: moves blocks, or single tokens, of every layer from one pool to another or within one."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from kvbench.core.declare import Unsupported
from kvbench.core.faults import Fault
from kvbench.core.model_config import ModelAxes, ModelConfig
from kvbench.core.op import INDEX_BYTES, Cost, Op, Round
from kvbench.core.tensors import DTYPES, Operand, tensor
from kvbench.ops._kv.op import cache_shape_of
from kvbench.ops.kv_copy.axes import CopyAxes
from kvbench.ops.kv_copy.pools import outline_of_pools, pools_of

if TYPE_CHECKING:
    from kvbench.core.call import Call
    from kvbench.core.given import Given


def _list_of(case: CopyAxes) -> dict[str, Operand]:
    pairs = {"pairs": tensor(case.index_dtype, dense=True, pair=case.moves, end=2)}
    return pairs if case.counted == "none" else pairs | {"count": tensor("int32", entry=1)}


class KVCopy(Op):
    """copy blocks or tokens of every layer: between pools, within one, or to and from the host"""

    name = "kv_copy"
    Case = CopyAxes
    parameters = ("src_k", "src_v", "dst_k", "dst_v", "pairs")
    features: ClassVar = {"by_slot": False, "count": None, "k_only": False}
    bell_shaped = False
    models: ClassVar = {
        "Llama 3 8B": {"layers": 32, "heads": 8, "head_dim": 128},
        "DeepSeek-V3": {"layers": 61, "heads": 1, "head_dim": 576, "k_only": True},
    }
    batches = ({"moves": 2}, {"moves": 20})
    most_effort = 1 << 28
    ordinary = ({"moves": 4},)
    position = 16

    def arguments(self, case: CopyAxes) -> dict[str, Any]:
        return {**pools_of(case), **_list_of(case), "by_slot": case.by_slot, "k_only": case.k_only}

    def outline(self, case: CopyAxes) -> dict[str, Operand]:
        return outline_of_pools(case) | _list_of(case)

    def cost(self, case: CopyAxes) -> Cost:
        """A source is read once, however many targets it has."""
        row = case.heads * sum(case.dims) * DTYPES[case.dtype][1]
        unit, targets = case.layers * row * (1 if case.by_slot else case.block_size), case.live_moves(0)
        moved = (case.sources(targets) + targets) * unit
        return Cost(moved, reference_bytes=4 * moved + INDEX_BYTES * (case.moves + case.first_block))

    def fill(self, case: CopyAxes, tensors: Mapping[str, Any], round: Round) -> None:
        from kvbench.ops.kv_copy.inputs import fill

        fill(case, tensors, round)

    def check(self, call: "Call") -> Iterable[Fault]:
        from kvbench.ops.kv_copy.judge import judge_copy

        return judge_copy(call)

    def contract(self, given: "Given") -> None:
        from kvbench.ops.kv_copy.contract import hold_to_contract

        hold_to_contract(given)

    def from_model(self, model: ModelConfig) -> ModelAxes:
        if not (layers := model.size("num_hidden_layers", "n_layer", "num_layers", "n_layers")):
            raise Unsupported("it does not state its number of layers")
        cache = cache_shape_of(model)
        return ModelAxes(cache.axes | {"layers": layers}, remark=cache.remark)
