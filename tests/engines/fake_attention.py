"""The engines' attention entry points, with their own arguments and conventions, in plain torch."""

import math

import fake_caches
import torch


def attend(q, k_cache, v_cache, table, lengths, starts, scale, left, cap, slopes, sinks, k_scale, v_scale, lse=None):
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
        if lse is not None:
            lse[rows] = total[..., 0].log().T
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


def lmdeploy_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, causal, softmax_scale, window_size, **more):
    """K and V are head-major, and here each key is a page."""
    assert causal and max_seqlen_q >= cu_seqlens_q.diff().max()
    table = cu_seqlens_k[:-1, None] + torch.arange(k.shape[1], device=q.device)
    scoring = softmax_scale, window_size or -1, more["softcap"], more["alibi_slopes"], more["sinks"]
    k, v = (rows.transpose(0, 1)[:, None] for rows in (k, v))
    return attend(q, k, v, table, cu_seqlens_k.diff(), cu_seqlens_q, *scoring, None, None)


def vllm_decode(q, k, v, o, lse, table, lengths, parts, splits, scale, page, logit_cap, sliding_window, **more):
    assert parts.shape == (*lse.shape, splits, o.shape[2] + 1) and page == k.shape[1] and more["is_mla"]
    scoring = scale, (sliding_window or 0) - 1, logit_cap, None, None, more["k_scale"], more["v_scale"]
    o.copy_(attend(q, k, v, table, lengths, torch.arange(len(q) + 1), *scoring))


def merge_attn_states(output, prefix_output, prefix_lse, suffix_output, suffix_lse, output_lse=None):
    share = (prefix_lse - suffix_lse).sigmoid().T[..., None]
    output.copy_(share * prefix_output + (1 - share) * suffix_output)
    if output_lse is not None:
        output_lse.copy_(torch.logaddexp(prefix_lse, suffix_lse))


def get_scheduler_metadata(batch, longest_q, longest_k, heads, kv_heads, dim, lengths, dtype, *more, **options):
    if "page_size" not in options:
        return fake_caches.get_scheduler_metadata(
            batch, longest_q, longest_k, heads, kv_heads, dim, lengths, dtype, **options
        )
    return lengths.clone()


def flash_attn_varlen_func(q, k, v, out, **a):
    if "block_table" not in a:
        return fake_caches.flash_attn_varlen_func(q, k, v, out=out, **a)
    assert a["causal"] and q.dtype == k.dtype and a["window_size"][1] <= 0
    if "q_v" in a:
        q, k = torch.cat([a["q_v"], q], 2), torch.cat([v, k], 3)
    q = q.float() * (a["q_descale"][0, 0] if "q_descale" in a else 1)
    batch = a["block_table"], a.get("scheduler_metadata", a["seqused_k"]), a["cu_seqlens_q"]
    scoring = a["softmax_scale"], a["window_size"][0], a["softcap"], None, a["s_aux"].float() if "s_aux" in a else None
    scales, lse = (a[name][0] if name in a else None for name in ("k_descale", "v_descale")), q.new_empty(q.shape[:2])
    out.copy_(attend(q, k, v, *batch, *scoring, *scales, lse))
    return (out, lse.T) if a["return_softmax_lse"] else out


def flash_mla_with_kvcache(q, k_cache, block_table, cache_seqlens, head_dim_v, schedule, softmax_scale):
    batch = block_table, schedule.setdefault("lengths", cache_seqlens.clone()), torch.arange(len(q) + 1)
    lse = q.new_empty(len(q), q.shape[2]).float()
    out = attend(q[:, 0], k_cache, k_cache[..., :head_dim_v], *batch, softmax_scale, -1, 0, *[None] * 4, lse)
    return out[:, None], lse[..., None]


def xqa_batch_decode_with_kv_cache(q, caches, _, table, lengths, longest, bmm1_scale, bmm2_scale, window_left, **a):
    scoring = bmm1_scale, window_left, 0, None, a["sinks"], None, q.new_tensor(bmm2_scale, dtype=torch.float32)
    a["out"].copy_(attend(q, *caches, table, lengths, torch.arange(len(q) + 1), *scoring))


class PrefillWrapper:
    def __init__(self, workspace, backend, **_):
        assert backend != "auto"

    def plan(self, qo_indptr, indptr, indices, last_page_len, heads, kv_heads, dim, page_size, causal, **a):
        pages = indptr.diff()
        table = torch.nn.utils.rnn.pad_sequence(indices.split(pages.tolist()), batch_first=True)
        self.batch = table, (pages - 1).clamp_min(0) * page_size + last_page_len, qo_indptr
        self.scoring = a["sm_scale"], a["window_left"], a["logits_soft_cap"], None, None
        assert causal

    def run(self, q, caches, out, k_scale=1.0, v_scale=1.0, lse=None, return_lse=False):
        scales = torch.tensor([k_scale, v_scale], device=q.device)
        out.copy_(attend(q, *caches, *self.batch, *self.scoring, *scales, lse))
        if return_lse:
            lse /= math.log(2)


class DecodeWrapper(PrefillWrapper):
    def plan(self, indptr, *more, **a):
        super().plan(torch.arange(len(indptr)), indptr, *more, causal=True, **a)


def merge_state(v_a, s_a, v_b, s_b):
    share = ((s_a - s_b) * math.log(2)).sigmoid()[..., None]
    return (share * v_a + (1 - share) * v_b).to(v_a.dtype), torch.logaddexp2(s_a, s_b)


def decode_attention_fwd(q, k, v, o, kv_indptr, kv_indices, logits, lses, splits, most, sm_scale, **a):
    lengths, scales = kv_indptr.diff(), torch.tensor([a["k_scale"], a["v_scale"]], device=q.device)
    table = torch.nn.utils.rnn.pad_sequence(kv_indices[: kv_indptr[-1]].split(lengths.tolist()), batch_first=True)
    scoring = sm_scale, -1, a["logit_cap"], None, a["sinks"]
    o.copy_(
        attend(q, k[:, None], v[:, None], table, lengths, torch.arange(len(q) + 1), *scoring, *scales, a["lse_out"])
    )
