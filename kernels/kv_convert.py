"""Move sequences between two KV caches of different block lengths."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._checks import INT32, checked, require
from ._custom_op import register
from ._device import cdiv
from ._division import divide, reciprocal_of
from ._kv.block_lists import BlockList, describe_cache, first_block
from ._kv.move import read_tile, tile_of_program, write_tile
from ._kv.search import owner_of, search_shape
from ._kv.transfer import STORED_SCALES, Transfer, block_length, is_head_major, scales_of, sides_present
from ._launch import Launch
from ._plans import Launches, planned
from ._prefetch import prefetch_share, prefetches_tables
from ._specs import Pointer, Spec

__all__ = ["kv_convert"]

_Cache = Tensor | Sequence[Tensor]
_BLOCKS = ("blocks", "block size", "heads", "head size")
# Reading ahead wastes the rest of each sequence's last block.
_LONGEST_READ_AHEAD = 64


class _Table(NamedTuple):
    """How one of the two caches finds a token."""

    blocks: Pointer
    totals: Pointer
    block_size: Any
    k_addresses: Pointer | None
    v_addresses: Pointer | None


@triton.jit
def _block_at(addresses: tl.tensor, block: tl.tensor, live: tl.tensor, tensor: tl.tuple) -> tl.tensor:
    """For blocks allocated apart: the distance from the first, counted in the block stride."""
    if addresses is not None:
        distance = tl.load(addresses + block, live) - tensor.data.to(tl.int64)
        block = distance // (tensor.block * (tensor.data.dtype.element_ty.primitive_bitwidth // 8))
    return block


@triton.jit(do_not_specialize=["seqs", "tiles", "per_tiles", "src_entries", "dst_entries", "src_blocks"])
def _kv_convert(
    k: tl.tuple,
    v: tl.tuple,
    src: tl.tuple,
    dst: tl.tuple,
    seq_lens: tl.tensor,
    seqs: tl.tensor,
    tiles: tl.tensor,
    per_tiles: tl.tensor,
    src_entries: tl.tensor,
    dst_entries: tl.tensor,
    src_blocks: tl.tensor,
    FOLLOW_SRC: tl.constexpr,
    READ_AHEAD: tl.constexpr,
    FAN: tl.constexpr,
    LEVELS: tl.constexpr,
    PLAN: tl.constexpr,
) -> None:
    tile, within, head = tile_of_program(tl.program_id(0), PLAN)
    lead = src if FOLLOW_SRC else dst
    entry = divide(tile, per_tiles)
    row = (tile - entry * tiles) * PLAN.tile_tokens + within
    if PLAN.inline_ptx and prefetches_tables():
        prefetch_share(src.totals, seqs + 1)
        prefetch_share(dst.totals, seqs + 1)
        prefetch_share(seq_lens, seqs)
        prefetch_share(src.blocks, src_entries)
        prefetch_share(dst.blocks, dst_entries)
    if READ_AHEAD:  # any block of the cache may be read, so its rows need not wait for the search
        block = tl.load(src.blocks + entry) + tl.zeros_like(row)
        readable = (block >= 0) & (block < src_blocks) & (row < src.block_size)
        loaded = read_tile(k, v, (block, row), (block, row), head, readable, PLAN)
    seq = owner_of(entry, lead.totals, seqs, 0, FAN, LEVELS)
    src_first = tl.load(src.totals + seq)
    dst_first = tl.load(dst.totals + seq)
    token = (entry - (src_first if FOLLOW_SRC else dst_first)) * lead.block_size + row
    live = (row < lead.block_size) & (token >= 0) & (token < tl.load(seq_lens + seq))
    token = tl.maximum(token, 0)  # a dividend known not to be negative needs fewer instructions
    if READ_AHEAD:  # or the assembler would move the loads of the rows below this one
        tl.debug_barrier()
    dst_block = tl.load(dst.blocks + dst_first + token // dst.block_size, live)
    if not READ_AHEAD:
        src_block = tl.load(src.blocks + src_first + token // src.block_size, live)
        k_from = (_block_at(src.k_addresses, src_block, live, k.src), token % src.block_size)
        v_from = k_from
        if PLAN.v_dim > 0:
            v_from = (_block_at(src.v_addresses, src_block, live, v.src), k_from[1])
        loaded = read_tile(k, v, k_from, v_from, head, live, PLAN)
    k_to = (_block_at(dst.k_addresses, dst_block, live, k.dst), token % dst.block_size)
    v_to = k_to
    if PLAN.v_dim > 0:
        v_to = (_block_at(dst.v_addresses, dst_block, live, v.dst), k_to[1])
    write_tile(k, v, loaded, k_to, v_to, head, live, PLAN)


def _table(
    end: str, table: Spec, totals: Spec, pointers: Spec | None, blocks: list[int], size: int, seq_lens: Spec
) -> _Table:
    """`blocks` is how many K has at this end, and V."""
    device = seq_lens.device
    checked(f"{end}_table", table, ("entries",), INT32, device)
    checked(f"{end}_cu_block_counts", totals, (len(seq_lens) + 1,), INT32, device)
    if pointers is None:
        return _Table(table.pointer, totals.pointer, block_length(size), None, None)
    for count in blocks:
        checked(f"{end}_pointers", pointers, (len(blocks), count), (torch.int64,), device)
    last_row = pointers.pointer.plus((len(blocks) - 1) * pointers.strides[0])
    return _Table(table.pointer, totals.pointer, block_length(size), pointers.pointer, last_row)


@planned(seqs="seq_lens src_cu_block_counts dst_cu_block_counts", src_entries="src_table", dst_entries="dst_table")
def _launch(
    src_k: Spec,
    src_v: Spec | None,
    dst_k: Spec,
    dst_v: Spec | None,
    src_table: Spec,
    dst_table: Spec,
    src_cu_block_counts: Spec,
    dst_cu_block_counts: Spec,
    seq_lens: Spec,
    src_pointers: Spec | None,
    dst_pointers: Spec | None,
    *scales: Spec | None,
    block_lists: tuple[tuple[str, BlockList], ...],
    dequantize: bool,
    quant: str,
    k_only: bool,
    v_head_dim: int | None,
) -> Launches:
    """A cache that `block_lists` names is only its first block here."""
    caches = {"src_k": src_k, "src_v": src_v, "dst_k": dst_k, "dst_v": dst_v}
    lists, apart = dict(block_lists), {"src": src_pointers is not None, "dst": dst_pointers is not None}
    coded_end, plain_end = ("src", "dst") if dequantize else ("dst", "src")
    model = checked(f"{plain_end}_k", caches[f"{plain_end}_k"], _BLOCKS)
    transfer = Transfer(f"{plain_end}_k", model, model.shape[2], quant, v_head_dim, decodes=dequantize)
    stored_scales = transfer.form.scaling in ("absmax", "minmax", "group")
    require(not (stored_scales and apart[coded_end]), f"a cache in {quant} must be one tensor, as its scales are")
    require(model.shape[1] > 0, f"{plain_end}_k has blocks of no tokens")
    checked("seq_lens", seq_lens, ("sequences",), INT32, model.device)
    counts: dict[str, list[int]] = {"src": [], "dst": []}
    coded_size: int | str = "block size"
    for side in sides_present(k_only, src_v=src_v, dst_v=dst_v):
        names = {"src": f"src_{side}", "dst": f"dst_{side}"}
        blocks = {end: checked(name, caches[name], _BLOCKS) for end, name in names.items()}
        shape = ("blocks", model.shape[1], transfer.heads, transfer.dims[side])
        blocks[plain_end] = transfer.plain(names[plain_end], blocks[plain_end], shape)
        blocks[coded_end] = transfer.cache(side, names[coded_end], blocks[coded_end], coded_size)
        coded_size = blocks[coded_end].shape[1]
        source, target = (describe_cache(blocks[end], lists.get(name)) for end, name in names.items())
        transfer.add(side, source, target, blocks[coded_end].shape[:2], scales_of(side, scales))
        for end, name in names.items():
            counts[end].append(lists[name].length if apart[end] else len(blocks[end]))
    src_size, dst_size = blocks["src"].shape[1], blocks["dst"].shape[1]
    src = _table("src", src_table, src_cu_block_counts, src_pointers, counts["src"], src_size, seq_lens)
    dst = _table("dst", dst_table, dst_cu_block_counts, dst_pointers, counts["dst"], dst_size, seq_lens)

    if not lists:
        transfer.split_lone_keys()
    head_major = any(map(is_head_major, blocks.values())) and min(src_size, dst_size) >= 16

    def launches(seqs: int, src_entries: int, dst_entries: int) -> list[Launch]:
        # The lengths are on the device, so the grid covers one table: the one that leaves fewer programs idle.
        tiling = transfer.tiling(min(src_entries * src_size, dst_entries * dst_size), head_major)
        src_tiles, dst_tiles = cdiv(src_size, tiling.tokens), cdiv(dst_size, tiling.tokens)
        follow_src = src_entries * src_tiles <= dst_entries * dst_tiles
        entries, tiles = (src_entries, src_tiles) if follow_src else (dst_entries, dst_tiles)
        read_ahead = follow_src and not apart["src"] and src_size <= _LONGEST_READ_AHEAD
        sizes = seqs, tiles, reciprocal_of(tiles), src_entries, dst_entries, min(counts["src"])
        arguments = src, dst, seq_lens.pointer, *sizes, follow_src, read_ahead, *search_shape(seqs)
        return [transfer.launch(_kv_convert, tiling, entries * tiles if seqs else 0, *arguments)]

    return launches


def kv_convert(
    src_k: _Cache,
    src_v: _Cache | None,
    dst_k: _Cache,
    dst_v: _Cache | None,
    src_table: Tensor,
    dst_table: Tensor,
    src_cu_block_counts: Tensor,
    dst_cu_block_counts: Tensor,
    seq_lens: Tensor,
    *,
    dequantize: bool = False,
    src_pointers: Tensor | None = None,
    dst_pointers: Tensor | None = None,
    quant: str = "none",
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    k_zero: Tensor | None = None,
    v_zero: Tensor | None = None,
    k_only: bool = False,
    k_global_scale: Tensor | None = None,
    v_global_scale: Tensor | None = None,
    v_head_dim: int | None = None,
) -> None:
    """Copy the first `seq_lens[b]` tokens of each sequence between caches [blocks, P, H, D], each with its own P.

    Token t of sequence b lies in block `table[cu_block_counts[b] + t // P]`, row `t % P`. `quant` is the format of the
    destination, or with `dequantize`, of the source. With `*_pointers` [2, blocks], that end's caches are lists of
    [P, H, D] tensors, allocated apart, and the pointers are their addresses.
    """
    caches = {"src_k": src_k, "src_v": src_v, "dst_k": dst_k, "dst_v": dst_v}
    lists = {}
    for end, pointers in ("src", src_pointers), ("dst", dst_pointers):
        if pointers is not None:
            for name in [f"{end}_k"] if k_only else [f"{end}_k", f"{end}_v"]:
                caches[name], lists[name] = first_block(name, caches[name])
    tables = src_table, dst_table, src_cu_block_counts, dst_cu_block_counts, seq_lens, src_pointers, dst_pointers
    scales = k_scale, k_zero, k_global_scale, v_scale, v_zero, v_global_scale
    _launch(
        *caches.values(),
        *tables,
        *scales,
        block_lists=tuple(lists.items()),
        dequantize=dequantize,
        quant=quant,
        k_only=k_only,
        v_head_dim=v_head_dim,
    )


# The compiler may hand an op a copy of a tensor, which a table of addresses would not follow.
register(
    kv_convert,
    changes=f"dst_k dst_v {STORED_SCALES}",
    without=("src_pointers", "dst_pointers"),
    types={"src_k": Tensor, "src_v": Tensor | None, "dst_k": Tensor, "dst_v": Tensor | None},
)
