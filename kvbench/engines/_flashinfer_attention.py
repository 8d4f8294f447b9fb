"""FlashInfer's attention wrappers, each with a named back end, since "auto" may choose another maker's kernels."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from kvbench.core.declare import Staged, staged, supports
from kvbench.engines._paged import HostScales, page_lists, query_starts
from kvbench.engines._shared import decline_unless, imported, with_refusals

_LN_2 = math.log(2)  # its LSEs are to base 2
_PlanAndRun = tuple[Callable[[], None], Callable[..., Any]]


@cache
def _workspace(device: torch.device) -> Tensor:
    return torch.zeros(512 << 20, dtype=torch.uint8, device=device)


def _latent(a: dict[str, Any], starts: Tensor, q: Tensor, out: Tensor) -> _PlanAndRun:
    # mla, BatchMLAPagedAttentionWrapper.plan: it has one KV head, and no argument for any of these.
    decline_unless(a["k_cache"].shape[2] == 1 and a["quant"] == "none", "takes one unquantised head for MLA")
    decline_unless(a["window"] is None and a["softcap"] is None and a["lse"] is None, "has plain MLA only")
    hopper = torch.cuda.get_device_capability(q.device)[0] == 9
    wrapper = imported("flashinfer.mla", "BatchMLAPagedAttentionWrapper")(
        _workspace(q.device), backend="fa3" if hopper else "fa2"
    )
    metadata, page, latent = imported("flashinfer.mla", "MLAPlanMetadata"), a["k_cache"].shape[1], out.shape[2]

    def plan() -> None:
        with_refusals(wrapper.plan)(
            metadata=metadata.csr(starts, *page_lists(a["block_table"], a["kv_lens"], page)[:2], a["kv_lens"]),
            num_heads=q.shape[1],
            head_dim_ckv=latent,
            head_dim_kpe=q.shape[2] - latent,
            page_size=page,
            causal=a["cu_q_lens"] is not None,
            sm_scale=a["scale"],
            q_data_type=q.dtype,
            kv_data_type=q.dtype,
        )

    return plan, partial(wrapper.run, query=q, kv_cache=a["k_cache"][:, :, 0], out=out)


def _grouped(a: dict[str, Any], starts: Tensor, q: Tensor, out: Tensor) -> _PlanAndRun:
    _, page, heads, _ = a["k_cache"].shape
    scales = HostScales(a["quant"], a["k_scale"], a["v_scale"])
    settings = {"sm_scale": a["scale"], "q_data_type": q.dtype, "kv_data_type": a["k_cache"].dtype}
    settings |= {"window_left": (a["window"] or 0) - 1, "logits_soft_cap": a["softcap"]}
    if a["cu_q_lens"] is None:
        # decode.py, plan: it has one head_dim.
        decline_unless(out.shape[2] == q.shape[2], "decodes with one head size for K and V")
        make = partial(imported("flashinfer.decode", "BatchDecodeWithPagedKVCacheWrapper"), use_tensor_cores=True)
        queries = []
    else:
        make, queries = imported("flashinfer.prefill", "BatchPrefillWithPagedKVCacheWrapper"), [starts]
        settings |= {"causal": True, "head_dim_vo": out.shape[2]}
    wrapper = make(_workspace(q.device), backend="fa2")

    def plan() -> None:
        scales.read()
        pages = page_lists(a["block_table"], a["kv_lens"], page)
        with_refusals(wrapper.plan)(*queries, *pages, q.shape[1], heads, q.shape[2], page, **settings)

    lse = {} if a["lse"] is None else {"lse": a["lse"][: len(q)], "return_lse": True}
    attend = partial(wrapper.run, q, (a["k_cache"], a["v_cache"]), out=out, **lse)
    return plan, attend if a["quant"] == "none" else lambda: attend(k_scale=scales.k, v_scale=scales.v)


@staged
@supports(replays=0)  # a plan holds for one set of lengths
def paged_attention(**a: Any) -> Staged:
    # prefill.py: fa2 refuses sinks and makes its own ALiBi slopes. A mask changes the kernel, and is not passed here.
    decline_unless(a["sinks"] is None and a["alibi"] is None, "takes no sinks or slopes on its fa2 back end")
    decline_unless(a["tree"] is None, "this adapter does not build FlashInfer's custom mask")
    starts = query_starts(a["cu_q_lens"], a["kv_lens"])
    rows = int(starts[-1])
    plan, attend = (_latent if a["k_only"] else _grouped)(a, starts, a["q"][:rows], a["out"][:rows])
    return Staged(with_refusals(attend), plan, lambda: a["lse"] is None or a["lse"][:rows].mul_(_LN_2))


@staged
def merge_attention(
    out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor, out: Tensor, *, lse: Tensor | None
) -> Staged:
    """It allocates its own outputs, which are copied into ours, untimed."""
    merge = with_refusals(imported("flashinfer.cascade", "merge_state"))
    binary, latest = lse_a.new_empty(2, *lse_a.shape), dict[str, Any]()

    def deliver() -> None:
        out.copy_(latest["state"][0])
        if lse is not None:
            lse.copy_(latest["state"][1] * _LN_2)

    return Staged(
        lambda: latest.update(state=merge(out_a, binary[0], out_b, binary[1])),
        lambda: binary.copy_(torch.stack([lse_a, lse_b]) / _LN_2),
        deliver,
    )
