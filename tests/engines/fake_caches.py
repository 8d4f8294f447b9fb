"""Cache writes, gathers and attention in plain torch, under the signatures and conventions of the engines."""

import torch

FP8 = {"fp8": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}


def encoded(rows, kind, scale):
    if kind == "auto":
        return rows
    top = torch.finfo(FP8[kind]).max
    return (rows.float() / torch.as_tensor(scale, device=rows.device).view(-1, 1)).clamp(-top, top).to(FP8[kind])


def store(cache, rows, slots, skip=-1):
    for row, slot in zip(rows, slots.tolist(), strict=False):
        if slot >= 0 and slot != skip:
            cache[divmod(slot, cache.shape[1])] = row


def reshape_and_cache_flash(key, value, key_cache, value_cache, slot_mapping, kv_cache_dtype, k_scale, v_scale):
    """Like vLLM's, it takes a token's heads to be side by side and does not check."""
    if slot_mapping.dtype != torch.int64:
        raise TypeError("wrong slots")
    if key_cache.stride(0) != value_cache.stride(0):
        raise RuntimeError("the caches' blocks differ")
    for rows, cache, scale in ((key, key_cache, k_scale), (value, value_cache, v_scale)):
        rows = rows.as_strided(rows.shape, (rows.stride(0), rows.shape[2], 1))
        store(cache, encoded(rows, kv_cache_dtype, scale), slot_mapping)


def reshape_and_cache(key, value, key_cache, value_cache, slot_mapping, kv_cache_dtype, k_scale, v_scale):
    keys = encoded(key, kv_cache_dtype, k_scale).unflatten(2, (-1, key_cache.shape[4]))
    store(key_cache.permute(0, 3, 1, 2, 4), keys, slot_mapping)
    store(value_cache.permute(0, 3, 1, 2), encoded(value, kv_cache_dtype, v_scale), slot_mapping)


def triton_reshape_and_cache_flash(key, value, key_cache, value_cache, slot_mapping, kv_cache_dtype, k_scale, v_scale):
    write = reshape_and_cache if key_cache.ndim == 5 else reshape_and_cache_flash
    write(key, value, key_cache, value_cache, slot_mapping, kv_cache_dtype, k_scale, v_scale)


def per_token_head_quant(key, value, key_cache, value_cache, k_scale_cache, v_scale_cache, slot_mapping, kv_quant_mode):
    assert len(key) == len(slot_mapping) and kv_quant_mode == "int8"
    for rows, cache, scales in ((key, key_cache, k_scale_cache), (value, value_cache, v_scale_cache)):
        scale = (rows.float().abs().amax(2) / 127).clamp_min(1e-6)
        store(scales, scale, slot_mapping)
        store(cache, (rows.float() / scale[..., None]).round().to(torch.int8), slot_mapping)


def concat_and_cache_mla(kv_c, k_pe, kv_cache, slot_mapping, kv_cache_dtype, scale):
    assert kv_cache.ndim == 3
    store(kv_cache, encoded(torch.cat([kv_c, k_pe], 1), kv_cache_dtype, scale), slot_mapping)


def _entry(cache, block_table, cu_seq_lens, seq_starts, sequence, token):
    position = token - int(cu_seq_lens[sequence]) + (0 if seq_starts is None else int(seq_starts[sequence]))
    block, row = divmod(position, cache.shape[1])
    return cache[int(block_table[sequence, block]), row]


def cp_gather_cache(src_cache, dst, block_table, cu_seq_lens, batch_size, seq_starts=None):
    for sequence in range(batch_size):
        for token in range(*cu_seq_lens[sequence : sequence + 2].tolist()):
            dst[token] = _entry(src_cache, block_table, cu_seq_lens, seq_starts, sequence, token)


def gather_and_maybe_dequant_cache(src, dst, table, cu_seq_lens, token_to_seq, num_tokens, kind, scale, starts=None):
    if dst.shape[-1] not in (320, 512, 576):
        raise RuntimeError("takes three widths")
    for token in range(num_tokens):
        dst[token] = _entry(src, table, cu_seq_lens, starts, int(token_to_seq[token]), token).float() * scale


def store_cache(k, v, k_cache, v_cache, indices, *, reserved_skip_index=0):
    assert k.ndim == k_cache.ndim == 2 and len(k) == len(indices) and (indices >= 0).all()
    store(k_cache[:, None], k, indices, reserved_skip_index)
    store(v_cache[:, None], v, indices, reserved_skip_index)


