"""XQA, which is TensorRT-LLM's decoding kernel, as FlashInfer builds it."""

from functools import cache, partial

import torch
from flashinfer.decode import xqa_batch_decode_with_kv_cache
from torch import Tensor

from kvbench.core.declare import Staged, departs, staged, supports
from kvbench.engines._paged import HostScales
from kvbench.engines._shared import with_refusals


@cache
def _workspace(device: torch.device) -> Tensor:
    return torch.zeros(512 << 20, dtype=torch.uint8, device=device)


@staged
@supports(replays=0)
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
    rows, scales = len(kv_lens), HostScales(quant, k_scale, v_scale)
    attend = partial(
        with_refusals(xqa_batch_decode_with_kv_cache),
        *(q[:rows], (k_cache, v_cache), _workspace(q.device), block_table, kv_lens, max_kv_len),
        window_left=(window or 0) - 1,
        sinks=sinks,
        out=out[:rows],
    )
    return Staged(lambda: attend(bmm1_scale=scale * scales.k, bmm2_scale=scales.v), scales.read)
