"""FlashAttention-3 with its schedule worked out before the timed call, as vLLM does for decoders but not encoders."""

from functools import partial
from typing import Any

from torch import Tensor
from vllm.vllm_flash_attn import get_scheduler_metadata

from kvbench.core.declare import Staged, departs, staged
from kvbench.engines._shared import with_refusals
from kvbench.engines.vllm_fa3 import PagedCall, attention

_SPLITS_IN_A_GRAPH = 32  # vLLM's bound


@staged
def encoder_attention(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, cu_seq_lens: Tensor, max_seq_len: int, scale: float
) -> Staged:
    attend, (_, heads, dim) = attention(q, k, v, out, cu_seq_lens, max_seq_len, scale), q.shape
    sizes = len(cu_seq_lens) - 1, max_seq_len, max_seq_len, heads, heads, dim

    def plan() -> Tensor:
        return with_refusals(get_scheduler_metadata)(*sizes, cu_seq_lens.diff(), q.dtype, cu_seqlens_q=cu_seq_lens)

    schedule = plan()
    return Staged(partial(attend, scheduler_metadata=schedule), lambda: schedule.copy_(plan()))


@staged
@departs("fp8_products")
def paged_attention(**a: Any) -> Staged:
    call = PagedCall(a)
    q, v, options = call.options["q"], call.options["v"], call.options
    plan = partial(
        with_refusals(get_scheduler_metadata),
        *(len(a["kv_lens"]), a["max_q_len"], a["max_kv_len"], q.shape[1], v.shape[2], q.shape[2]),
        *(a["kv_lens"], q.dtype, v.shape[3], options["cu_seqlens_q"]),
        page_size=v.shape[1],
        causal=True,
        window_size=options["window_size"],
        has_softcap=a["softcap"] is not None,
        num_splits=_SPLITS_IN_A_GRAPH,
    )
    options |= {"scheduler_metadata": plan(), "num_splits": _SPLITS_IN_A_GRAPH}
    return call.staged(lambda: options["scheduler_metadata"].copy_(plan()))
