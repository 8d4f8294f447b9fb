"""Fills the tokens group by group, with the KV ops' patterns."""

from collections.abc import Mapping

from torch import Tensor

from kvbench.core.op import Round
from kvbench.ops._kv.patterns import draw_rows
from kvbench.ops._moe.row_tables import draw_rows_of_picks
from kvbench.ops.moe_dispatch import DispatchAxes
from kvbench.ops.moe_dispatch.judge import quantizer_for, scaling_of


def fill(case: DispatchAxes, tensors: Mapping[str, Tensor], round: Round) -> None:
    x, shape = tensors["x"], (case.tokens, case.groups, min(case.group, case.hidden))
    quantizer = None if case.quant == "none" else quantizer_for(x)
    groups = draw_rows(case.values, shape, x.dtype, quantizer, scaling_of(x.new_ones(1)), round.random / "x")
    x.copy_(groups.flatten(1)[:, : case.hidden])
    tensors["pick_to_row"].copy_(draw_rows_of_picks(case, round))
