"""kv_copy in plain PyTorch. Within a device no shape depends on the data, so it can be captured in a CUDA graph."""

import torch
from torch import Tensor

from kvbench.core.memory import bits_of


def _cells(pool: Tensor, places: Tensor, by_slot: bool) -> tuple[slice | Tensor, ...]:
    places = places.to(pool.device)
    return (slice(None), places // pool.shape[2], places % pool.shape[2]) if by_slot else (slice(None), places)


def kv_copy(
    src_k: Tensor,
    src_v: Tensor,
    dst_k: Tensor,
    dst_v: Tensor,
    pairs: Tensor,
    *,
    by_slot: bool,
    count: Tensor | None,
    k_only: bool,
) -> None:
    """A dead pair repeats the first. If that is dead too, each puts back what place 0 holds."""
    pairs = pairs.long()
    if count is not None:
        live = torch.arange(len(pairs), device=pairs.device)[:, None] < count
        pairs = pairs.where(live, pairs[:1] * live[:1])
    for source, target in [(src_k, dst_k), (src_v, dst_v)][: 1 if k_only else 2]:
        cells = _cells(target, pairs[:, 1], by_slot)
        moved = bits_of(source)[_cells(source, pairs[:, 0], by_slot)].to(target.device)
        if count is not None:
            moved = moved.where(count.to(target.device) > 0, bits_of(target)[cells])
        bits_of(target)[cells] = moved
