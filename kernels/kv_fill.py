"""Fill a KV cache from padded prompts, with an attention window and sink tokens."""

import triton
import triton.language as tl
from torch import Tensor

from ._checks import INT32, checked, require
from ._custom_op import register
from ._device import cdiv
from ._division import divide, reciprocal_of
from ._kv.move import read_tile, tile_of_program, write_tile
from ._kv.transfer import (
    STORED_SCALES,
    Transfer,
    block_length,
    is_head_major,
    linear,
    scales_of,
    sides_present,
    strided,
)
from ._launch import Launch
from ._plans import Launches, planned
from ._prefetch import prefetch_share, prefetches_tables
from ._specs import Spec, pointer_to

__all__ = ["kv_fill"]


@triton.jit(do_not_specialize=["seqs", "padded_length", "tiles", "per_tiles", "width"])
def _kv_fill(
    k: tl.tuple,
    v: tl.tuple,
    seq_lens: tl.tensor,
    table: tl.tensor,
    seqs: tl.tensor,
    padded_length: tl.tensor,
    tiles: tl.tensor,
    per_tiles: tl.tensor,
    width: tl.tensor,
    block_size: tl.tensor,
    ring: tl.tuple,
    V_SIDE: tl.constexpr,
    READ_AHEAD: tl.constexpr,
    PLAN: tl.constexpr,
) -> None:
    tile, within, head = tile_of_program(tl.program_id(0), PLAN)
    seq = divide(tile, per_tiles)
    token = (tile - seq * tiles) * PLAN.tile_tokens + within
    if PLAN.inline_ptx and prefetches_tables():
        prefetch_share(seq_lens, seqs)
        prefetch_share(table, seqs.to(tl.int64) * 2 * width)
    length = tl.minimum(tl.load(seq_lens + seq), padded_length)
    position = token
    if ring is not None:  # the grid covers only the window: the sinks, then the last tokens
        sinks, window, ring_start, ring_length, per_ring = ring
        token += tl.where(token < sinks, 0, tl.maximum(length - window, 0))
        turns = divide(token - sinks, per_ring)
        position = tl.where(token < sinks, token, ring_start + token - sinks - turns * ring_length)
    position = tl.maximum(position, 0)  # a dividend known not to be negative needs fewer instructions
    source = (seq + tl.zeros_like(token), token)
    room = position < width * block_size
    if table is None:
        k_to = (source[0], position)
        v_to = k_to
    else:
        entry = table + seq.to(tl.int64) * 2 * width + position // block_size
        k_to = (tl.load(entry, room), position % block_size)
        v_to = (tl.load(entry + V_SIDE * width, room), position % block_size)
    live = room & (token < length)
    loaded = read_tile(k, v, source, source, head, token < padded_length if READ_AHEAD else live, PLAN)
    write_tile(k, v, loaded, k_to, v_to, head, live, PLAN)


def _ring(window: int, sinks: int, block_size: int, width: int, paged: bool) -> tuple[int, ...]:
    """The sinks, the window, and the ring's first position, its length and the reciprocal of that."""
    require(0 <= sinks < window, f"sinks is {sinks}, but must be at least 0 and below the window, {window}")
    gap = -sinks % block_size if paged else 0
    spare_block = block_size if paged and (width - 1) * block_size >= window + gap else 0
    length = window - sinks + spare_block
    return sinks, window, sinks + gap, length, reciprocal_of(length)


@planned(seqs="key value seq_lens block_table")
def _launch(
    key: Spec,
    value: Spec | None,
    k_cache: Spec,
    v_cache: Spec | None,
    seq_lens: Spec,
    block_table: Spec | None,
    *scales: Spec | None,
    contiguous: bool,
    window: int | None,
    sinks: int,
    quant: str,
    k_only: bool,
    v_head_dim: int | None,
) -> Launches:
    seqs, heads, padded_length, _ = checked("key", key, ("sequences", "heads", "length", "head size")).shape
    transfer = Transfer("key", key, heads, quant, v_head_dim, decodes=False)
    checked("seq_lens", seq_lens, (seqs,), INT32, key.device)
    if contiguous:
        require(block_table is None, "with contiguous, block_table must be None")
        width = 1
    else:
        width = checked("block_table", block_table, (seqs, 2, "width"), INT32, key.device, dense=True).shape[2]
    blocks = {}
    block_size: int | str = "block size"
    for side in sides_present(k_only, value=value, v_cache=v_cache):
        name, source, cache = ("key", key, k_cache) if side == "k" else ("value", value, v_cache)
        plain = transfer.plain(name, source, (seqs, heads, padded_length, transfer.dims[side]))
        coded = transfer.cache(side, f"{side}_cache", cache, block_size)
        blocks[side], block_size = coded.shape[:2]
        sequence, head, token, _ = plain.strides
        prompts = linear(plain.pointer, sequence, token, head)
        transfer.add(side, prompts, strided(coded), coded.shape[:2], scales_of(side, scales))
    page, ring = coded.shape[1], None
    if window is None:
        require(sinks == 0, "sinks needs a window")
    else:
        ring = _ring(window, sinks, page, width, paged=not contiguous)
        needed = min(padded_length, window) + (ring[2] - sinks if padded_length > sinks else 0)
        require(needed <= width * page, f"the window needs {needed} positions, but a sequence has {width * page}")
    transfer.split_lone_keys()
    kept = min(padded_length, window or padded_length)
    v_side = 0 if k_only else 1  # the tail of a lone K goes to K's blocks

    def launches(seqs: int) -> list[Launch]:
        for side, count in blocks.items():
            require(not contiguous or count >= seqs, f"{side}_cache has {count} blocks for {seqs} sequences")
        tiling = transfer.tiling(seqs * kept, is_head_major(coded) and kept >= 16)
        tiles = cdiv(kept, tiling.tokens)
        grid = seqs, padded_length, tiles, reciprocal_of(tiles)
        # Where latency is all that counts, padding is read too: then the rows need not wait for their lengths.
        constants = block_length(page), ring, v_side, tiling.one_wave and ring is None
        arguments = seq_lens.pointer, pointer_to(block_table), *grid, width, *constants
        return [transfer.launch(_kv_fill, tiling, seqs * tiles, *arguments)]

    return launches


def kv_fill(
    key: Tensor,
    value: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor | None,
    seq_lens: Tensor,
    block_table: Tensor | None,
    *,
    contiguous: bool = False,
    window: int | None = None,
    sinks: int = 0,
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
    """Write the first `seq_lens[b]` tokens of `key` and `value` [B, H, S, D] into caches [blocks, P, H, D].

    `block_table` [B, 2, M] names K's blocks and V's. With `contiguous` it is None, and sequence b has block b.
    With `window`, only the first `sinks` and the last `window - sinks` tokens are kept, the latter in a ring.
    """
    scales = k_scale, k_zero, k_global_scale, v_scale, v_zero, v_global_scale
    tensors = key, value, k_cache, v_cache, seq_lens, block_table, *scales
    _launch(
        *tensors,
        contiguous=contiguous,
        window=window,
        sinks=sinks,
        quant=quant,
        k_only=k_only,
        v_head_dim=v_head_dim,
    )


register(kv_fill, changes=f"k_cache v_cache {STORED_SCALES}")
