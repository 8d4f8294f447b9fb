"""vLLM's build of FlashAttention-3, called as v1/attention/backends/flash_attn.py does."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from vllm.vllm_flash_attn import fa_version_unsupported_reason, flash_attn_varlen_func, is_fa_version_supported

from kvbench.core.declare import Staged, departs, staged
from kvbench.core.errors import Skipped
from kvbench.engines._paged import fp8_queries, query_starts
from kvbench.engines._shared import decline_unless, refusing, with_refusals


def _demand_version_3() -> None:
    if not is_fa_version_supported(3):
        raise Skipped(fa_version_unsupported_reason(3))


def attention(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, cu_seq_lens: Tensor, max_seq_len: int, scale: float
) -> Callable[..., Any]:
    """flash_attn_varlen_func has no argument for a bias, and documents a row for each token and no more."""
    _demand_version_3()
    total = int(cu_seq_lens[-1])
    rows = {"q": q[:total], "k": k[:total], "v": v[:total], "out": out[:total]}
    starts = {"cu_seqlens_q": cu_seq_lens, "cu_seqlens_k": cu_seq_lens}
    longest = {"max_seqlen_q": max_seq_len, "max_seqlen_k": max_seq_len}
    return refusing(flash_attn_varlen_func, **rows, **starts, **longest, softmax_scale=scale, fa_version=3)


@staged
def encoder_attention(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, cu_seq_lens: Tensor, max_seq_len: int, scale: float
) -> Staged:
    return Staged(attention(q, k, v, out, cu_seq_lens, max_seq_len, scale))


class PagedCall:
    """`options` are flash_attn_varlen_func's arguments, and may be added to."""

    def __init__(self, a: dict[str, Any]) -> None:
        _demand_version_3()
        # flash_attn_interface.py: version 3 asserts that there is no ALiBi and no mask, and has descales for fp8 only.
        decline_unless(a["alibi"] is None and a["tree"] is None, "has no ALiBi and no mask")
        decline_unless(a["quant"] in ("none", "fp8_e4m3"), f"has no {a['quant']} cache")
        starts = query_starts(a["cu_q_lens"], a["kv_lens"])
        rows, k, v = int(starts[-1]), a["k_cache"], a["v_cache"]
        self._a, self._rows, self._updates, q = a, rows, list[Callable[[], object]](), a["q"][:rows]
        self.options = {
            "out": a["out"][:rows],
            "cu_seqlens_q": starts,
            "seqused_k": a["kv_lens"],
            "causal": True,
            "max_seqlen_q": a["max_q_len"],
            "max_seqlen_k": a["max_kv_len"],
            "block_table": a["block_table"],
            "softmax_scale": a["scale"],
            "softcap": a["softcap"] or 0.0,
            "return_softmax_lse": a["lse"] is not None,
            "window_size": (-1, -1) if a["window"] is None else (a["window"] - 1, 0),
        }
        if a["quant"] != "none":
            q, q_scale, quantize = fp8_queries(q, k.dtype)
            scales = {"q": q_scale, "k": a["k_scale"], "v": a["k_scale" if a["k_only"] else "v_scale"]}
            shape = len(a["kv_lens"]), k.shape[2]
            self.options |= {f"{name}_descale": scale.expand(shape) for name, scale in scales.items()}
            self._updates.append(quantize)
        if a["sinks"] is not None:
            self.options["s_aux"] = a["sinks"].bfloat16()
            self._updates.append(self._narrow_sinks)
        if a["k_only"]:
            latent = a["out"].shape[2]
            self.options["q_v"], q, k, v = q[..., :latent], q[..., latent:], k[..., latent:], k[..., :latent]
        self.options |= {"q": q, "k": k, "v": v}

    def _narrow_sinks(self) -> None:
        narrow = self.options["s_aux"].copy_(self._a["sinks"])
        decline_unless(narrow.float().equal(self._a["sinks"]), "takes sinks in bf16")

    def _attend(self) -> None:
        self._returned = with_refusals(flash_attn_varlen_func)(**self.options, fa_version=3)

    def _deliver(self) -> None:
        if self._a["lse"] is not None:
            self._a["lse"][: self._rows] = self._returned[1].T

    def staged(self, *more: Callable[[], object]) -> Staged:
        return Staged(self._attend, lambda: [update() for update in (*self._updates, *more)], self._deliver)


@staged
@departs("fp8_products")
def paged_attention(**a: Any) -> Staged:
    return PagedCall(a).staged()
