"""The engines' entry points for RoPE, block copies, dispatch and combine, with their own arguments, in plain torch."""

import ctypes

import torch
from fake_caches import concat_and_cache_mla, reshape_and_cache_flash


def _rotate(x, cos, sin, halves):
    x = x[..., : 2 * cos.shape[-1]]
    a, b = x.chunk(2, -1) if halves else (x[..., ::2], x[..., 1::2])
    cos, sin, first, second = cos[:, None].float(), sin[:, None].float(), a.float().clone(), b.float().clone()
    a.copy_(first * cos - second * sin), b.copy_(second * cos + first * sin)


def apply_rope_inplace(q, k, cos_sin_cache, positions, *, is_neox):
    for rows in q, k:
        _rotate(rows, *cos_sin_cache[positions].chunk(2, 1), is_neox)


def apply_rope_inplace_with_kvcache(q, k, v, k_cache, v_cache, cos_sin_cache, positions, out_loc, *, is_neox):
    assert out_loc.dtype == positions.dtype and (out_loc >= 0).all()
    apply_rope_inplace(q, k, cos_sin_cache, positions, is_neox=is_neox)
    k_cache[out_loc], v_cache[out_loc] = k.flatten(1), v.flatten(1)


def rotary_embedding(positions, query, key, head_size, cos_sin_cache, is_neox, rope_dim_offset=0):
    rows = (one.view(len(one), -1, head_size)[..., rope_dim_offset:] for one in (query, key))
    apply_rope_inplace(*rows, cos_sin_cache, positions, is_neox=is_neox)


def apply_rotary_pos_emb(q, k, cos, sin, q_embed, k_embed, complex_mode):
    assert q_embed is q and k_embed is k
    for rows in q, k:
        _rotate(rows, *(one[:, : q.shape[2] // 2] for one in (cos, sin)), not complex_mode)


def fused_qknorm_rope_cache(
    qkv, q_weight, k_weight, table, positions, slots, k_cache, v_cache, q_heads, heads, dim, rotary, eps, **form
):
    q, k, v = qkv.view(len(qkv), -1, dim).split([q_heads, heads, heads], 1)
    q, k = (torch.rms_norm(x.float(), [dim], w.float(), eps).to(x.dtype) for x, w in ((q, q_weight), (k, k_weight)))
    apply_rope_inplace(q, k, table[:, :rotary], positions, is_neox=True)
    scales = (torch.ones(1, device=q.device) if form[name] is None else form[name] for name in ("k_scale", "v_scale"))
    reshape_and_cache_flash(k, v.contiguous(), k_cache, v_cache, slots, form["kv_cache_dtype"], *scales)
    return q.flatten(1), k.flatten(1), v.flatten(1)


def concat_and_cache_mla_rope_fused(positions, q_pe, k_pe, kv_c, table, is_neox, slots, kv_cache, kind, scale):
    apply_rope_inplace(q_pe, k_pe[:, None], table, positions, is_neox=is_neox)
    concat_and_cache_mla(kv_c, k_pe, kv_cache, slots, kind, scale)


def swap_blocks_batch(src_ptrs, dst_ptrs, sizes):
    for source, target, size in zip(src_ptrs.tolist(), dst_ptrs.tolist(), sizes.tolist(), strict=True):
        ctypes.memmove(target, source, size)


def copy_all_layer_kv_cache_func(data_ptrs, strides, tgt_loc, src_loc, num_locs, num_locs_upper, kv_copy_config):
    assert len(tgt_loc) == num_locs <= num_locs_upper <= 256
    for start, stride in zip(data_ptrs.tolist(), strides.tolist(), strict=True):
        size = min(stride, kv_copy_config["bytes_per_tile"] * kv_copy_config["byte_tiles"])
        swap_blocks_batch(start + src_loc * stride, start + tgt_loc * stride, torch.full_like(src_loc, size))


def copy_cache_blocks(cache, entry_axis, src_block_offsets, dst_block_offsets, pages_per_block):
    assert (entry_axis, pages_per_block) == (1, 1) and src_block_offsets.is_contiguous()
    cache.view(torch.uint8)[:, dst_block_offsets] = cache.view(torch.uint8)[:, src_block_offsets]


def shuffle_rows(input_tensor, dst2src_map, output_tensor):
    output_tensor.copy_(input_tensor[dst2src_map])


def _combined(rows, places, weights, live):
    return (rows[places.where(live, 0)].float() * weights[..., None]).where(live[..., None], 0).sum(1)


def moe_unpermute(out, permuted_hidden_states, topk_weights, inv_permuted_idx, expert_first_token_offset):
    live = inv_permuted_idx < expert_first_token_offset[-1]
    out.copy_(_combined(permuted_hidden_states, inv_permuted_idx, topk_weights, live))


def post_reorder_deepgemm(down_output, output, src2dst, topk_ids, weights, topk, tokens, hidden, routed_scaling_factor):
    assert (tokens, topk, hidden) == (*src2dst.shape, output.shape[1])
    output.copy_(_combined(down_output, src2dst, weights, src2dst >= 0) * routed_scaling_factor)
