"""What paged_attention asks of a user's own arguments."""

import torch
from torch import Tensor

from kvbench.core.axes import demand
from kvbench.core.formats import GROUP, SCHEMES
from kvbench.core.given import FLOATS, Given
from kvbench.core.lengths import tokens_of
from kvbench.core.memory import bits_of
from kvbench.core.tensors import dtype_name
from kvbench.ops._kv.contract import Rows, hold_caches, hold_cells
from kvbench.ops._kv.side import Move
from kvbench.ops.paged_attention.keys import Requests, requests_of

_NO_ANSWER = "the contract has no answer for that"


def _hold_heads(given: Given) -> int:
    """Q, the outputs and the caches. Returns the tokens in a block."""
    quant, k_only = given.choice("quant", ("none", *SCHEMES)), given.flag("k_only")
    q = given.tensor("q", FLOATS, token=None, head=None, dim=None)
    (rows, heads, dim), dtype = q.shape, dtype_name(q.dtype)
    stated = None if given["v_head_dim"] is None else given.whole("v_head_dim", 1)
    v_dim = given.tensor(
        "out", dtype, role="output", token=rows, head=heads, dim=stated or (None if k_only else dim)
    ).shape[2]
    demand(heads and dim and v_dim, f"q has shape {list(q.shape)}, with no head or an empty one")
    demand(not k_only or v_dim <= dim, f"with k_only, out's head size of {v_dim} cannot exceed q's {dim}")
    unit = {"int4_token": 2, "nvfp4": GROUP}.get(quant, 1)
    demand(dim % unit == v_dim % unit == 0, f"a head's size must be a multiple of {unit} for {quant}")
    cache = given["k_cache"]
    kv_heads = cache.shape[2] if isinstance(cache, Tensor) and cache.ndim == 4 else heads
    demand(kv_heads and heads % kv_heads == 0, f"k_cache's {kv_heads} heads do not divide q's {heads}")
    if given["lse"] is not None:
        given.tensor("lse", "fp32", role="output", token=rows, head=heads)
    for name in ("alibi", "sinks"):
        if given[name] is not None:
            given.require(name, given.tensor(name, "fp32", head=heads).isfinite(), _NO_ANSWER)
    dims = (dim,) if k_only else (dim, v_dim)
    return hold_caches(given, ("k_cache", "v_cache"), "input", Rows(dtype, kv_heads, dims))[1]


def _hold_lengths(given: Given, page: int) -> Requests:
    keys, rows = given.tensor("kv_lens", "int32", seq=None), len(given["q"])
    room = given.tensor("block_table", "int32", dense=True, seq=len(keys), entry=None).shape[1] * page
    given.require("kv_lens", keys >= 0, "cannot be negative")
    given.require("kv_lens", keys <= given.whole("max_kv_len"), f"max_kv_len is {given['max_kv_len']}")
    given.require("kv_lens", keys <= room, f"a row of block_table covers {room}")
    if given["cu_q_lens"] is None:
        demand(len(keys) <= rows, f"there are {len(keys)} requests, but only {rows} rows in q")
    else:
        given.running_totals("cu_q_lens", rows, "rows in q", len(keys))
    if given["window"] is not None:
        given.whole("window", 1)
    requests = requests_of(given.values)
    most, limit = max(requests.queries.tolist(), default=0), given.whole("max_q_len")
    demand(most <= limit, f"max_q_len is {limit}, but a request has {most} queries")
    given.require("kv_lens", (keys >= requests.queries) | (keys == 0), "must count the request's new tokens too")
    if given["tree"] is not None:
        nodes, words = given.tensor("tree", "int32", dense=True, seq=len(keys), node=None, word=None).shape[1:]
        demand(nodes >= most, f"tree has {nodes} nodes, but a request has {most} queries")
        demand(words == -(-nodes // 32), f"tree has {words} words a node, but {nodes} nodes take {-(-nodes // 32)}")
    return requests


def _hold_finite(given: Given, name: str, cells: tuple[Tensor, Tensor]) -> None:
    if given[name] is not None and given[name].ndim > 2 and given[name].dtype.is_floating_point:
        rows = bits_of(given[name])[cells].view(given[name].dtype).float()
        for key in (~rows.isfinite().flatten(1).all(1)).nonzero()[:1, 0].tolist():
            raise ValueError(f"{name}{[int(index[key]) for index in cells]} is seen and not finite; {_NO_ANSWER}")


def hold_to_contract(given: Given) -> None:
    page = _hold_heads(given)
    requests = _hold_lengths(given, page)
    given.real("scale")
    demand(given["softcap"] is None or given.real("softcap") > 0, "softcap must be above 0; None turns it off")
    padding = (requests.keys == 0).repeat_interleave(requests.queries).to(given["q"].device)
    given.require("q", given["q"][: len(padding)].isfinite() | padding[:, None, None], _NO_ANSWER)
    request, step = tokens_of((requests.keys - requests.first_seen).where(requests.queries > 0, 0))
    key = requests.first_seen[request] + step
    cells = given["block_table"][request, key // page].long(), key % page
    moves = [Move(f"{side}_cache", cells, "out", (torch.arange(len(key)),)) for side in "kv"]
    hold_cells(given, moves, "block_table", written=False)
    for name in (f"{side}_{part}" for side in "kv" for part in ("cache", "scale", "zero")):
        _hold_finite(given, name, cells)