def fused_fp8_qkv_kv_cache(q, k, v, k_cache, v_cache, cache_loc, k_scale=None, v_scale=None, *, reserved_skip_index=0):
    assert q is None and len(k) == len(cache_loc) and (cache_loc >= 0).all()
    for rows, cache, scale in ((k, k_cache, k_scale), (v, v_cache, v_scale)):
        cache.view(-1, rows[0].numel())
        paged = cache.transpose(1, 2) if cache.ndim == 4 else cache.unflatten(1, (1, *rows.shape[1:]))
        store(paged, encoded(rows, "fp8", scale.reshape(1)), cache_loc, reserved_skip_index)


def set_mla_kv_buffer(kv_buffer, loc, cache_k_nope, cache_k_rope, *, reserved_skip_index=0):
    """Four axes mean pages only if those are not packed."""
    paged = kv_buffer.ndim == 4 and kv_buffer.stride(0) != kv_buffer.shape[1] * kv_buffer.stride(1)
    cache = kv_buffer[:, :, 0] if paged else kv_buffer.view(len(kv_buffer), 1, -1)
    store(cache, torch.cat([cache_k_nope, cache_k_rope], 1), loc, reserved_skip_index)


def get_mla_kv_buffer_triton(kv_buffer, loc, cache_k_nope, cache_k_rope=None):
    parts = kv_buffer[loc][:, None].split([cache_k_nope.shape[-1], cache_k_rope.shape[-1]], -1)
    for output, part in zip((cache_k_nope, cache_k_rope), parts, strict=True):
        output.copy_(part)


def append_paged_kv_cache(key, value, batch_indices, positions, caches, kv_indices, kv_indptr, kv_last_page_len):
    assert len(key) == len(positions)
    page = caches[0].shape[1]
    slots = kv_indices[kv_indptr[batch_indices] + positions // page] * page + positions % page
    store(caches[0], key, slots)
    store(caches[1], value, slots)


def _slots_of(table, page, first, last):
    position = torch.arange(first, last, device=table.device)
    return table[position // page] * page + position % page


def fill_kv_cache(k, v, k_caches, v_caches, starts, new, total, longest, block_offsets, **quantisation):
    assert (new <= longest).all()
    for start, count, end, table in zip(starts.tolist(), new.tolist(), total.tolist(), block_offsets, strict=True):
        for rows, cache, side in ((k, k_caches, "k"), (v, v_caches, "v")) if end >= count else ():
            kind, scale = quantisation["quant_policy"], quantisation[f"{side}_scales_zeros"]
            assert kind == "auto" or scale is not None
            if rows is not None:
                slots = _slots_of(table, cache.shape[1], end - count, end)
                store(cache, encoded(rows[start : start + count], kind, scale), slots)


def flatten_kv_cache(k_caches, v_caches, seqlens, block_offsets, start_loc, out_size, out_dtype, **options):
    outputs = [cache.new_zeros((out_size, *cache.shape[2:]), dtype=out_dtype) for cache in (k_caches, v_caches)]
    for start, length, table in zip(start_loc.tolist(), seqlens.tolist(), block_offsets, strict=True):
        for output, cache in zip(outputs, (k_caches, v_caches), strict=True):
            slots = _slots_of(table, cache.shape[1], 0, length)
            output[start : start + length] = cache[slots // cache.shape[1], slots % cache.shape[1]]
    return outputs if options.get("flatten_kv_layout") == "shd" else [rows.transpose(0, 1) for rows in outputs]


def attention(q, k, v, cu_seq_lens, scale):
    out = torch.empty_like(q)
    for first, last in zip(cu_seq_lens[:-1].tolist(), cu_seq_lens[1:].tolist(), strict=True):
        queries, keys, values = (rows[first:last].transpose(0, 1).float() for rows in (q, k, v))
        out[first:last] = ((queries @ keys.mT * scale).softmax(2) @ values).transpose(0, 1)
    return out


def get_scheduler_metadata(batch, longest_q, longest_k, heads, kv_heads, dim, cache_seqlens, dtype, cu_seqlens_q=None):
    assert len(cache_seqlens) == batch and cache_seqlens.dtype == torch.int32
    return cu_seqlens_q.clone()


def flash_attn_varlen_func(
    q, k, v, max_seqlen_q, cu_seqlens_q, max_seqlen_k, cu_seqlens_k, *, softmax_scale, out, fa_version, **plan
):
    assert fa_version == 3 and len(q) == cu_seqlens_k[-1]
    return out.copy_(attention(q, k, v, plan.get("scheduler_metadata", cu_seqlens_q), softmax_scale))
