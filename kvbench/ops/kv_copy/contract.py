"""What kv_copy asks of a user's own arguments."""

from typing import Any

import torch

from kvbench.core.axes import demand
from kvbench.core.given import Given
from kvbench.core.tensors import DTYPES, dtype_name
from kvbench.ops.kv_copy.judge import live_pairs


def _hold_side(given: Given, side: str, by_slot: bool) -> bool:
    """Returns whether its two ends are one pool."""
    source = given.tensor(f"src_{side}", DTYPES, layer=None, block=None, row=None, head=None, dim=None)
    layers, _, page, heads, dim = source.shape
    sizes: dict[str, Any] = {
        "layer": layers,
        "block": None,
        "row": None if by_slot else page,
        "head": heads,
        "dim": dim,
    }
    target = given.tensor(f"dst_{side}", dtype_name(source.dtype), role="output", **sizes)
    demand(page and target.shape[2], "a pool has blocks of no tokens")
    if same := bool(source.numel()) and not target.is_meta and source.data_ptr() == target.data_ptr():
        given.tensor(f"dst_{side}", dtype_name(source.dtype), role="inout", **sizes)
    return same


def hold_to_contract(given: Given) -> None:
    by_slot, sides = given.flag("by_slot"), "k" if given.flag("k_only") else "kv"
    one_pool = [_hold_side(given, side, by_slot) for side in sides]
    for end in "src", "dst":
        if sides == "k":
            given.absent(f"{end}_v", "with k_only")
        else:
            demand(given[f"{end}_v"].shape[:4] == given[f"{end}_k"].shape[:4], f"{end}_v must have {end}_k's blocks")
    listed = len(given.tensor("pairs", ("int64", "int32"), dense=True, pair=None, end=2))
    if given["count"] is not None:
        count = given.tensor("count", "int32", entry=1)
        given.require("count", (count >= 0) & (count <= listed), f"there are {listed} pairs")
    pairs = live_pairs(given.values)
    room = [given[name].shape[1] * (given[name].shape[2] if by_slot else 1) for name in ("src_k", "dst_k")]
    rule = f"the pools have {room[0]} and {room[1]} {'slots' if by_slot else 'blocks'}"
    given.require("pairs", (pairs >= 0) & (pairs < pairs.new_tensor(room)), rule)
    sources, targets = pairs.unbind(1)
    ordered = targets.sort().values
    for place in ordered[1:][ordered.diff() == 0][:1].tolist():
        raise ValueError(f"pairs has the target {place} twice")
    for place in targets[torch.isin(targets, sources) & any(one_pool)][:1].tolist():
        raise ValueError(f"pairs has {place} as a source and as a target, within one pool")
