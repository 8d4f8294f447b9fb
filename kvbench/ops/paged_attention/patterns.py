"""The `values` axis: Q for each row, and K and V for each slot, that provoke particular faults."""

import torch
from torch import Tensor

from kvbench.core.op import Round
from kvbench.core.random import Random
from kvbench.ops.paged_attention.pages import Pages
from kvbench.ops.paged_attention.positions import draw_positions

_LARGEST = 60_000.0  # of Q, which may be fp16


def _in_last_column(column: Tensor, rows: Tensor, rest: float = 0.0) -> Tensor:
    """The last is the one that V lacks in MLA."""
    rows = rows * rest
    rows[..., -1] = column.to(rows.device)
    return rows


def _spikes(pages: Pages, random: Random) -> Tensor:
    """For each slot and KV head, whether it is the one key that outweighs the rest: at an end, or at a tile's edge."""
    shape, first, last = (pages.case.seqs, pages.case.heads), pages.first[:, None], pages.end[:, None] - 1
    anywhere = first + (random / "key").integers(2**31, shape) % (last - first + 1).clamp_min(1)
    tile = 16 << (random / "tile").integers(6, shape)
    edge = anywhere // tile * tile - (random / "side").integers(2, shape)
    choice = (random / "choice").integers(4, shape)
    position = torch.where(choice == 0, first, torch.where(choice == 1, last, edge.clamp(first, last)))
    request, head = (last >= first).expand(shape).nonzero().unbind(1)
    spikes = torch.zeros(len(pages.owner), pages.case.heads, dtype=torch.bool)
    spikes[pages.slots_of(request, position[request, head]), head] = True
    return spikes


def draw_values(pages: Pages, round: Round, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """In fp32. K and V stay within what the usual static scales can hold, and Q makes the scores large."""
    case, random = pages.case, round.random
    if case.values == "positions":
        return draw_positions(pages, round, device)
    rows, slots = (len(pages.owner_of_row), case.q_heads), (len(pages.owner), case.heads)
    q, k = (random / "q").normal((*rows, case.head_dim), device), (random / "k").normal((*slots, case.head_dim), device)
    v = k[..., : case.v_dim] if case.k_only else (random / "v").normal((*slots, case.v_dim), device)
    gaps = ((random / "gaps").uniform(rows) * 9 / case.scale).clamp_max(_LARGEST)
    if case.values == "spike":  # all of the output comes from the small probabilities
        spikes = _spikes(pages, random / "spikes").to(device)
        v = (~spikes)[..., None] * (1 + v.abs() / 4)
        return _in_last_column(gaps, q), _in_last_column(spikes, _k_holding(v, k, case.k_only), 1.0), v
    if case.values == "rising":  # the running peak moves in each tile, by up to 9 in 64 keys
        ramp = (pages.position - pages.position.max() // 2) / max(int(pages.position.max()), 1) * 4
        steepness = (gaps * int(pages.position.max()) / 256).clamp_max(_LARGEST)
        return _in_last_column(steepness, q, 0.25), _in_last_column(ramp[:, None], k, 1.0), v
    if case.values == "outlier":  # a channel of Q that fp8 cannot hold, though the scores are modest
        outliers = 500 + 400 * (random / "outliers").uniform(rows)
        return _in_last_column(outliers, q), _in_last_column(k[..., -1] / (400 * case.scale), k, 1.0), v
    if case.values == "large":
        return q * 1024, k, v
    if case.values == "negative":
        return q + 128, k / 128 - 2, v
    if case.values == "sunken":  # all keys have one V, so the answer is certain however the scores are rounded
        depth = torch.tensor([2.0**2, 2.0**15])[torch.arange(case.q_heads) % 2 ^ round.number % 2].expand(rows)
        v = v[:1].expand_as(v)
        floor = torch.tensor(-(2.0**15))
        return _in_last_column(depth, q), _in_last_column(floor, _k_holding(v, k, case.k_only), 1.0), v
    if case.values == "extremes":  # a wider dtype's would overflow a right kernel's running sum
        v = (random / "v").extremes(v.shape, torch.float16, device).float() / (1 if case.quant == "none" else 2)
        return (q * 0, _k_holding(v, k, True), v) if case.k_only else (q, k, v)
    return q, k, v


def _k_holding(v: Tensor, k: Tensor, k_only: bool) -> Tensor:
    return torch.cat([v, k[..., v.shape[2] :]], 2) if k_only else k
