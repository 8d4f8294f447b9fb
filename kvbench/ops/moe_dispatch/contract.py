"""What moe_dispatch asks of a user's own arguments."""

from kvbench.core.axes import demand
from kvbench.core.given import FLOATS, Given
from kvbench.core.tensors import dtype_name
from kvbench.ops._moe.row_tables import hold_table


def hold_to_contract(given: Given) -> None:
    x, plain = given.tensor("x", FLOATS, token=None, dim=None), given.choice("quant", ("none", "fp8_group")) == "none"
    tokens, hidden = x.shape
    demand(hidden, "x has rows of no values")
    rows = len(given.tensor("rows", dtype_name(x.dtype) if plain else "fp8_e4m3", role="output", row=None, dim=hidden))
    if plain:
        given.absent("row_scales", "with quant none")
    else:
        groups = -(-hidden // given.whole("group", 1))
        given.tensor("row_scales", "fp32", role="output", dense=None, row=rows, group=groups)
    table = hold_table(given, tokens, rows)
    used = table[table >= 0].sort().values
    for row in used[1:][used.diff() == 0][:1].tolist():
        raise ValueError(f"pick_to_row gives row {row} to two picks")
