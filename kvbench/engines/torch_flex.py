"""torch's flex_attention, for decoding. The whole pool is its keys, and a block mask picks each request's pages."""

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from kvbench.core.declare import Staged, staged
from kvbench.engines._shared import decline_unless, with_refusals

_QUERY_BLOCK = 128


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
    window: int | None,
    softcap: float | None,
    alibi: Tensor | None,
) -> Staged:
    """It allocates its own output, which is copied into ours, untimed."""
    (blocks, page), rows = k_cache.shape[:2], len(kv_lens)
    # flex_attention takes [batch, heads, keys, head size], and a tile of its kernel must divide a block of the mask.
    decline_unless(all(one.stride(0) == page * one.stride(1) for one in (k_cache, v_cache)), "has no stride for blocks")
    decline_unless(page % 16 == 0, "takes pages of a multiple of 16 tokens")
    decline_unless(rows and block_table.shape[1], "takes no empty batch")
    k, v = (one.flatten(0, 1).transpose(0, 1)[None] for one in (k_cache, v_cache))
    counts, pages = kv_lens.new_zeros(rows, 1, 1), kv_lens.new_zeros(rows, 1, 1, blocks)
    first_key = kv_lens.new_zeros(rows, blocks)  # that each block holds for each request
    reach = window or max_kv_len

    def behind(request: Tensor, slot: Tensor) -> Tensor:
        return kv_lens[request] - 1 - (first_key[request, slot // page] + slot % page)

    def sees(request: Tensor, head: Tensor, query: Tensor, slot: Tensor) -> Tensor:
        return (behind(request, slot) >= 0) & (behind(request, slot) < reach)

    def scored(score: Tensor, request: Tensor, head: Tensor, query: Tensor, slot: Tensor) -> Tensor:
        capped = score if softcap is None else softcap * torch.tanh(score / softcap)
        return capped if alibi is None else capped - alibi[head] * behind(request, slot)

    def plan() -> None:
        starts = torch.arange(block_table.shape[1], device=q.device) * page
        seen = (starts < kv_lens[:, None]) & (starts + page > kv_lens[:, None] - reach)
        request, entry = seen.nonzero().unbind(1)
        block = block_table[request, entry]
        first_key.copy_(kv_lens[:, None].expand_as(first_key))[request, block.long()] = (entry * page).int()
        pages[request, 0, 0, (seen.cumsum(1) - 1)[seen]] = block
        counts.copy_(seen.sum(1).view_as(counts))

    sizes = {"BLOCK_SIZE": (_QUERY_BLOCK, page), "seq_lengths": (1, blocks * page), "compute_q_blocks": False}
    mask, latest = BlockMask.from_kv_blocks(counts, pages, mask_mod=sees, **sizes), dict[str, Tensor]()  # type: ignore[arg-type]
    options = {"scale": scale, "enable_gqa": True, "kernel_options": {"BLOCK_N": min(page & -page, 64)}}
    torch.compiler.reset()  # past a few shapes, torch would silently stop compiling
    attend = with_refusals(torch.compile(flex_attention, dynamic=False))  # uncompiled, it reads every block
    return Staged(
        lambda: latest.update(out=attend(q[:rows, :, None], k, v, scored, mask, **options)),
        plan,
        lambda: out[:rows].copy_(latest["out"][:, :, 0]),
    )
