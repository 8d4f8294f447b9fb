"""The kernels of vLLM's Triton attention back end."""

from typing import Any

import torch
from torch import Tensor
from vllm.v1.attention.ops.triton_reshape_and_cache_flash import triton_reshape_and_cache_flash

from kvbench.core.declare import Staged, staged
from kvbench.engines._paged import query_starts
from kvbench.engines._shared import decline_unless, imported, refusing, with_refusals
from kvbench.engines._wrappers import reshape_and_cache_flash

_OPS = "vllm.v1.attention.ops"
_QUANT_MODES = {
    "none": "NONE",
    "fp8_e4m3": "FP8_PER_TENSOR",
    "int8_token": "INT8_PER_TOKEN_HEAD",
    "fp8_token": "FP8_PER_TOKEN_HEAD",
}
# The back end's own: batches of up to this many KV heads in all are cut into so many segments.
_MOST_HEADS_SPLIT, _SEGMENTS = 128, 16
_KEYS_A_SPLIT = 512
_write = reshape_and_cache_flash(with_refusals(triton_reshape_and_cache_flash))


@staged
def kv_write(
    key: Tensor,
    value: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slots: Tensor,
    *,
    quant: str,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    packed_keys: bool,
) -> Staged:
    # The launcher's signature documents "auto" and "fp8", and one head_size. It knows packed keys by their five axes.
    decline_unless(quant in ("none", "fp8_e4m3"), f"has no {quant} cache")
    return _write(key, value, k_cache, v_cache, slots, quant=quant, k_scale=k_scale, v_scale=v_scale)


def _segments(q: Tensor, kv_heads: int) -> dict[str, object]:
    requests = _MOST_HEADS_SPLIT // kv_heads
    shape = max(requests, len(q) if len(q) <= 8 * requests else 0), q.shape[1], _SEGMENTS
    return {
        "seq_threshold_3D": requests,
        "num_par_softmax_segments": _SEGMENTS,
        "softmax_segm_output": q.new_empty((*shape, 1 << (q.shape[2] - 1).bit_length()), dtype=torch.float32),
        "softmax_segm_max": q.new_empty(shape, dtype=torch.float32),
        "softmax_segm_expsum": q.new_empty(shape, dtype=torch.float32),
    }


def _latent(
    q: Tensor, cache: Tensor, table: Tensor, lengths: Tensor, out: Tensor, scale: float, longest: int, **options: Any
) -> Staged:
    """The kernel of the Triton MLA back end, with that back end's number of splits."""
    rows, heads, latent = len(lengths), q.shape[1], out.shape[2]
    cores = torch.cuda.get_device_properties(q.device).multi_processor_count
    splits = min(1 << (max(longest // _KEYS_A_SPLIT, 1) - 1).bit_length(), 2 * cores)
    lse, parts = (q.new_empty(rows, heads, *more, dtype=torch.float32) for more in ((), (splits, latent + 1)))
    decode = imported(f"{_OPS}.triton_decode_attention", "decode_attention_fwd")
    tensors = q[:rows], cache, cache[..., :latent], out[:rows], lse, table, lengths, parts
    return Staged(refusing(decode, *tensors, splits, scale, cache.shape[1], is_mla=True, **options))


@staged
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
    cu_q_lens: Tensor | None,
    max_q_len: int,
    window: int | None,
    softcap: float | None,
    sinks: Tensor | None,
    alibi: Tensor | None,
    quant: str,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    k_only: bool,
    v_head_dim: int | None,
) -> Staged:
    """Q stays in its own dtype. unified_attention has no LSE, one head size, and one tree for all requests."""
    # v1/kv_cache_interface.py, KVQuantMode: it lists the formats, and its per-tensor one has a single scale.
    decline_unless(quant in _QUANT_MODES, f"has no {quant} cache")
    decline_unless(k_scale is None or k_scale.ndim > 1 or len(k_scale) == 1, "takes one scale")
    by_token = k_scale is not None and k_scale.ndim > 1
    if k_only:
        # triton_decode_attention.py, decode_attention_fwd: it has no argument for any of these.
        plain = cu_q_lens is None and sinks is None and alibi is None and not by_token
        decline_unless(plain, "only decodes MLA, with no sinks, slopes or scales by token")
        factor = torch.ones(1, device=q.device) if k_scale is None else k_scale
        options = {"logit_cap": softcap or 0.0, "sliding_window": window, "k_scale": factor, "v_scale": factor}
        return _latent(q, k_cache, block_table, kv_lens, out, scale, max_kv_len, **options)
    decline_unless(v_head_dim is None, "has one head size for K and V")
    starts = query_starts(cu_q_lens, kv_lens)
    rows = int(starts[-1])
    call = refusing(
        imported(f"{_OPS}.triton_unified_attention", "unified_attention"),
        q=q[:rows],
        k=k_cache,
        v=v_cache,
        out=out[:rows],
        cu_seqlens_q=starts,
        max_seqlen_q=max_q_len,
        seqused_k=kv_lens,
        max_seqlen_k=max_kv_len,
        softmax_scale=scale,
        causal=True,
        window_size=(-1, -1) if window is None else (window - 1, 0),
        block_table=block_table,
        softcap=softcap or 0,
        q_descale=None,
        k_descale=None if by_token else k_scale,
        v_descale=None if by_token else v_scale,
        k_scale_cache=k_scale if by_token else None,
        v_scale_cache=v_scale if by_token else None,
        kv_quant_mode=imported("vllm.v1.kv_cache_interface", "KVQuantMode")[_QUANT_MODES[quant]],
        alibi_slopes=alibi,
        sinks=sinks,
        **_segments(q[:rows], k_cache.shape[2]),
    )
    return Staged(call)


@staged
def merge_attention(
    out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor, out: Tensor, *, lse: Tensor | None
) -> Staged:
    merge = imported(f"{_OPS}.triton_merge_attn_states", "merge_attn_states")
    return Staged(refusing(merge, out, out_a, lse_a.T, out_b, lse_b.T, None if lse is None else lse.T))
