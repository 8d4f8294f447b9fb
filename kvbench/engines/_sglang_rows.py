"""SGLang's kernels that move whole rows. Paths in the comments are under sglang/kernels/ops, or else sglang."""

import torch
from torch import Tensor

from kvbench.core.declare import Staged, staged
from kvbench.engines._shared import decline_unless, imported, refusing

_EXPERT_ROWS = "sglang.kernels.ops.moe.ep_moe_kernels"


def _copy_settings(row_bytes: int) -> tuple[dict[str, int], int]:
    """As srt/mem_cache/memory_pool.py, _init_kv_copy_and_warmup, chooses them, and the most tokens in a launch."""
    tile = 512 if row_bytes >= 8192 else 256 if row_bytes >= 4096 else 128
    settings = {"bytes_per_tile": tile, "byte_tiles": -(-row_bytes // tile), "num_warps": 8 if tile == 512 else 4}
    return settings, 128 if tile == 512 else 256


@staged
def kv_copy(
    src_k: Tensor, src_v: Tensor, dst_k: Tensor, dst_v: Tensor, pairs: Tensor, *, by_slot: bool, k_only: bool
) -> Staged:
    """It moves tokens, so a block is given as its slots."""
    # kvcache/cache_move.py: a layer has one address. srt/mem_cache/memory_pool.py asserts that it is contiguous.
    decline_unless(src_k.data_ptr() == dst_k.data_ptr(), "copies within one pool")
    layers = [layer for pool in ([src_k] if k_only else [src_k, src_v]) for layer in pool]
    decline_unless(all(layer.is_contiguous() for layer in layers), "takes contiguous layers")
    addresses = torch.tensor([layer.data_ptr() for layer in layers], dtype=torch.uint64, device=pairs.device)
    row_bytes = torch.tensor([layer[0, 0].nbytes for layer in layers], device=pairs.device)
    settings, most = _copy_settings(int(row_bytes.max()))
    run = 1 if by_slot else src_k.shape[2]
    slots = pairs.new_empty((2, len(pairs), run), dtype=torch.int64)
    move = imported("sglang.kernels.ops.kvcache.cache_move", "copy_all_layer_kv_cache_func")
    calls = [
        refusing(move, addresses, row_bytes, targets, sources, count, 1 << (count - 1).bit_length(), settings)
        for sources, targets in slots.flatten(1).split(most, 1)
        if (count := len(sources))
    ]
    within = torch.arange(run, device=pairs.device)
    return Staged(lambda: [call() for call in calls], lambda: slots.copy_(pairs.T[..., None].long() * run + within))


@staged
def moe_dispatch(x: Tensor, pick_to_row: Tensor, rows: Tensor) -> Staged:
    permute = imported(_EXPERT_ROWS, "deepep_permute_triton_kernel")[(len(x),)]
    sizes = pick_to_row.shape[1], x.shape[1]
    return Staged(refusing(permute, x, rows, pick_to_row, pick_to_row, None, *sizes, BLOCK_SIZE=512))  # it reads no ids


@staged
def moe_combine(rows: Tensor, pick_to_row: Tensor, weights: Tensor, out: Tensor, *, scale: float) -> Staged:
    combine = imported(_EXPERT_ROWS, "post_reorder_deepgemm")
    return Staged(refusing(combine, rows, out, pick_to_row, pick_to_row, weights, weights.shape[1], *out.shape, scale))
