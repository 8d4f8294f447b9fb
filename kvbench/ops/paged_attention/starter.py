"""A paged_attention to start from."""

import torch
from torch import Tensor


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    kv_lens: Tensor,
    out: Tensor,
    scale: float,
    max_kv_len: int,
) -> None:
    """Decoding: row b of `q` attends to the first `kv_lens[b]` keys of request b, with the scores `scale * q.k`.

    q, out            [rows, Hq, D], fp32, fp16 or bf16; rows past the last request are dead, and stay as they are
    k_cache, v_cache  [blocks, P, H, D]; query head h uses KV head h // (Hq / H)
    block_table       [B, M], int32: key j lies in block block_table[b, j // P], row j % P
    kv_lens           [B], int32; a request with no key is padding, and its row of `out` is free
    max_kv_len        no request has more keys

    Each tensor has its own strides, and only the last axis is always dense. Rows of the cache past a request's end may
    hold NaN, and entries of the table past it any number. Name more arguments, such as `window` or `cu_q_lens`, to be
    given the cases that need them: `kvbench ops paged_attention` lists them.
    """
    page, heads = k_cache.shape[1:3]
    for length in set(kv_lens.tolist()) - {0}:
        requests, key = (kv_lens == length).nonzero()[:, 0], torch.arange(length, device=q.device)
        cells = block_table[requests][:, key // page].long(), key % page
        keys, values = (cache[cells].float().transpose(1, 2) for cache in (k_cache, v_cache))
        queries = q[requests].float().unflatten(1, (heads, -1))
        out[requests] = ((queries @ keys.mT * scale).softmax(3) @ values).flatten(1, 2).to(out.dtype)
