"""One case's lengths, and the tensors that they call for."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kvbench.core.formats import SCHEMES
from kvbench.core.lengths import draw_lengths, rotation
from kvbench.core.op import INDEX_BYTES, Cost, demand_memory
from kvbench.core.tensors import Operand, dense_strides, tensor
from kvbench.ops._kv import tables, tensors
from kvbench.ops._kv.tensors import Operands
from kvbench.ops.paged_attention.axes import PagedAxes

_SKEW = 128
_GAP = 16
_MOST_FLOPS_ON_CPU = 2e10
# The reference holds one request's K and V, their sizes and their temporaries, in float64.
_BYTES_A_GATHERED_VALUE = 48


class Lengths(NamedTuple):
    keys: Tensor
    queries: Tensor

    def in_round(self, number: int) -> "Lengths":
        order = rotation(self.keys, number)
        return Lengths(self.keys[order], self.queries[order])

    def seen(self, window: int | None) -> tuple[Tensor, Tensor]:
        """The first key that some query of each request sees, and the one after the last."""
        end = self.keys * (self.queries > 0)
        return (end - self.queries - window + 1).clamp_min(0) if window else end * 0, end


def _draw_lengths(case: PagedAxes) -> Lengths:
    fewest = 1 if case.mixed else case.most_queries
    if case.lengths == "skewed":
        is_long = torch.arange(case.seqs) == min(1, case.seqs - 1)
        keys = torch.where(is_long, case.seq_len, max(case.seq_len // _SKEW, fewest))
    else:
        keys = draw_lengths(case.lengths, case.seqs, case.seq_len, case.random / "keys", fewest)
    queries = torch.full_like(keys, case.most_queries)
    if case.mixed and case.q_len:
        drawn = (case.random / "queries").integers(case.most_queries, keys.shape) + 1
        queries[4::2] = drawn[4::2]
        queries[0::4], queries[2::5] = 1, 0
    return Lengths(keys.clamp_max(case.seq_len), queries.where(keys == 0, queries.minimum(keys)))


def _rows(case: PagedAxes, rows: int) -> Operands:
    """Q and the outputs."""
    heads, far = case.q_heads, case.far == "rows"
    q = tensor(case.dtype, token=rows, head=heads, dim=case.head_dim)
    out = tensor(case.dtype, role="output", token=rows, head=heads, dim=case.v_dim)
    lse = tensor("fp32", role="output", token=rows, head=heads)
    if case.strides == "fused":
        q = q.placed(strides=((heads + case.heads) * case.head_dim + case.heads * case.v_dim, case.head_dim, 1))
    elif case.strides == "transposed":
        q, out = (one.placed(strides=(one.shape[2], max(rows, 1) * one.shape[2], 1)) for one in (q, out))
    elif case.strides == "padded":
        q = q.placed(strides=dense_strides((rows, heads + 1, case.head_dim + _GAP)))
        out = out.placed(strides=dense_strides((rows, heads + 2, case.v_dim + 2 * _GAP)))
        lse = lse.placed(strides=(heads + _GAP, 1))
    return {"q": q.placed(far=far), "out": out.placed(far=far)} | ({"lse": lse} if case.lse else {})


class Batch:
    def __init__(self, case: PagedAxes) -> None:
        self.case, self.max_kv_len = case, case.seq_len + case.spare_len
        self.block_size = max(case.seq_len, 1) if case.layout == "contiguous" else case.block_size
        self.width = max(-(-self.max_kv_len // self.block_size), 1)
        self.max_q_len = case.most_queries + case.spare_q if case.q_len else 1
        room = self._reserve()
        self.lengths = _draw_lengths(case)
        used = self.entries_used(self.lengths)
        self.used_blocks = int((used.any(0) if case.shared_prefix else used).sum())
        self.blocks = case.first_block + max(self.used_blocks, 2) + tables.SPARE_BLOCKS
        self.rows = int(self.lengths.queries.sum())
        cache, rows = self._cache(), _rows(case, self.rows + case.spare_rows)
        data = cache | rows
        if case.odd_strides:
            data = {name: tensors.with_odd_strides(operand) for name, operand in data.items()}
        self.arguments: dict[str, Any] = data | self._tables() | self._options()
        self.cost = self._cost(cache, rows, room)

    def _reserve(self) -> int:
        case = self.case
        row = case.heads * (case.head_dim + case.v_dim)
        others = (
            min(case.seq_len // _SKEW + case.most_queries, case.most_seen)
            if case.lengths == "skewed"
            else case.most_seen
        )
        slots = (
            case.most_seen
            + max(case.seqs - 1, 0) * others
            + (2 * max(case.seqs, 1) + case.first_block) * self.block_size
        )
        queries = max(case.seqs * case.most_queries + case.spare_rows, 1) * case.q_heads * (case.head_dim + case.v_dim)
        trees = case.seqs * self.max_q_len**2 if case.tree != "none" else 0
        indices = (slots + case.seqs * (self.width + 1)) * INDEX_BYTES + 8 * trees
        return demand_memory(4 * slots * row + (case.most_seen * row + queries) * _BYTES_A_GATHERED_VALUE + indices)

    def entries_used(self, lengths: Lengths) -> Tensor:
        """Which entries of the table name a block with a key that is seen."""
        first, end = lengths.seen(self.case.window)
        entry = torch.arange(self.width)
        return (entry >= first[:, None] // self.block_size) & (entry * self.block_size < end[:, None])

    def _cache(self) -> Operands:
        case, scheme = self.case, SCHEMES.get(self.case.quant)
        dims = {"k_cache": case.head_dim} if case.k_only else {"k_cache": case.head_dim, "v_cache": case.v_dim}
        dims = {name: dim // (scheme.per_byte if scheme else 1) for name, dim in dims.items()}
        shape, dtype = (self.blocks, self.block_size, case.heads), scheme.dtype if scheme else case.dtype
        caches = tensors.caches(dims, dtype, case.layout, shape, role="input", far=case.far == "cache")
        parameters: Operands = {}
        for side, cache in zip("kv", caches.values() if scheme else (), strict=False):
            parameters |= tensors.parameters(case, side, cache, gaps=case.layout in ("padded", "mixed"))
        return caches | parameters

    def _tables(self) -> Operands:
        case, nodes = self.case, self.max_q_len
        by_head = tensor("fp32", head=case.q_heads)
        optional: dict[str, tuple[object, Operand]] = {
            "cu_q_lens": (case.q_len, tensor("int32", seq=case.seqs + 1)),
            "tree": (case.tree != "none", tensor("int32", dense=True, seq=case.seqs, node=nodes, word=-(-nodes // 32))),
            "sinks": (case.sinks, by_head),
            "alibi": (case.alibi, by_head),
        }
        return {
            "block_table": tensor("int32", dense=True, seq=case.seqs, entry=self.width),
            "kv_lens": tensor("int32", seq=case.seqs),
            **{name: operand for name, (wanted, operand) in optional.items() if wanted},
        }

    def _options(self) -> dict[str, Any]:
        case = self.case
        options = {name: getattr(case, name) for name in ("scale", "window", "softcap", "quant", "k_only")}
        v_head_dim = None if case.v_dim == case.head_dim else case.v_dim
        return options | {"max_kv_len": self.max_kv_len, "max_q_len": self.max_q_len, "v_head_dim": v_head_dim}

    def _cost(self, cache: Operands, rows: Operands, room: int) -> Cost:
        """A key is read once however many queries see it, and however many requests share it."""
        case, (first, end), queries = self.case, self.lengths.seen(self.case.window), self.lengths.queries
        keys = int((end - first).sum())
        if case.shared_prefix:
            keys = min(keys, self.used_blocks * self.block_size)
        key_bytes = sum(one.placed(shape=one.shape[2:]).bytes for one in cache.values() if len(one.shape) > 1)
        row_bytes = sum(one.placed(shape=one.shape[1:]).bytes for one in rows.values())
        # Causal queries see half of each other, and those of a tree at least themselves.
        among_new = (queries + 1) / 2 if case.tree == "none" else 1
        seen = (end - queries + among_new).double().clamp(0, case.window or 2**31)
        flops = 2 * case.q_heads * (case.head_dim + case.v_dim) * int((seen * queries).sum())
        return Cost(keys * key_bytes + self.rows * row_bytes, flops, case.dtype, room, flops > _MOST_FLOPS_ON_CPU)


batch_of = lru_cache(maxsize=4)(Batch)
