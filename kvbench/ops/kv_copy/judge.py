"""Judges the targets, bit for bit. Nothing else may change."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from kvbench.core.call import Call, Index
from kvbench.core.faults import Fault
from kvbench.core.memory import bits_of
from kvbench.core.strays import first_true


def live_pairs(given: Mapping[str, Any]) -> Tensor:
    return given["pairs"][: None if given["count"] is None else int(given["count"])].long()


def cells_of(pool: Tensor, places: Tensor, by_slot: bool) -> Index:
    return (slice(None), places // pool.shape[2], places % pool.shape[2]) if by_slot else (slice(None), places)


def judge_copy(call: Call) -> Iterator[Fault]:
    given, by_slot = call.before, call.before["by_slot"]
    sources, targets = live_pairs(given).unbind(1)
    for side in "k" if given["k_only"] else "kv":
        source, name = given[f"src_{side}"], f"dst_{side}"
        wanted, index = bits_of(source)[cells_of(source, sources, by_slot)], cells_of(given[name], targets, by_slot)
        if (wrong := bits_of(call.take(name, index)) != wanted).any():
            pair = first_true(wrong)[1]
            about = f"for pair {pair}, from {'slot' if by_slot else 'block'} {int(sources[pair])}"
            yield call.fault(name, wrong, wanted.view(source.dtype), index=index, about=about)
