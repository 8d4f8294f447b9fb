"""paged_attention: each query attends to its request's keys, which lie in a paged cache."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from kvbench.core.faults import Fault
from kvbench.core.model_config import ModelAxes, ModelConfig
from kvbench.core.model_layers import Layer, StepShare
from kvbench.core.op import Cost, Op, Round
from kvbench.core.tensors import Operand, tensor
from kvbench.ops._kv.op import FEATURES, KVOp, outline_of, outline_of_scales
from kvbench.ops.paged_attention.axes import PagedAxes
from kvbench.ops.paged_attention.from_config import attention_of, share_of

if TYPE_CHECKING:
    from kvbench.core.call import Call
    from kvbench.core.given import Given

_ORDINARY = {"seqs": 2, "seq_len": 64, "lengths": "equal", "group": 2}
# Finding a key's place, or weighing it for one head, takes as long as checking this many elements.
_KEY_EFFORT = 16
_REQUEST_EFFORT = 256


class PagedAttention(Op):
    """attend to a paged KV cache: decoding, chunks of prompts, draft trees and MLA"""

    name = "paged_attention"
    Case = PagedAxes
    parameters = ("q", "k_cache", "v_cache", "block_table", "kv_lens", "out", "scale", "max_kv_len")
    features: ClassVar = {
        "cu_q_lens": None,
        "max_q_len": 1,
        **dict.fromkeys(["window", "softcap", "sinks", "alibi", "tree", "lse"]),
        **FEATURES,
    }
    departures: ClassVar = {
        "fp8_products": "with an fp8 cache, attention rounds Q and the probabilities to fp8",
        "tf32": "attention rounds the operands of its fp32 matrix products to TF32",
        **{name: KVOp.departures[name] for name in ("zero_in_code_units", "int4_halves")},
    }
    bell_shaped = False
    ceiling = "read"
    models: ClassVar = {
        "Llama 3 8B": {"heads": 8, "group": 4, "head_dim": 128},
        "DeepSeek-V3 at tp 8": {"heads": 1, "group": 16, "head_dim": 576, "v_head_dim": 512, "k_only": True},
        "gpt-oss-120b": {"heads": 8, "group": 8, "head_dim": 64, "window": 128, "sinks": True},
    }
    batches = ({"seqs": 5, "seq_len": 40}, {"seqs": 4, "seq_len": 700})
    most_effort = 1 << 27
    ordinary = (_ORDINARY,)
    tuned_axes = ("block_size",)
    position = 11
    step_position = 3

    def arguments(self, case: PagedAxes) -> dict[str, Any]:
        from kvbench.ops.paged_attention.batch import batch_of

        return batch_of(case).arguments

    def outline(self, case: PagedAxes) -> dict[str, Operand]:
        readers = 1 if case.shared_prefix else case.seqs
        if case.layout == "contiguous":
            blocks, page = readers, case.seq_len
        else:
            blocks, page = readers * (case.most_seen // case.block_size + 1), case.block_size
        blocks += case.first_block + 4
        outline = outline_of(case, "k_cache", "v_cache", block=blocks, row=page) | outline_of_scales(case, blocks, page)
        rows = (case.seqs + 1) // 2 if case.mixed else case.seqs * case.most_queries  # at least
        outline["q"] = tensor(case.dtype, token=rows, head=case.q_heads, dim=case.head_dim)
        outline["out"] = tensor(case.dtype, role="output", token=rows, head=case.q_heads, dim=case.v_dim)
        if case.lse:
            outline["lse"] = tensor("fp32", role="output", token=rows, head=case.q_heads)
        return outline

    def effort(self, case: PagedAxes) -> float:
        widths, rows = case.head_dim + case.v_dim, case.seqs * case.most_queries * case.q_heads
        gathered = case.seqs * case.most_seen * (case.heads * widths + _KEY_EFFORT)
        scores = rows * case.most_seen * (1 + widths / 256)
        table = case.seqs * (_REQUEST_EFFORT + (case.seq_len + case.spare_len) // case.block_size)
        cache = self.outline(case)["k_cache"].shape
        tree = case.seqs * (case.most_queries + case.spare_q) ** 2 if case.tree != "none" else 0
        return max(gathered, cache[0] * cache[1] * case.heads * widths) + scores + rows * widths + table + tree

    def cost(self, case: PagedAxes) -> Cost:
        from kvbench.ops.paged_attention.batch import batch_of

        return batch_of(case).cost

    def fill(self, case: PagedAxes, tensors: Mapping[str, Any], round: Round) -> None:
        from kvbench.ops.paged_attention.batch import batch_of
        from kvbench.ops.paged_attention.inputs import fill

        fill(batch_of(case), tensors, round)

    def check(self, call: "Call") -> Iterable[Fault]:
        from kvbench.ops.paged_attention.judge import judge_attention

        return judge_attention(call)

    def measure(self, case: PagedAxes, call: "Call", round: Round) -> dict[str, float]:
        from kvbench.ops.paged_attention.judge import errors_of

        return errors_of(call)

    def contract(self, given: "Given") -> None:
        from kvbench.ops.paged_attention.contract import hold_to_contract

        hold_to_contract(given)

    def from_model(self, model: ModelConfig) -> ModelAxes:
        return attention_of(model)

    def from_layer(self, layer: Layer) -> StepShare | str | None:
        return share_of(layer)
