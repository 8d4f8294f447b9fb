"""paged_attention in plain PyTorch. No shape depends on the data, so it can be captured in a CUDA graph."""

import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kvbench.core.memory import bits_of
from kvbench.ops._kv.baseline_formats import Given, Rows, dequantize


class Problem(NamedTuple):
    """A batch in fp32, padded to the same queries and keys for each request. Dead keys are zeros."""

    q: Tensor  # [requests, KV heads, group, queries, dim]
    k: Tensor  # [requests, KV heads, 1, keys, dim]
    v: Tensor
    key: Tensor  # [requests, 1, 1, 1, keys]: the number of each in its request
    distance: Tensor  # [requests, 1, 1, queries, keys]: the key's position less the query's
    visible: Tensor


def _starts(a: Any) -> Tensor:
    return torch.arange(len(a.kv_lens) + 1, device=a.q.device) if a.cu_q_lens is None else a.cu_q_lens.long()


def _gather(a: Any, side: str, block: Tensor, row: Tensor, live: Tensor) -> Tensor:
    given = Given(*(getattr(a, f"{side}_{name}") for name in Given._fields))
    stored = [given.scale, given.zero] if given.scale is not None and given.scale.ndim > 1 else []
    parts = (part for part in (getattr(a, f"{side}_cache"), *stored) if part is not None)
    rows = Rows(*(bits_of(part)[block, row].view(part.dtype) for part in parts))
    return dequantize(rows, a.quant, given).float().where(live[..., None, None], 0).transpose(1, 2)[:, :, None]


def lay_out(a: Any) -> Problem:
    """`a` has the op's arguments as attributes."""
    device, starts, lengths = a.q.device, _starts(a), a.kv_lens.long()[:, None]
    query, page = torch.arange(a.max_q_len, device=device), a.k_cache.shape[1]
    cached, window = lengths - starts.diff()[:, None], a.window or 2**31
    key = (cached - window + 1).clamp_min(0) + torch.arange(min(a.max_kv_len, window + a.max_q_len) or 1, device=device)
    live = (key < lengths) & (cached < lengths)
    block = a.block_table.gather(1, (key // page).clamp_max(a.block_table.shape[1] - 1)).long() * live
    k = _gather(a, "k", block, key % page, live)
    v = k[..., : a.out.shape[2]] if a.k_only else _gather(a, "v", block, key % page, live)
    q = a.q[(starts[:-1, None] + query).clamp_max(len(a.q) - 1)].float()

    node = key - cached
    visible, distance = node[:, None] <= query[:, None], node[:, None] - query[:, None]
    if a.tree is not None:
        tree = a.tree[:, query.clamp_max(a.tree.shape[1] - 1)]
        bits = tree[:, :, (query // 32).clamp_max(tree.shape[2] - 1)] >> query % 32 & 1
        bits = bits * (query < starts.diff()[:, None, None]) | (query == query[:, None])
        depth, own = bits.sum(2) - 1, node.clamp(0, a.max_q_len - 1)
        visible = (node < 0)[:, None] | bits.gather(2, own[:, None].expand(-1, a.max_q_len, -1)).bool()
        distance = torch.where(node < 0, node, depth.gather(1, own))[:, None] - depth[..., None]
    visible = visible & live[:, None] & (distance > -window)
    q = q.unflatten(2, (k.shape[1], -1)).permute(0, 2, 3, 1, 4)
    return Problem(q, k, v, key[:, None, None, None], distance[:, None, None], visible[:, None, None])


def by_head(values: Tensor, problem: Problem) -> Tensor:
    return values.view(*problem.q.shape[1:3], 1, 1)


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, without a copy of K or V for each head of its group."""
    return (left.flatten(2, 3) @ right[:, :, 0]).unflatten(2, left.shape[2:4])


def scores_of(a: Any, problem: Problem) -> Tensor:
    score = product(problem.q, problem.k.mT) * a.scale
    if a.softcap is not None:
        score = a.softcap * (score / a.softcap).tanh()
    if a.alibi is not None:
        score = score + by_head(a.alibi, problem) * problem.distance
    return score.masked_fill(~problem.visible, -math.inf)


def softmax_of(a: Any, problem: Problem, score: Tensor) -> tuple[Tensor, Tensor]:
    """The probabilities, and the LSE with a last axis of 1."""
    sink = score.new_full((), -math.inf) if a.sinks is None else by_head(a.sinks, problem)
    peak = score.amax(4, keepdim=True).maximum(sink).nan_to_num(neginf=0.0)
    weights = (score - peak).exp()
    total = weights.sum(4, keepdim=True) + (sink - peak).exp()
    return weights / total.where(total != 0, 1), peak + total.log()


def deliver(a: Any, out: Tensor, lse: Tensor) -> None:
    starts, row = _starts(a), torch.arange(len(a.q), device=a.q.device)
    request = torch.searchsorted(starts[1:], row, right=True)
    index = request.clamp_max(len(out) - 1), (row - starts[request]).clamp_max(a.max_q_len - 1)
    for target, padded in (a.out, out), (None if a.lse is None else a.lse[..., None], lse):
        if target is not None:
            rows = padded.flatten(1, 2).transpose(1, 2)[index].to(target.dtype)
            target.copy_(rows.where((request < len(out))[:, None, None], target))


def has_work(a: Any) -> bool:
    return bool(len(a.q) and len(a.kv_lens) and a.max_q_len)


def paged_attention(**arguments: Any) -> None:
    if has_work(a := SimpleNamespace(**arguments)):
        problem = lay_out(a)
        probabilities, lse = softmax_of(a, problem, scores_of(a, problem))
        deliver(a, product(probabilities, problem.v), lse)
