"""moe_dispatch in plain PyTorch. No shape depends on the data, so it can be captured in a CUDA graph."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from kvbench.core.memory import bits_of


def moe_dispatch(
    x: Tensor, pick_to_row: Tensor, rows: Tensor, *, quant: str, row_scales: Tensor | None, group: int
) -> None:
    """Each row fetches its token. A row that no pick has is free, and gets the first."""
    if not (pick_to_row.numel() and len(rows)):
        return
    token = torch.arange(pick_to_row.numel(), device=x.device) // pick_to_row.shape[1]
    sources = token.new_zeros(len(rows) + 1).scatter_(0, pick_to_row.flatten().long() + 1, token)[1:]
    if row_scales is not None:
        groups = pad(x.float(), (0, -x.shape[1] % group)).unflatten(1, (-1, group))
        scales = (groups.abs().amax(2, keepdim=True) / 448).clamp_min(2.0**-120)
        x = (groups / scales).clamp(-448, 448).flatten(1)[:, : x.shape[1]].to(rows.dtype)
        row_scales.copy_(scales[sources, :, 0])
    bits_of(rows).copy_(bits_of(x)[sources])
