"""The pattern `positions`, under which one key too many or too few cannot hide.

A right answer may be off by 2% of the sizes that went into it. So no output element may be the mean of more than a few
dozen values other than zero. Keys are dealt into *classes* that are that small. Each query head weighs one class
equally and the others at almost nothing, and a key's V is 1 in two places that tell it from the rest of its class.
"""

import torch
from torch import Tensor

from kvbench.core.lengths import running_totals
from kvbench.core.op import Round
from kvbench.ops.paged_attention.pages import Pages

_KEYS_AN_ELEMENT = 28
# What each bit in which a key's class differs from the head's takes off its score.
_PENALTY = 10.0


def _ranks(pages: Pages) -> Tensor:
    """Each slot's place among its owner's. Where there are more classes than heads, the early ones are watched.

    First come the keys around the queries and the window's edge, then those beside the roundest positions.
    """
    queries, boundary = pages.lengths.queries, (pages.position + 1) // 2 * 2
    edges = pages.between(pages.first - 2, pages.first + queries + 2)
    edges |= pages.between(pages.end - queries - 2, pages.end + 2)
    roundness = (boundary & -boundary).masked_fill(edges, 2**40)
    order = roundness.argsort(descending=True, stable=True)
    order = order[pages.owner[order].argsort(stable=True)]
    starts = running_totals(pages.owner.bincount())
    return torch.empty_like(order).index_copy_(0, order, torch.arange(len(order)) - starts[pages.owner[order]])


def _bits_of(numbers: Tensor, count: int) -> Tensor:
    """Two columns for each bit: the first is 1 if the bit is set, and the second if it is not."""
    bits = numbers[..., None] >> torch.arange(count) & 1
    return torch.stack([bits, 1 - bits], -1).flatten(-2).float()


def _watched(pages: Pages, classes: Tensor, round: Round) -> Tensor:
    """The class of each row's heads. Requests that share their keys, and rounds, take up where the last left off."""
    case = pages.case
    readers, reader = (case.seqs, pages.request_of_row) if case.shared_prefix else (1, pages.owner_of_row * 0)
    watcher = (round.number % 2 * readers + reader[:, None]) * case.q_heads + torch.arange(case.q_heads)
    return watcher % classes[pages.owner_of_row, None]


def draw_positions(pages: Pages, round: Round, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    case, rank = pages.case, _ranks(pages)
    # With k_only, V is part of K, whose last columns name the class.
    most_bits = case.head_dim // (8 if case.k_only else 2)
    columns = min(case.v_dim, case.head_dim - 2 * min(most_bits, 12)) if case.k_only else case.v_dim
    half = max(columns // 2, 1)
    key_class, within = rank // (_KEYS_AN_ELEMENT * half), rank % (_KEYS_AN_ELEMENT * half)
    bits = min(int(key_class.max()).bit_length(), most_bits, 12)
    classes = torch.ones(case.seqs + 2, dtype=torch.long).scatter_reduce(0, pages.owner, key_class + 1, "amax")

    q = torch.zeros(len(pages.owner_of_row), case.q_heads, case.head_dim)
    k, v = (torch.zeros(len(rank), dim, device=device) for dim in (case.head_dim, case.v_dim))
    # A key of the head's class meets only zeros in Q, so that rounding K cannot move its score.
    q[..., case.head_dim - 2 * bits :] = (_bits_of(_watched(pages, classes.clamp_max(2**bits), round), bits) - 1) * (
        _PENALTY / case.scale
    )
    k[:, case.head_dim - 2 * bits :] = _bits_of(key_class, bits).to(device)
    shift = round.number + pages.owner  # or one request's keys would do for another's
    places = torch.stack([(within + shift) % half, columns - 1 - (within + within // half + 2 * shift) % half], 1)
    v.scatter_(1, places.to(device), (key_class < 2**bits).float()[:, None].expand(-1, 2).to(device))
    by_head = torch.arange(case.heads, device=device)[:, None]
    if case.k_only:
        k[:, : case.v_dim] += v
    return q, k[:, None].expand(-1, case.heads, -1), v[:, None] * (1 + by_head % 4 / 4)
