"""Read sequences out of a paged KV cache into packed rows."""

import triton
import triton.language as tl
from torch import Tensor

from ._checks import INT32, checked
from ._custom_op import register
from ._kv.move import read_tile, tile_of_program, write_tile
from ._kv.search import owner_of, search_shape
from ._kv.transfer import Transfer, block_length, is_head_major, scales_of, sides_present, strided, token_rows
from ._launch import Launch
from ._plans import Launches, planned
from ._prefetch import prefetch_share, prefetches_tables
from ._specs import Spec, pointer_to

__all__ = ["kv_gather"]


@triton.jit(do_not_specialize=["seqs", "rows", "width"])
def _kv_gather(
    k: tl.tuple,
    v: tl.tuple,
    table: tl.tensor,
    cu_seq_lens: tl.tensor,
    starts: tl.tensor,
    seqs: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    block_size: tl.tensor,
    FAN: tl.constexpr,
    LEVELS: tl.constexpr,
    PLAN: tl.constexpr,
) -> None:
    tile, within, head = tile_of_program(tl.program_id(0), PLAN)
    if PLAN.inline_ptx and prefetches_tables():
        prefetch_share(cu_seq_lens, seqs + 1)
        prefetch_share(starts, seqs)
        prefetch_share(table, seqs.to(tl.int64) * width)
    seq = owner_of(tile, cu_seq_lens, seqs, PLAN.tile_tokens, FAN, LEVELS)
    begin = tl.load(cu_seq_lens + seq)
    end = tl.minimum(tl.load(cu_seq_lens + seq + 1), rows)
    token = (tile - seq - begin // PLAN.tile_tokens) * PLAN.tile_tokens + within
    live = (token >= 0) & (begin + token < end)
    position = token
    if starts is not None:
        position += tl.load(starts + seq)
    position = tl.maximum(position, 0)  # a dividend known not to be negative needs fewer instructions
    block = tl.load(table + seq.to(tl.int64) * width + position // block_size, live)
    source, target = (block, position % block_size), (begin + token, 0)
    write_tile(k, v, read_tile(k, v, source, source, head, live, PLAN), target, target, head, live, PLAN)


@planned(rows="key value", seqs="block_table cu_seq_lens starts")
def _launch(
    k_cache: Spec,
    v_cache: Spec | None,
    block_table: Spec,
    cu_seq_lens: Spec,
    key: Spec,
    value: Spec | None,
    starts: Spec | None,
    *scales: Spec | None,
    quant: str,
    k_only: bool,
    v_head_dim: int | None,
) -> Launches:
    rows, heads, _ = checked("key", key, ("rows", "heads", "head size")).shape
    transfer = Transfer("key", key, heads, quant, v_head_dim, decodes=True)
    seqs, width = checked("block_table", block_table, ("sequences", "width"), INT32, key.device, dense=True).shape
    checked("cu_seq_lens", cu_seq_lens, (seqs + 1,), INT32, key.device)
    if starts is not None:
        checked("starts", starts, (seqs,), INT32, key.device)
    block_size: int | str = "block size"
    for side in sides_present(k_only, value=value, v_cache=v_cache):
        name, target, cache = ("key", key, k_cache) if side == "k" else ("value", value, v_cache)
        plain = transfer.plain(name, target, (rows, heads, transfer.dims[side]))
        coded = transfer.cache(side, f"{side}_cache", cache, block_size)
        block_size = coded.shape[1]
        transfer.add(side, strided(coded), token_rows(plain), coded.shape[:2], scales_of(side, scales))
    transfer.split_lone_keys()
    tables = block_table.pointer, cu_seq_lens.pointer, pointer_to(starts)

    def launches(rows: int, seqs: int) -> list[Launch]:
        tiling = transfer.tiling(rows, is_head_major(coded) and rows >= 16 * seqs)
        tiles = rows // tiling.tokens + seqs if seqs and rows else 0
        arguments = *tables, seqs, rows, width, block_length(coded.shape[1]), *search_shape(seqs)
        return [transfer.launch(_kv_gather, tiling, tiles, *arguments)]

    return launches


def kv_gather(
    k_cache: Tensor,
    v_cache: Tensor | None,
    block_table: Tensor,
    cu_seq_lens: Tensor,
    key: Tensor,
    value: Tensor | None,
    *,
    starts: Tensor | None = None,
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
    """Set row `cu_seq_lens[b] + i` of `key` and `value` [rows, H, D] to token `starts[b] + i` of sequence b.

    The caches are [blocks, P, H, D] and `block_table` is [B, M]. Rows past the last sequence stay as they are.
    """
    scales = k_scale, k_zero, k_global_scale, v_scale, v_zero, v_global_scale
    tensors = k_cache, v_cache, block_table, cu_seq_lens, key, value, starts, *scales
    _launch(*tensors, quant=quant, k_only=k_only, v_head_dim=v_head_dim)


register(kv_gather, changes="key value")
