"""`pick_to_row`, as an input."""

import torch
from torch import Tensor

from kvbench.core.given import Given
from kvbench.core.op import Round
from kvbench.ops._kv.tables import shuffled_with_ends
from kvbench.ops._moe.row_axes import RowAxes


def draw_rows_of_picks(case: RowAxes, round: Round) -> Tensor:
    """Distinct rows in no order. One token's picks are the first to be skipped."""
    picks = case.tokens * case.top_k
    table = shuffled_with_ends(case.rows, round.number, round.random / "rows")[:picks]
    order = (round.random / "remote").permutation(picks)
    lonely = order // case.top_k == order[:1] // case.top_k
    table[torch.cat([order[lonely], order[~lonely]])[: case.remote_picks]] = -1
    return table.view(case.tokens, case.top_k)


def hold_table(given: Given, tokens: int, rows: int) -> Tensor:
    table = given.tensor("pick_to_row", "int32", dense=True, token=tokens, pick=None)
    given.require("pick_to_row", (table >= -1) & (table < rows), f"must be -1 or one of the {rows} rows")
    return table.long()
