"""XQA, which is TensorRT-LLM's decoding kernel, as FlashInfer builds it."""

from functools import cache

import torch
from flashinfer.decode import xqa_batch_decode_with_kv_cache
from torch import Tensor

from kvbench.core.declare import Staged, departs, staged
from kvbench.engines._paged import one_scale
from kvbench.engines._shared import refusing


@cache
def _workspace(device: torch.device) -> Tensor:
    return torch.zeros(512 << 20, dtype=torch.uint8, device=device)


@staged
@departs("fp8_products")
def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    kv_lens: Tensor,
    out: Tensor,
    scale: float,
    max_kv_len: int,
    *,
    window: int | None,
    sinks: Tensor | None,
    quant: str,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
) -> Staged:
    rows = len(kv_lens)
    attend = refusing(
        xqa_batch_decode_with_kv_cache,
        *(q[:rows], (k_cache, v_cache), _workspace(q.device), block_table, kv_lens, max_kv_len),
        bmm1_scale=scale * one_scale(quant, k_scale),
        bmm2_scale=one_scale(quant, v_scale),
        window_left=(window or 0) - 1,
        sinks=sinks,
        out=out[:rows],
    )
    return Staged(attend)
