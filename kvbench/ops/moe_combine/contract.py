"""What moe_combine asks of a user's own arguments."""

import torch

from kvbench.core.given import FLOATS, Given
from kvbench.core.tensors import dtype_name
from kvbench.ops._moe.row_tables import hold_table

_NO_ANSWER = "the contract has no answer for that"


def hold_to_contract(given: Given) -> None:
    rows = given.tensor("rows", FLOATS, row=None, dim=None)
    dtype, hidden = dtype_name(rows.dtype), rows.shape[1]
    tokens = len(given.tensor("out", dtype, role="output", token=None, dim=hidden))
    table = hold_table(given, tokens, len(rows))
    weights = given.tensor("weights", FLOATS, token=tokens, pick=table.shape[1])
    given.require("weights", weights.isfinite() | (table < 0), _NO_ANSWER)
    used = torch.zeros(len(rows), 1, dtype=torch.bool, device=rows.device).index_fill_(0, table[table >= 0], True)
    given.require("rows", rows.isfinite() | ~used, _NO_ANSWER)
    if given["shared"] is not None:
        given.require("shared", given.tensor("shared", dtype, token=tokens, dim=hidden).isfinite(), _NO_ANSWER)
    given.real("scale")
