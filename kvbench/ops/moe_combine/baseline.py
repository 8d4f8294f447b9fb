"""moe_combine in plain PyTorch."""

from torch import Tensor


def moe_combine(
    rows: Tensor, pick_to_row: Tensor, weights: Tensor, out: Tensor, *, shared: Tensor | None, scale: float
) -> None:
    if len(out):
        terms = rows[pick_to_row].float() * weights[..., None]
        total = terms.where(pick_to_row[..., None] >= 0, 0).sum(1) * scale
        out.copy_(total if shared is None else total + shared)
