"""Which keys a request's queries see, and what the cache holds for them. All from a call's arguments."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kvbench.core.call import Call, Index
from kvbench.core.formats import SCHEMES
from kvbench.core.memory import bits_of
from kvbench.core.quant import Quantizer
from kvbench.ops._kv.storage import Storage, given_scaling
from kvbench.ops._trees import unpacked

FP32_EPS = 2.0**-23


class Requests(NamedTuple):
    first_row: Tensor
    queries: Tensor
    keys: Tensor
    first_seen: Tensor  # the earliest key that some query sees


def requests_of(given: Mapping[str, Any]) -> Requests:
    keys = given["kv_lens"].long()
    starts = torch.arange(len(keys) + 1, device=keys.device) if given["cu_q_lens"] is None else given["cu_q_lens"]
    queries = starts.long().diff()
    first_seen = keys * 0 if given["window"] is None else (keys - queries - given["window"] + 1).clamp_min(0)
    return Requests(starts[:-1].long(), queries, keys, first_seen)


class Rows(NamedTuple):
    """Of K or V, as float64 [requests, heads, keys, dim]."""

    values: Tensor
    sizes: Tensor  # what an error in reading each is in proportion to


def _read(call: Call, side: str, cells: tuple[Tensor, Tensor]) -> Rows:
    given, dtype = call.before, call.before["q"].dtype

    def part_of(name: str, index: Index) -> Tensor:
        return bits_of(given[name])[index].view(given[name].dtype)

    if given["quant"] == "none":
        values = part_of(f"{side}_cache", cells).double()
        return Rows(values, values.abs())
    scheme, device = SCHEMES[given["quant"]], given["q"].device
    scaling = given_scaling(given, side, len(cells[0]), given["k_cache"].shape[2], device)
    codes, scaling = Storage(scheme, side, f"{side}_cache", cells, call.departures).read(part_of, scaling)
    values = Quantizer(scheme, dtype, "nearest", device).load(codes, scaling)
    if scheme.rule not in ("affine", "minmax"):
        return Rows(values, values.abs())
    # A kernel may apply the zero after its products, which then hold the values without it.
    cancelled = scaling.zero.abs() + (128 * scaling.scale if scheme.rule == "affine" else 0)
    sizes = values.abs().maximum((values - scaling.zero).abs())
    return Rows(values, sizes + cancelled * (4 * FP32_EPS / torch.finfo(dtype).eps))


def read_keys(call: Call, request: Tensor, key: Tensor) -> tuple[Rows, Rows]:
    """K and V, exactly, of the keys [requests, keys] of these requests."""
    given, page = call.before, call.before["k_cache"].shape[1]
    cells = given["block_table"][request[:, None], key // page].long().flatten(), key.flatten() % page

    def side(name: str) -> Rows:
        return Rows(*(part.unflatten(0, key.shape).transpose(1, 2) for part in _read(call, name, cells)))

    k = side("k")
    return k, Rows(*(part[..., : given["out"].shape[2]] for part in k)) if given["k_only"] else side("v")


class Sight(NamedTuple):
    """Both are [requests, queries, keys]."""

    visible: Tensor
    distance: Tensor  # the key's position less the query's


def sight_of(given: Mapping[str, Any], request: Tensor, count: int, query: Tensor, key: Tensor) -> Sight:
    """For requests with `count` queries each, between those numbered `query` and the keys [requests, keys]."""
    node = key - (given["kv_lens"][request, None].long() - count)  # negative for a key that was there before
    if given["tree"] is None:
        distance = node[:, None] - query[:, None]
        visible = distance <= 0
    else:
        sees = unpacked(given["tree"][request, :count])[..., :count] | torch.eye(count, device=key.device).bool()
        depth, nearest = sees.sum(2) - 1, node.clamp(0, count - 1)
        distance = node.where(node < 0, depth.gather(1, nearest))[:, None] - depth[:, query, None]
        related = sees[:, query].gather(2, nearest[:, None].expand(-1, len(query), -1))
        visible = (related & (node < count)[:, None]) | (node < 0)[:, None]
    return Sight(visible if given["window"] is None else visible & (distance > -given["window"]), distance)
