"""The Triton kernels of LMDeploy's PyTorch engine."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from lmdeploy.messages import QuantPolicy
from lmdeploy.pytorch.kernels.cuda import fill_kv_cache, flatten_kv_cache
from torch import Tensor

from kvbench.core.declare import Staged, departs, staged
from kvbench.engines._paged import query_starts, running_total
from kvbench.engines._shared import decline_unless, imported, in_turn, refusing, rotated_parts, with_refusals, write_of

_KERNELS = "lmdeploy.pytorch.kernels.cuda"
_POLICIES = {
    "none": QuantPolicy.NONE,
    "fp8_e4m3": QuantPolicy.FP8,
    "fp8_e5m2": QuantPolicy.FP8_E5M2,
    "uint8_token": QuantPolicy.INT8,
    "int4_token": QuantPolicy.INT4,
}
_own_terms = departs("zero_in_code_units", "int4_halves")


class _Format:
    """LMDeploy's quantisation arguments. It keeps a row's scale and zero side by side, in one tensor."""

    def __init__(self, k_cache: Tensor, features: dict[str, Any]) -> None:
        quant, page = features["quant"], k_cache.shape[1]
        # messages.py: QuantPolicy lists the formats, and PytorchEngineConfig asserts that a page is a power of two.
        decline_unless(quant in _POLICIES, f"has no {quant} cache")
        decline_unless(page & (page - 1) == 0, "takes pages of a power of two tokens")
        sides = "k" if features["k_only"] else "kv"
        self._pairs = [(features[f"{side}_scale"], features[f"{side}_zero"]) for side in sides if "token" in quant]
        self._joined = [torch.stack(pair, -1) for pair in self._pairs]
        scales = self._joined or [features[f"{side}_scale"] for side in sides]
        k, v = scales[0], scales[-1]  # it wants V's even where there is no V
        # fill_kv_cache and flatten_kv_cache document an fp8 scale as per-tensor.
        decline_unless(k is None or self._joined or len(k) == 1, "takes one scale")
        self.arguments = {"k_scales_zeros": k, "v_scales_zeros": v, "quant_policy": _POLICIES[quant]}

    def join(self) -> None:
        for pair, joined in zip(self._pairs, self._joined, strict=True):
            torch.stack(pair, -1, out=joined)

    def split(self) -> None:
        for (scale, zero), joined in zip(self._pairs, self._joined, strict=True):
            scale.copy_(joined[..., 0])
            zero.copy_(joined[..., 1])


@staged
@_own_terms
def kv_write(key: Tensor, value: Tensor, k_cache: Tensor, v_cache: Tensor, slots: Tensor, **features: Any) -> Staged:
    """Slots that run through whole blocks become one prompt. Any others become a decoding step, a sequence a token."""
    # fill_kv_cache: kv_layout is 'bshd' or 'bhsd'.
    decline_unless(not features["packed_keys"], "has no packed key layout")
    form, page, tokens = _Format(k_cache, features), k_cache.shape[1], len(slots)
    token = torch.arange(tokens, device=key.device)

    def is_prompt() -> bool:
        return tokens > page and bool(
            ((slots >= 0) & (slots == slots[token // page * page] // page * page + token % page)).all()
        )

    prompt = is_prompt()
    starts = token[: 1 if prompt else tokens]
    new, total = torch.full_like(starts, tokens if prompt else 1), torch.full_like(starts, tokens)
    table = slots.new_empty((1, -(-tokens // page)) if prompt else (tokens, 1))

    def translate() -> None:
        form.join()
        decline_unless(not prompt or is_prompt(), "the slots are no longer one prompt")
        table.copy_((slots[:: page if prompt else 1] // page).view_as(table))
        if not prompt:
            total.copy_(torch.where(slots < 0, 0, slots % page + 1))

    arguments = key, value, k_cache, v_cache, starts, new, total, tokens if prompt else 1, table
    return Staged(partial(fill_kv_cache, *arguments, **form.arguments), translate, form.split)


@staged
@_own_terms
@departs("input_dtype_arithmetic")  # apply_rotary_pos_emb.py: the products are of the rows' dtype
def rope_write(**a: Any) -> Staged:
    """It takes each token's cosines and sines, which LMDeploy works out once a step. So finding those is not timed."""
    q, key = rotated_parts(a)
    cos, sin = q.new_empty(2, len(q), q.shape[2] // 2 if a["interleaved"] else q.shape[2])

    def look_up() -> None:
        for target, half in zip((cos, sin), a["cos_sin"][a["positions"]].chunk(2, 1), strict=True):
            target.copy_(half if a["interleaved"] else half.repeat(1, 2))

    rotate = imported(_KERNELS, "apply_rotary_pos_emb")
    rotation = refusing(rotate, q, key, cos, sin, q, key, complex_mode=a["interleaved"])
    return in_turn(Staged(rotation, look_up), write_of(kv_write, a))


@staged
def kv_copy(src_k: Tensor, src_v: Tensor, dst_k: Tensor, dst_v: Tensor, pairs: Tensor, *, k_only: bool) -> Staged:
    # copy_cache.py, copy_cache_blocks: it has one cache.
    decline_unless(src_k.data_ptr() == dst_k.data_ptr(), "copies within one pool")
    copy, ends = imported("lmdeploy.pytorch.kernels.cuda.copy_cache", "copy_cache_blocks"), pairs.T.contiguous()
    calls = [refusing(copy, pool, 1, *ends, 1) for pool in ([src_k] if k_only else [src_k, src_v])]
    return Staged(lambda: [call() for call in calls], lambda: ends.copy_(pairs.T))


def _as_token_rows(prompts: Tensor) -> tuple[Tensor, int]:
    """[B, H, S, D] as [rows, H, D] over the same memory, and how many rows apart the sequences start."""
    seqs, heads, length, dim = prompts.shape
    decline_unless(prompts.stride(0) % prompts.stride(2) == 0, "takes sequences that start on whole rows")
    step = prompts.stride(0) // prompts.stride(2)
    rows = (seqs - 1) * step + length if seqs and length else 0
    return prompts.as_strided((rows, heads, dim), (prompts.stride(2), prompts.stride(1), 1)), step


@staged
@_own_terms
def kv_fill(
    key: Tensor, value: Tensor, k_cache: Tensor, v_cache: Tensor, seq_lens: Tensor, block_table: Tensor, **features: Any
) -> Staged:
    # fill_kv_cache has no window, and one q_start_loc and one block_offsets for K and V.
    decline_unless(features["window"] is None and not features["contiguous"], "fills paged caches without a ring")
    form, table = _Format(k_cache, features), block_table.new_empty(len(block_table), block_table.shape[2])
    keys, step = _as_token_rows(key)
    values, v_step = (None, step) if value is None else _as_token_rows(value)
    decline_unless(step == v_step, "takes one list of start rows for K and V")
    starts = torch.arange(len(key), device=key.device) * step

    def translate() -> None:
        form.join()
        decline_unless(block_table[:, 0].equal(block_table[:, 1]), "takes one block table for K and V")
        table.copy_(block_table[:, 0])

    arguments = keys, values, k_cache, v_cache, starts, seq_lens, seq_lens, key.shape[2], table
    return Staged(partial(fill_kv_cache, *arguments, **form.arguments), translate, form.split)


@staged
@_own_terms
def kv_gather(
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    cu_seq_lens: Tensor,
    key: Tensor,
    value: Tensor,
    **features: Any,
) -> Staged:
    """LMDeploy allocates its own dense outputs, which are copied into ours, untimed."""
    # flatten_kv_cache: start_loc is where a sequence goes, not where it is read from.
    decline_unless(features["starts"] is None, "reads sequences from their first token")
    form, lengths, total = _Format(k_cache, features), cu_seq_lens.diff(), int(cu_seq_lens[-1])
    # An MLA cache is passed as V too, narrower: LMDeploy then copies K alone.
    decline_unless(value is not None or k_cache.shape[3] > 1, "knows MLA by a V that is narrower than K")
    caches = k_cache, k_cache[..., :-1] if value is None else v_cache
    flatten: Callable[[], tuple[Tensor, Tensor]] = partial(
        flatten_kv_cache,
        *caches,
        lengths,
        block_table,
        cu_seq_lens[:-1],
        total,
        key.dtype,
        flatten_kv_layout="shd",
        **form.arguments,
    )
    results: list[Tensor] = []

    def translate() -> None:
        form.join()
        lengths.copy_(cu_seq_lens.diff())

    def run() -> None:
        results[:] = flatten()

    def deliver() -> None:
        for target, result in zip((key, value), results, strict=True):
            if target is not None:
                target[:total] = result[:total]

    return Staged(run, translate, deliver)


def _over_flat_keys(
    q: Tensor, caches: tuple[Tensor, Tensor], table: Tensor, lengths: Tensor, form: _Format, features: dict[str, Any]
) -> tuple[Callable[..., Tensor], Callable[[], object]]:
    """For prompts LMDeploy gathers the keys and then attends to them. Both are timed, but not the keys' starts."""
    starts, page = running_total(lengths), caches[0].shape[1]
    room = (int(starts[-1]) // page + 2) * page  # whole pages, and a spare one for the tail that it clears
    gather = refusing(flatten_kv_cache, *caches, lengths, table, starts[:-1], room, q.dtype, **form.arguments)
    attend = with_refusals(imported(_KERNELS, "flash_attn_varlen_func"))

    def run(**scoring: Any) -> Tensor:
        return attend(q, *gather(), features["cu_q_lens"], starts, features["max_q_len"], causal=True, **scoring)

    def plan() -> None:
        form.join()
        starts.copy_(running_total(lengths))

    return run, plan


@staged
@_own_terms
def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    kv_lens: Tensor,
    out: Tensor,
    scale: float,
    **features: Any,
) -> Staged:
    """LMDeploy allocates its own output, which is copied into ours, untimed."""
    window, rows = features["window"], int(query_starts(features["cu_q_lens"], kv_lens)[-1])
    # Neither flash_attn_with_kvcache nor flash_attn_varlen_func has an argument for these.
    decline_unless(features["lse"] is None and features["tree"] is None, "has no LSE and no mask")
    decline_unless(window != 1, "counts a window without the query's own key, and takes 0 for none")
    form, per_byte = _Format(k_cache, features), q.shape[2] // k_cache.shape[3]
    caches = k_cache, k_cache[..., : out.shape[2] // per_byte] if features["k_only"] else v_cache
    attend: Callable[..., Tensor]
    plan: Callable[[], object] = form.join
    if features["cu_q_lens"] is None:
        decode = imported(_KERNELS, "flash_attn_with_kvcache")
        attend = refusing(decode, q[:rows], *caches, kv_lens, block_table, **form.arguments)
    else:
        attend, plan = _over_flat_keys(q[:rows], caches, block_table, kv_lens, form, features)
    scoring = {"softmax_scale": scale, "window_size": window and window - 1, "softcap": features["softcap"]}
    scoring |= {"alibi_slopes": features["alibi"], "sinks": features["sinks"]}
    latest: dict[str, Tensor] = {}
    return Staged(lambda: latest.update(out=attend(**scoring)), plan, lambda: out[:rows].copy_(latest["out"]))
