"""The engines' attention entry points, with their own arguments and conventions, in plain torch."""

import math

import torch


def attend(q, k_cache, v_cache, table, lengths, starts, scale, left, cap, slopes, sinks, k_scale, v_scale):
    """`left` keys before a query's own are visible, or all if it is negative."""
    out, group = q.new_zeros(*q.shape[:2], v_cache.shape[3]), q.shape[1] // k_cache.shape[2]
    for request, length in enumerate(lengths.tolist()):
        rows, key = slice(*starts[request : request + 2].tolist()), torch.arange(length, device=q.device)
        if not length:
            continue
        cells = table[request, key // k_cache.shape[1]].long(), key % k_cache.shape[1]
        k, v = (
            (cache.float() * (1 if factor is None else factor[..., None]))[cells].repeat_interleave(group, 1)
            for cache, factor in ((k_cache, k_scale), (v_cache, v_scale))
        )
        score = torch.einsum("qhd,khd->hqk", q[rows].float(), k) * scale
        score = cap * (score / cap).tanh() if cap else score
        behind = key[length - score.shape[1] :, None] - key
        if slopes is not None:
            score -= slopes[:, None, None] * behind
        weights = score.masked_fill((behind < 0) | (behind > (length if left < 0 else left)), -math.inf).exp()
        total = weights.sum(2, keepdim=True) + (0 if sinks is None else sinks.exp()[:, None, None])
        out[rows] = torch.einsum("hqk,khd->qhd", weights / total, v).to(q.dtype)
    return out


def unified_attention(q, k, v, out, cu_seqlens_q, seqused_k, softmax_scale, window_size, block_table, softcap, **more):
    by_token = more["kv_quant_mode"].name.endswith("PER_TOKEN_HEAD")
    assert more["causal"] and (more["kv_quant_mode"].name == "NONE") == (k.dtype == q.dtype)
    scales = (more[f"{side}_scale_cache" if by_token else f"{side}_descale"] for side in "kv")
    scoring = softmax_scale, window_size[0], softcap, more["alibi_slopes"], more["sinks"]
    out.copy_(attend(q, k, v, block_table, seqused_k, cu_seqlens_q, *scoring, *scales))


def flash_attn_with_kvcache(q, k_cache, v_cache, cache_seqlens, page_table, softmax_scale, window_size, **more):
    starts = torch.arange(len(q) + 1)
    scoring = softmax_scale, window_size or -1, more["softcap"], more["alibi_slopes"], more["sinks"]
    scales = more["k_scales_zeros"], more["v_scales_zeros"]
    return attend(q, k_cache, v_cache, page_table, cache_seqlens, starts, *scoring, *scales)


def merge_attn_states(output, prefix_output, prefix_lse, suffix_output, suffix_lse, output_lse=None):
    share = (prefix_lse - suffix_lse).sigmoid().T[..., None]
    output.copy_(share * prefix_output + (1 - share) * suffix_output)
    if output_lse is not None:
        output_lse.copy_(torch.logaddexp(prefix_lse, suffix_lse))
