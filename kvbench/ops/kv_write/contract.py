"""What kv_write asks of a user's own arguments."""

from kvbench.core.axes import demand
from kvbench.core.formats import SCHEMES
from kvbench.core.given import Given
from kvbench.core.tensors import DTYPES
from kvbench.ops._kv.contract import Rows, cache_dtype, hold_caches, hold_cells, hold_parameters, hold_rows
from kvbench.ops.kv_write.transfer import Write


def _hold_packed_caches(given: Given, rows: Rows) -> tuple[int, int]:
    demand(given["quant"] == "none" or not SCHEMES[given["quant"]].stored, "packed_keys takes no stored scales")
    dtype = cache_dtype(given, rows)
    chunks, rest = divmod(rows.dims[0], width := 16 // DTYPES[dtype][1])
    demand(not rest, f"packed_keys needs a head size that is a multiple of {width}")
    keys = given.tensor("k_cache", dtype, role="output", block=None, head=rows.heads, chunk=chunks, row=None, dim=width)
    blocks, size = keys.shape[0], keys.shape[3]
    demand(size, "k_cache has blocks of no tokens")
    if given["k_only"]:
        given.absent("v_cache", "with k_only")
    else:
        given.tensor("v_cache", dtype, role="output", block=blocks, head=rows.heads, dim=rows.dims[1], row=size)
    hold_parameters(given, rows, "output", blocks, size)
    return blocks, size


def hold_to_contract(given: Given) -> None:
    rows = hold_rows(given, ("key", "value"), "input", "token", "head")
    if given.flag("packed_keys"):
        blocks, size = _hold_packed_caches(given, rows)
    else:
        blocks, size = hold_caches(given, ("k_cache", "v_cache"), "output", rows)
    hold_slots(given, Write, blocks, size)


def hold_slots(given: Given, transfer: type[Write], blocks: int, size: int) -> None:
    slots, count = given.tensor("slots", ("int64", "int32"), token=None).long(), len(given["key"])
    demand(len(slots) <= count, f"slots has {len(slots)} entries, but key has only {count} rows")
    given.require("slots", slots < blocks * size, f"that is out of range: the cache has {blocks * size} slots")
    hold_cells(given, transfer.route(given.values, given.departures), "slots", written=True, unit=size)
