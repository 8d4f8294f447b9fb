"""A rope_write to start from."""

import torch
from torch import Tensor


def rope_write(
    q: Tensor,
    key: Tensor,
    value: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slots: Tensor,
    positions: Tensor,
    cos_sin: Tensor,
) -> None:
    """Rotate each head of `q` in place, and write the rotated `key` and the plain `value` to the caches.

    q                 [rows, Hq, D], fp32, fp16 or bf16
    key, value        [rows, H, D]; `key` may be changed, and `value` may not
    k_cache, v_cache  [blocks, P, H, D]: row i goes to cache[slots[i] // P, slots[i] % P]
    slots, positions  [T], int64 or int32, with T at most rows; a row with a negative slot is padding, and its q is free
    cos_sin           [positions, R], fp32 or q's dtype: R/2 cosines, then R/2 sines. Element i pairs with i + R/2

    Only the first R elements of a head are rotated. Each tensor has its own strides, and only the last axis is always
    dense. Name more arguments, such as `q_norm` or `quant`, to be given the cases that need them.
    """
    token = (slots >= 0).nonzero()[:, 0]
    cos, sin = cos_sin[positions[token], None].float().chunk(2, 2)
    for rows in q, key:
        first, second = rows[token, :, : cos_sin.shape[1]].float().chunk(2, 2)
        turned = torch.cat([first * cos - second * sin, second * cos + first * sin], 2)
        rows[token, :, : cos_sin.shape[1]] = turned.to(rows.dtype)
    cells = slots[token] // k_cache.shape[1], slots[token] % k_cache.shape[1]
    k_cache[cells], v_cache[cells] = key[token], value[token]
