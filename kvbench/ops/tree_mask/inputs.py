"""Trees, and where they lie among a request's keys."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from kvbench.core.errors import Skipped
from kvbench.core.lengths import draw_lengths, rotation
from kvbench.core.op import INDEX_BYTES, Cost, Round, demand_memory
from kvbench.core.random import Random
from kvbench.core.tensors import tensor
from kvbench.ops._trees import draw_trees, write_trees
from kvbench.ops.tree_mask import GEOMETRY, LONGEST_SHORT_MASK, TreeAxes
from kvbench.ops.tree_mask.geometry import Geometry, Lengths

_MOST_WORDS_ON_CPU = 1 << 24
_BYTES_A_TREE_BIT = 4
_BYTES_A_MASK_BIT = 16


def _draw_lengths(case: TreeAxes, span_kv: int, random: Random) -> Lengths:
    shape = (case.requests,)
    q = draw_lengths(case.sizes, case.requests, case.nodes, random / "sizes")
    if case.kv_lens != "none":
        keys = torch.tensor([int(length) for length in case.kv_lens.split()])
        return Lengths(q, keys, keys - q)
    anywhere = (random / "first").integers(8 * span_kv, shape)
    edge = (anywhere // span_kv + -(-case.nodes // span_kv)) * span_kv
    before_edge = (anywhere % (q - 1).clamp_min(1)) + 1
    first = {"random": anywhere, "edge": edge - before_edge, "aligned": edge, "start": anywhere * 0}[case.position]
    extra = (random / "tail").integers(3 * span_kv, shape)
    tail = {"exact": q, "longer": q + extra + 1, "shorter": extra % q.clamp_min(1), "huge": q + 2**28}[case.tail]
    return Lengths(q, first + tail, first)


class Batch:
    def __init__(self, case: TreeAxes) -> None:
        self.case, self.geometry = case, Geometry(*(getattr(case, name) for name in GEOMETRY))
        room = demand_memory(case.requests * (INDEX_BYTES + _BYTES_A_TREE_BIT * case.nodes**2))
        self.lengths = _draw_lengths(case, self.geometry.span_kv, case.random)
        room = max(room, self._room_for_masks())
        total, width = int(self.geometry.words(self.lengths).sum()), case.nodes + case.spare_nodes
        words = {"spare": total + 77, "exact": total, "short": min(total * 2 // 3, LONGEST_SHORT_MASK)}[case.capacity]
        self.arguments: dict[str, Any] = {
            "tree": tensor("int32", dense=True, request=case.requests, node=width, word=-(-width // 32)),
            **dict.fromkeys(["q_lens", "kv_lens", "first_sparse"], tensor("int32", request=case.requests)),
            "mask": tensor("int32", role="output", word=words),
            "offsets": tensor("int64", role="output", request=case.requests),
            "aligned_first": tensor("int32", role="output", request=case.requests),
            **{name: getattr(case, name) for name in GEOMETRY},
        }
        if case.total_words:
            self.arguments["total_words"] = tensor("int64", role="output", entry=1)
        tree_words = int((self.lengths.q * ((self.lengths.q + 31) // 32)).sum())
        traffic = 4 * (min(total, words) + tree_words + 6 * case.requests)
        self.cost = Cost(traffic, reference_bytes=room, too_much_for_a_cpu=words > _MOST_WORDS_ON_CPU)

    def _room_for_masks(self) -> int:
        span_q, span_kv = self.geometry.span_q, self.geometry.span_kv
        spans = torch.stack(self.geometry.spans(self.lengths)).double().prod(0)  # int64 could overflow
        words, room = int(spans.sum()) * span_q * span_kv // 32, 0
        if self.case.capacity != "short" and words:  # the reference unpacks at least one request at a time
            room = demand_memory(4 * words + int(spans.max()) * span_kv * (_BYTES_A_MASK_BIT * span_q + INDEX_BYTES))
        if words >= 2**63:
            raise Skipped("needs more words of mask than int64 can number")
        return room

    def fill(self, tensors: Mapping[str, Tensor], round: Round) -> None:
        nodes, order = self.case.nodes, rotation(self.lengths.q, round.number)
        for name, lengths in zip(("q_lens", "kv_lens", "first_sparse"), self.lengths, strict=True):
            tensors[name].copy_(lengths[order])
        trees = draw_trees(self.case.shape, self.case.requests, nodes, round.random / "trees", tensors["tree"].device)
        write_trees(tensors["tree"], trees, tensors["q_lens"])


batch_of = lru_cache(maxsize=4)(Batch)
