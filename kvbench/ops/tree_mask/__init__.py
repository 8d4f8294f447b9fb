"""tree_mask: each request's tree of draft tokens becomes a tiled bit mask."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from kvbench.core.axes import Axes, axis, demand
from kvbench.core.faults import Fault
from kvbench.core.model_config import ModelConfig
from kvbench.core.op import Cost, Op, Round
from kvbench.core.tensors import Operand, tensor

if TYPE_CHECKING:
    from kvbench.core.call import Call
    from kvbench.core.given import Given

GEOMETRY = ("heads_per_kv", "tile_q", "tile_kv", "insts_q", "insts_kv")
LONGEST_SHORT_MASK = 1 << 20
# The reference works on single bits.
_EFFORT_A_WORD = 8


def _lengths(written: str) -> str:
    text = " ".join(written.lower().split())
    if text in ("none", "null", "~", ""):
        return "none"
    demand(re.fullmatch(r"\d{1,9}( \d{1,9})*", text), "write whole numbers with spaces between")
    return text


class TreeAxes(Axes):
    requests: int = axis(3, "requests", probes=[0, 1, 8, 129, 1025, 65_537], kind="batch")
    nodes: int = axis(17, "nodes of the largest tree", probes=[1, 4, 31, 32, 33, 64, 65, 129, 257], least=1, most=4096)
    spare_nodes: int = axis(0, "rows and columns of `tree` that no request uses", probes=[30], kind="hazard", most=4096)
    sizes: Literal["equal", "ragged", "holes"] = axis(
        "ragged", "of the trees; holes are empty requests: first, in the middle and last", kind="hazard"
    )
    shape: Literal["branching", "chain", "star", "random"] = axis("branching", "of the trees", kind="hazard")
    position: Literal["random", "edge", "aligned", "start"] = axis(
        "random", "where a tree begins: anywhere, across a tile's edge, on one, or at key 0", kind="hazard"
    )
    tail: Literal["exact", "longer", "shorter", "huge"] = axis(
        "exact",
        "the keys from first_sparse on, against the tree's size; huge takes the offsets past 2^32",
        kind="hazard",
    )
    kv_lens: str = axis(
        "none", "every request's keys, such as `106 123`, in place of position and tail", parse=_lengths
    )
    heads_per_kv: int = axis(4, "query heads a KV head", probes=[1, 3, 8, 16, 71, 129], least=1)
    tile_q: int = axis(128, "rows a tile", probes=[1, 8, 24, 64, 257], least=1)
    tile_kv: int = axis(
        128, "keys a tile, before rounding up to a multiple of 32", probes=[1, 32, 72, 256, 257], least=1
    )
    insts_q: int = axis(2, "instances along the rows", probes=[1, 3, 4], least=1)
    insts_kv: int = axis(1, "instances along the keys", probes=[2, 3], least=1)
    capacity: Literal["spare", "exact", "short"] = axis("spare", "the length of `mask`", kind="hazard")
    total_words: bool = axis(False, "ask for the total")

    def validate(self) -> None:
        demand(self.capacity != "short" or self.total_words, "a short mask needs total_words")
        demand(self.tail != "huge" or self.capacity == "short", "a huge tail needs capacity short")
        # A drawn tree begins within 8 spans and ends within 5 more, or 2^28 keys later.
        demand((self.tile_kv + 31) * self.insts_kv <= 2**27, "int32 cannot number the keys of such tiles")
        rows = self.nodes * self.heads_per_kv + self.tile_q * self.insts_q
        demand(rows < 2**31, "int32 cannot number the rows of so many heads or such tiles")
        if self.kv_lens != "none":
            lengths = [int(length) for length in self.kv_lens.split()]
            demand(len(lengths) == self.requests, f"kv_lens has {len(lengths)} entries for {self.requests} requests")
            demand(min(lengths) >= self.nodes, f"every entry of kv_lens must be at least nodes, {self.nodes}")

    def is_empty(self) -> bool:
        return (self.sizes == "holes" and self.requests <= 3) or (self.tail == "shorter" and self.nodes == 1)

    def idle_axes(self) -> Iterator[str]:
        if self.capacity == "short":  # the mask's contents are then free
            yield from ("shape", "spare_nodes")
        if self.nodes < 3:
            yield "shape"
        if self.sizes != "holes" and 1 in (self.requests, self.nodes):
            yield "sizes"


class TreeMask(Op):
    """expand speculative decoding's trees into tiled attention masks"""

    name = "tree_mask"
    Case = TreeAxes
    parameters = ("tree", "q_lens", "kv_lens", "first_sparse", "mask", "offsets", "aligned_first", *GEOMETRY)
    features: ClassVar = {"total_words": None}
    bell_shaped = False
    ceiling = "fill"
    models: ClassVar = {
        "Medusa on Llama 3 70B": {"nodes": 64, "heads_per_kv": 8},
        "a four-token draft on DeepSeek-V3": {"nodes": 4, "heads_per_kv": 128},
    }
    batches = ({"requests": 8}, {"requests": 1100})
    most_effort = 1 << 28
    ordinary = ({"nodes": 16, "sizes": "equal", "shape": "chain", "position": "aligned", "capacity": "exact"},)
    position = 8

    def arguments(self, case: TreeAxes) -> dict[str, Any]:
        from kvbench.ops.tree_mask.inputs import batch_of

        return batch_of(case).arguments

    def outline(self, case: TreeAxes) -> dict[str, Operand]:
        span_q, span_kv = case.tile_q * case.insts_q, -(-case.tile_kv // 32) * 32 * case.insts_kv
        kv_spans = -(-case.nodes // span_kv) + (3 if case.tail == "longer" else 1)
        words = -(-case.nodes * case.heads_per_kv // span_q) * span_q * kv_spans * span_kv // 32
        width = case.nodes + case.spare_nodes
        return {
            "tree": tensor("int32", dense=True, request=case.requests, node=width, word=-(-width // 32)),
            "mask": tensor("int32", role="output", request=case.requests, word=words).placed(dense=True),
        }

    def effort(self, case: TreeAxes) -> float:
        return _EFFORT_A_WORD * super().effort(case)

    def cost(self, case: TreeAxes) -> Cost:
        from kvbench.ops.tree_mask.inputs import batch_of

        return batch_of(case).cost

    def fill(self, case: TreeAxes, tensors: Mapping[str, Any], round: Round) -> None:
        from kvbench.ops.tree_mask.inputs import batch_of

        batch_of(case).fill(tensors, round)

    def check(self, call: "Call") -> Iterable[Fault]:
        from kvbench.ops.tree_mask.judge import judge_masks

        return judge_masks(call)

    def contract(self, given: "Given") -> None:
        from kvbench.ops.tree_mask.contract import hold_to_contract

        hold_to_contract(given)

    def from_model(self, model: ModelConfig) -> dict[str, Any]:
        return {"heads_per_kv": model.share(model.attention_heads()) // model.kv_share()}
