"""Scatter new tokens into a paged KV cache."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._arguments import Constant
from ._checks import checked, require
from ._custom_op import register
from ._device import cdiv
from ._kv.move import read_tile, tile_of_program, write_tile
from ._kv.transfer import STORED_SCALES, Strided, Transfer, block_length, scales_of, sides_present, strided, token_rows
from ._launch import Launch
from ._plans import Launches, planned
from ._specs import Spec

__all__ = ["kv_write"]

# A longer batch is taken to be mostly prompts, whose slots come in runs. Only the speed depends on that.
_LARGEST_DECODING_STEP = 1024


@triton.jit(do_not_specialize=["tokens"])
def _kv_write(
    k: tl.tuple,
    v: tl.tuple,
    slots: tl.tensor,
    tokens: tl.tensor,
    block_size: tl.tensor,
    RUNS: tl.constexpr,
    PLAN: tl.constexpr,
) -> None:
    program = tl.program_id(0)
    if RUNS:
        # A scattered token fills little of a sector. Taken head by head, the sectors stay in the L2 until full.
        tiles, middle = tl.num_programs(0) // PLAN.head_tiles, slots + tokens // 2
        if tl.load(middle + 1) != tl.load(middle) + 1:
            program = program % tiles * PLAN.head_tiles + program // tiles
    tile, within, head = tile_of_program(program, PLAN)
    token = tile * PLAN.tile_tokens + within
    # Padding rows are read too: then the rows need not wait for their slots.
    readable = token < tokens
    slot = tl.load(slots + token, readable, -1)
    loaded = read_tile(k, v, (token, 0), (token, 0), head, readable, PLAN)
    if RUNS:
        first = tl.load(slots + tile * PLAN.tile_tokens)
        # One aligned run of slots lets a transposed V be stored in whole vectors.
        if (first >= 0) & (first % PLAN.tile_tokens == 0) & (tl.max((slot != first + within).to(tl.int32)) == 0):
            row = (first % block_size).to(tl.int32) // PLAN.tile_tokens * PLAN.tile_tokens + within
            run = (first // block_size + tl.zeros_like(within), row)
            write_tile(k, v, loaded, run, run, head, tl.full(within.shape, True, tl.int1), PLAN)
            return
    known = tl.maximum(slot, 0)  # a dividend known not to be negative needs fewer instructions
    target = (known // block_size, known % block_size)
    write_tile(k, v, loaded, target, target, head, slot >= 0, PLAN)


def _packed_cache(
    transfer: Transfer, side: str, cache: Spec | None, block_size: int | str
) -> tuple[Strided, tuple[int, ...]]:
    """The cache, with its number of blocks and their size."""
    heads, dim = transfer.heads, transfer.dims[side]
    if side == "k":
        found = transfer.coded("k_cache", cache, ("blocks", heads, "head size / x", block_size, "x"))
        chunk_length = found.shape[4]
        require(found.shape[2] * chunk_length == dim, f"k_cache {list(found.shape)} does not hold head size {dim}")
    else:
        found, chunk_length = transfer.coded("v_cache", cache, ("blocks", heads, dim, block_size)), 1
    require(found.shape[3] > 0, f"{side}_cache has blocks of no tokens")
    block, head, chunk, row = map(Constant, found.strides[:4])
    return Strided(found.pointer, block, row, head, chunk, Constant(chunk_length)), found.shape[::3]


@planned(tokens="slots", key_rows="key", value_rows="value")
def _launch(
    key: Spec,
    value: Spec | None,
    k_cache: Spec,
    v_cache: Spec | None,
    slots: Spec,
    *scales: Spec | None,
    quant: str,
    k_only: bool,
    v_head_dim: int | None,
    packed_keys: bool,
) -> Launches:
    heads = checked("key", key, ("rows", "heads", "head size")).shape[1]
    transfer = Transfer("key", key, heads, quant, v_head_dim, decodes=False)
    checked("slots", slots, ("tokens",), (torch.int64, torch.int32), key.device)
    require(not packed_keys or transfer.form.per_byte == 1, f"packed_keys cannot hold {quant}")
    block_size: int | str = "block size"
    for side in sides_present(k_only, value=value, v_cache=v_cache):
        name, source, cache = ("key", key, k_cache) if side == "k" else ("value", value, v_cache)
        plain = transfer.plain(name, source, ("rows", heads, transfer.dims[side]))
        if packed_keys:
            target, pages = _packed_cache(transfer, side, cache, block_size)
        else:
            coded = transfer.cache(side, f"{side}_cache", cache, block_size)
            target, pages = strided(coded), coded.shape[:2]
        block_size = pages[1]
        transfer.add(side, token_rows(plain), target, pages, scales_of(side, scales))
    transfer.split_lone_keys()
    page = pages[1]

    def launches(tokens: int, key_rows: int, value_rows: int) -> list[Launch]:
        require(tokens <= key_rows, f"there are {tokens} slots, but key has only {key_rows} rows")
        require(k_only or tokens <= value_rows, f"there are {tokens} slots, but value has only {value_rows} rows")
        prompts = packed_keys and tokens > _LARGEST_DECODING_STEP
        tiling = transfer.tiling(tokens, head_major=packed_keys and tokens > 256, scatters=True, transposes=prompts)
        runs = prompts and page % tiling.tokens == 0
        arguments = slots.pointer, tokens, block_length(page), runs
        return [transfer.launch(_kv_write, tiling, cdiv(tokens, tiling.tokens), *arguments)]

    return launches


def kv_write(
    key: Tensor,
    value: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor | None,
    slots: Tensor,
    *,
    quant: str = "none",
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    k_zero: Tensor | None = None,
    v_zero: Tensor | None = None,
    k_only: bool = False,
    k_global_scale: Tensor | None = None,
    v_global_scale: Tensor | None = None,
    v_head_dim: int | None = None,
    packed_keys: bool = False,
) -> None:
    """Write row i of `key` and `value` [rows, H, D] to `cache[slots[i] // P, slots[i] % P]` of [blocks, P, H, D].

    A negative slot writes nothing. With `packed_keys` the caches are [blocks, H, D / x, P, x] and [blocks, H, D, P].
    """
    scales = k_scale, k_zero, k_global_scale, v_scale, v_zero, v_global_scale
    tensors = key, value, k_cache, v_cache, slots, *scales
    _launch(*tensors, quant=quant, k_only=k_only, v_head_dim=v_head_dim, packed_keys=packed_keys)


register(kv_write, changes=f"k_cache v_cache {STORED_SCALES}")
