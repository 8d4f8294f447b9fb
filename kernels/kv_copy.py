"""Copy blocks, or single tokens, of every layer between pools of KV cache."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._arguments import Constant
from ._checks import INT32, checked, require
from ._custom_op import register
from ._device import cdiv, chip_of, power_of_two
from ._launch import Launch
from ._plans import Launches, planned
from ._specs import Pointer, Spec, pointer_to

__all__ = ["kv_copy"]

# As integers, which keeps every NaN's payload.
_RAW = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class _Pool(NamedTuple):
    data: Pointer
    page: Constant
    layer: Constant  # this and the rest are strides
    block: Constant
    row: Constant
    head: Constant


@dataclass(frozen=True)
class _Plan:
    """A pair's elements are numbered through all layers, in the source's order, so no lane idles on any head size."""

    layers: int
    rows: int  # of a block, or 1 for a slot
    heads: int
    k_dim: int
    v_dim: int  # 0 without V
    by_slot: bool
    head_major: bool
    tile_pairs: int
    tile_elements: int
    tiles: int  # for one pair's elements


@triton.jit
def _cells(pool: tl.tuple, place: tl.tensor, element: tl.tensor, DIM: tl.constexpr, PLAN: tl.constexpr) -> tl.tensor:
    line = element // DIM
    layer, line = line // (PLAN.rows * PLAN.heads), line % (PLAN.rows * PLAN.heads)
    row = line % PLAN.rows if PLAN.head_major else line // PLAN.heads
    head = line // PLAN.rows if PLAN.head_major else line % PLAN.heads
    within = layer.to(tl.int64) * pool.layer + row.to(tl.int64) * pool.row + head.to(tl.int64) * pool.head
    start = place // pool.page * pool.block + place % pool.page * pool.row if PLAN.by_slot else place * pool.block
    return pool.data + start + within + element % DIM


@triton.jit(do_not_specialize=["listed"])
def _kv_copy(
    k: tl.tuple, v: tl.tuple, pairs: tl.tensor, count: tl.tensor, listed: tl.tensor, PLAN: tl.constexpr
) -> None:
    """`k` and `v` are each a source and a target."""
    pair = (tl.program_id(0) // PLAN.tiles).to(tl.int64) * PLAN.tile_pairs + tl.arange(0, PLAN.tile_pairs)[:, None]
    element = tl.program_id(0) % PLAN.tiles * PLAN.tile_elements + tl.arange(0, PLAN.tile_elements)[None, :]
    lines: tl.constexpr = PLAN.layers * PLAN.rows * PLAN.heads
    live = pair < listed
    source, target = (
        tl.load(pairs + 2 * pair, live, 0).to(tl.int64),
        tl.load(pairs + 2 * pair + 1, live, 0).to(tl.int64),
    )
    if count is not None:
        live &= pair < tl.load(count)
    has_k, has_v = live & (element < lines * PLAN.k_dim), live & (element < lines * PLAN.v_dim)
    keys = tl.load(_cells(k[0], source, element, PLAN.k_dim, PLAN), has_k)
    if PLAN.v_dim > 0:  # loaded before K is stored, so that both are in flight together
        values = tl.load(_cells(v[0], source, element, PLAN.v_dim, PLAN), has_v)
        tl.store(_cells(v[1], target, element, PLAN.v_dim, PLAN), values, has_v)
    tl.store(_cells(k[1], target, element, PLAN.k_dim, PLAN), keys, has_k)


def _pool(tensor: Spec) -> _Pool:
    require(tensor.dtype.itemsize in _RAW, f"a pool has dtype {tensor.dtype}, but must have 8, 16, 32 or 64 bits")
    require(tensor.shape[2] > 0, "a pool has blocks of no tokens")
    return _Pool(
        tensor.view(_RAW[tensor.dtype.itemsize]).pointer, *map(Constant, (tensor.shape[2], *tensor.strides[:4]))
    )


@planned(listed="pairs")
def _launch(
    src_k: Spec,
    src_v: Spec | None,
    dst_k: Spec,
    dst_v: Spec | None,
    pairs: Spec,
    count: Spec | None,
    *,
    by_slot: bool,
    k_only: bool,
) -> Launches:
    device = checked("pairs", pairs, ("pairs", 2), (torch.int64, torch.int32), dense=True).device
    if count is not None:
        checked("count", count, (1,), INT32, device)
    layers, _, page, heads, k_dim = checked(
        "src_k", src_k, ("layers", "blocks", "block size", "heads", "head size")
    ).shape
    checked("dst_k", dst_k, (layers, "blocks", "block size" if by_slot else page, heads, k_dim), (src_k.dtype,))
    require(device in (src_k.device, dst_k.device), f"pairs is on {device}, and neither pool is")
    v, v_dim = None, 0
    if k_only:
        require(src_v is None and dst_v is None, "with k_only, src_v and dst_v must be None")
    else:
        source = checked("src_v", src_v, (*src_k.shape[:4], "head size"), device=src_k.device)
        target = checked("dst_v", dst_v, (*dst_k.shape[:4], source.shape[4]), (source.dtype,), dst_k.device)
        v, v_dim = (_pool(source), _pool(target)), source.shape[4]
    rows, chip = 1 if by_slot else page, chip_of(device)
    elements = layers * rows * heads * max(k_dim, v_dim)
    require(elements <= 2**30, f"a pair names {elements} elements of a pool, but may name at most 2^30")
    require(k_dim > 0, "src_k has heads of no elements")
    # One load of each side a thread. The interpreter pays by the program, not by the element.
    most = 1 << 17 if chip.interpreted else 2048 // src_k.dtype.itemsize
    tile, head_major = min(power_of_two(elements), most), src_k.strides[3] > src_k.strides[2]
    tiling = most // tile, tile, cdiv(elements, tile)
    plan = _Plan(layers, rows, heads, k_dim, v_dim, by_slot, head_major, *tiling)
    arguments = (_pool(src_k), _pool(dst_k)), v, pairs.pointer, pointer_to(count)

    def launches(listed: int) -> list[Launch]:
        return [Launch(_kv_copy, cdiv(listed, plan.tile_pairs) * plan.tiles, device, *arguments, listed, plan)]

    return launches


def kv_copy(
    src_k: Tensor,
    src_v: Tensor | None,
    dst_k: Tensor,
    dst_v: Tensor | None,
    pairs: Tensor,
    *,
    by_slot: bool = False,
    count: Tensor | None = None,
    k_only: bool = False,
) -> None:
    """Copy block `pairs[i, 0]` of the pools [layers, blocks, P, H, D] to block `pairs[i, 1]`, for i below `count`.

    With `by_slot` the pairs name tokens. One end may be pinned host memory, which the kernel then reads or writes.
    """
    for name, pool in ("src_k", src_k), ("src_v", src_v), ("dst_k", dst_k), ("dst_v", dst_v):
        if isinstance(pool, Tensor) and isinstance(pairs, Tensor) and pool.device != pairs.device:
            cause = f"{name} is on {pool.device}, but must be on {pairs.device} or in pinned host memory"
            require(pool.is_cpu and pool.is_pinned(), cause)
    _launch(src_k, src_v, dst_k, dst_v, pairs, count, by_slot=bool(by_slot), k_only=bool(k_only))


register(kv_copy, changes="dst_k dst_v")
