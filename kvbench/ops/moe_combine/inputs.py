"""Turns bell-shaped inputs into a case's pattern, with NaN in all that counts for nothing."""

from collections.abc import Mapping

import torch
from torch import Tensor

from kvbench.core.op import Round
from kvbench.ops._moe.row_tables import draw_rows_of_picks
from kvbench.ops.moe_combine import CombineAxes


def fill(case: CombineAxes, tensors: Mapping[str, Tensor], round: Round) -> None:
    rows, weights = tensors["rows"], tensors["weights"].abs_()
    table = draw_rows_of_picks(case, round).to(rows.device)
    if case.repeated:
        table[:, -1] = table[:, 0]
    if case.values == "lopsided":  # a sum in 16 bits would lose all that follows the first
        rows.abs_()
        weights.fill_(1)[:, 0] = 2 / torch.finfo(torch.float16 if case.dtype == "fp32" else rows.dtype).eps
    elif case.values == "extremes":  # a wider dtype's would overflow a right kernel's sum
        rows.copy_((round.random / "extremes").extremes(rows.shape, torch.float16, rows.device))
    unused = torch.ones(case.rows, dtype=torch.bool, device=rows.device).index_fill_(0, table[table >= 0], False)
    rows.masked_fill_(unused[:, None], torch.nan)
    weights.masked_fill_(table < 0, torch.nan)
    tensors["pick_to_row"].copy_(table)
