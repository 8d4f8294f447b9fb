"""What rope_write asks of a user's own arguments."""

import torch

from kvbench.core.axes import demand
from kvbench.core.given import FLOATS, Given
from kvbench.core.tensors import dtype_name
from kvbench.ops._kv.contract import hold_caches, hold_rows
from kvbench.ops.kv_write.contract import hold_slots
from kvbench.ops.rope_write.transfer import RopeAndWrite

_NO_ANSWER = "the contract has no answer for that"


def hold_to_contract(given: Given) -> None:
    rows = hold_rows(given, ("key", "value"), "input", "token", "head")
    dim, dtypes = rows.dims[0], {"fp32", rows.dtype}
    count = len(given.tensor("key", FLOATS, role="inout", token=None, head=rows.heads, dim=dim))
    given.tensor("q", dtype_name(given["key"].dtype), role="inout", token=count, head=None, dim=dim)
    hold_slots(given, RopeAndWrite, *hold_caches(given, ("k_cache", "v_cache"), "output", rows))
    table, live = given.tensor("cos_sin", dtypes, position=None, dim=None), given["slots"].to(given["q"].device) >= 0
    start, rotary = given.whole("rope_start"), table.shape[1]
    demand(rotary and rotary % 2 == 0, f"cos_sin has {rotary} columns, but must have as many sines as cosines")
    demand(start + rotary <= dim, f"{rotary} elements from {start} on do not fit in a head of {dim}")
    positions = given.tensor("positions", ("int64", "int32"), token=len(live))
    given.require("positions", (positions >= 0) & (positions < len(table)), f"cos_sin has {len(table)} rows")
    used = torch.zeros_like(table[:, :1], dtype=torch.bool).index_fill_(0, positions.to(live.device)[live].long(), True)
    given.require("cos_sin", table.isfinite() | ~used, _NO_ANSWER)
    given.flag("interleaved")
    demand(given.real("eps") > 0, "eps must be above 0")
    for name in "q", "key":
        given.require(name, given[name][: len(live)].isfinite() | ~live[:, None, None], _NO_ANSWER)
        if given[norm := f"{name[0]}_norm"] is not None:
            given.require(norm, given.tensor(norm, dtypes, dim=dim).isfinite(), _NO_ANSWER)
