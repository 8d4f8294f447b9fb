"""vLLM's CUDA ops for the rest of a decoding step. Paths in the comments are under vllm."""

from typing import Any

import torch
from torch import Tensor
from vllm import _custom_ops as ops

from kvbench.core.declare import Staged, staged, supports
from kvbench.engines._shared import decline_unless, imported, refusing


def _packed(q: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """The projection's one output, of which the three are slices."""
    start, width = q.data_ptr(), q[0].numel() + key[0].numel() + value[0].numel()
    for part in q, key, value:
        adjacent = part.data_ptr() == start and part.stride() == (width, q.shape[2], 1)
        decline_unless(adjacent, "norms Q and K only within one packed QKV")
        start += part[0].nbytes
    return q.as_strided((len(q), width), (width, 1))


def normed_write(a: dict[str, Any], slots: Tensor, positions: Tensor, cache_type: str) -> Staged:
    """It allocates its own Q, which is copied into ours, untimed."""
    q, tokens = a["q"], len(slots)
    # _custom_ops.py, fused_qknorm_rope_cache: both weights are required, and it documents "partial NeoX RoPE".
    decline_unless(a["q_norm"] is not None and a["k_norm"] is not None, "norms both of Q and K, or neither")
    decline_unless(not (a["interleaved"] or a["rope_start"] or a["k_only"]), "with a norm, rotates halves from 0 on")
    decline_unless(len(q), "takes no empty QKV")
    write = refusing(
        ops.fused_qknorm_rope_cache,
        *(_packed(q, a["key"], a["value"])[:tokens], a["q_norm"], a["k_norm"], a["cos_sin"], positions, slots),
        *(a["k_cache"], a["v_cache"], q.shape[1], a["key"].shape[1], q.shape[2], a["cos_sin"].shape[1], a["eps"]),
        kv_cache_dtype=cache_type,
        k_scale=a["k_scale"],
        v_scale=a["v_scale"],
    )
    latest: dict[str, Tensor] = {}
    return Staged(lambda: latest.update(q=write()[0]), after=lambda: q[:tokens].copy_(latest["q"].view_as(q[:tokens])))


def latent_write(a: dict[str, Any], slots: Tensor, positions: Tensor, cache_type: str) -> Staged:
    (q, key), start = (a[name][: len(slots)] for name in ("q", "key")), a["rope_start"]
    # _custom_ops.py, concat_and_cache_mla_rope_fused: a cached row is kv_c, and then the rotated k_pe.
    decline_unless(key.shape[1] == 1, "K alone is an MLA row, which has no axis for heads")
    decline_unless(start + a["cos_sin"].shape[1] == key.shape[2], "rotates the end of an MLA row")
    scale = torch.ones(1, device=q.device) if a["k_scale"] is None else a["k_scale"]
    rows = q[..., start:], key[:, 0, start:], key[:, 0, :start]
    cache = slots, a["k_cache"][:, :, 0], cache_type, scale
    return Staged(
        refusing(ops.concat_and_cache_mla_rope_fused, positions, *rows, a["cos_sin"], not a["interleaved"], *cache)
    )


@staged
@supports(replays=0)  # the host reads the addresses
def kv_copy(src_k: Tensor, src_v: Tensor, dst_k: Tensor, dst_v: Tensor, pairs: Tensor, *, k_only: bool) -> Staged:
    """One batch of copies, with an entry for each block of each layer."""
    sides = [(src_k, dst_k)] if k_only else [(src_k, dst_k), (src_v, dst_v)]
    for source, target in sides:
        # _custom_ops.py, swap_blocks_batch: an entry is two addresses and a number of bytes.
        dense = source[0, 0].is_contiguous() or source[0, 0].transpose(0, 1).is_contiguous()
        decline_unless(dense and source.stride()[2:] == target.stride()[2:], "copies a block as one run of bytes")
    sources, targets, sizes = torch.empty(3, len(sides), len(src_k), len(pairs), dtype=torch.int64, device="cpu")

    def addresses(pool: Tensor, blocks: Tensor) -> Tensor:
        layers = torch.arange(len(pool), device="cpu")[:, None]
        return pool.data_ptr() + (layers * pool.stride(0) + blocks.cpu().long() * pool.stride(1)) * pool.itemsize

    def translate() -> None:
        for side, (source, target) in enumerate(sides):
            sources[side], targets[side] = addresses(source, pairs[:, 0]), addresses(target, pairs[:, 1])
            sizes[side] = source[0, 0].nbytes

    return Staged(refusing(ops.swap_blocks_batch, sources.flatten(), targets.flatten(), sizes.flatten()), translate)


@staged
def merge_attention(
    out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor, out: Tensor, *, lse: Tensor | None
) -> Staged:
    """Its LSEs are dense by head, as FlashAttention leaves them."""
    a, b, joint = lse_a.new_empty(3, *lse_a.T.shape)
    return Staged(
        refusing(ops.merge_attn_states, out, out_a, a, out_b, b, None if lse is None else joint),
        lambda: (a.copy_(lse_a.T), b.copy_(lse_b.T)),
        lambda: lse is None or lse.copy_(joint.T),
    )


@staged
def moe_dispatch(x: Tensor, pick_to_row: Tensor, rows: Tensor) -> Staged:
    """The op behind shuffle_rows, which gathers. vLLM's sort gives each row's token, so finding that is not timed."""
    tokens = pick_to_row.new_zeros(len(rows) if len(x) else 0)

    def invert() -> None:
        picked = pick_to_row >= 0
        tokens[pick_to_row[picked].long()] = picked.nonzero()[:, 0].int()

    return Staged(refusing(torch.ops._moe_C.shuffle_rows, x, tokens, rows[: len(tokens)]), invert)


@staged
def moe_combine(rows: Tensor, pick_to_row: Tensor, weights: Tensor, out: Tensor) -> Staged:
    """moe_unpermute leaves out a pick whose row is past the last expert's end."""
    combine = imported("vllm.model_executor.layers.fused_moe.moe_permute_unpermute", "moe_unpermute")
    places, ends = torch.empty_like(pick_to_row), torch.tensor([0, len(rows)], device=rows.device)
    return Staged(
        refusing(combine, out, rows, weights, places, ends),
        lambda: places.copy_(pick_to_row.where(pick_to_row >= 0, len(rows))),
    )
