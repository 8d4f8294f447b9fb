"""Faults in scores, weights and scales."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from kvbench.core.declare import departs
from kvbench.core.mutants import Args, Kind, Mutant, add, as_impl, fault
from kvbench.ops.paged_attention import baseline
from kvbench.ops.paged_attention.baseline import Problem
from kvbench.ops.paged_attention.mutants._host import OP, attend, changed, run_with
from kvbench.ops.paged_attention.mutants.right import has_an_fp8_cache, in_fp8, split

_LONG = 1024  # keys, past which these kernels split a request


def _run_with_lse_of(a: Args, other: Args, change: Callable[[Tensor], Tensor] = lambda lse: lse) -> None:
    run_with(a, lambda problem: (attend(a, problem)[0], change(attend(other, baseline.lay_out(other))[1])))


def _has_static_scales(a: Args) -> bool:
    return a.k_scale is not None and a.k_scale.ndim == 1


@fault(Kind.options, OP, hint="head_dim=16")
def ignores_the_softmax_scale(a: Args) -> None:
    a.run(scale=a.q.shape[2] ** -0.5)


@fault(Kind.options, OP, hint="lse")
def lse_in_base_2(a: Args) -> None:
    _run_with_lse_of(a, a, lambda lse: lse / math.log(2))


@fault(Kind.quant, OP, hint="quant=fp8_e4m3 lse")
def lse_without_the_k_scale(a: Args) -> None:
    _run_with_lse_of(a, changed(a, k_scale=torch.ones_like(a.k_scale)) if _has_static_scales(a) else a)


@fault(Kind.quant, OP, hint="quant=fp8_e4m3 seq_len=1025")
def splits_take_the_k_scale_for_v(a: Args) -> None:
    a.run(v_scale=a.k_scale if _has_static_scales(a) and a.max_kv_len > _LONG else a.v_scale)


@fault(Kind.quant, OP, hint="head_scales")
def first_heads_scale(a: Args) -> None:
    a.run(k_scale=a.k_scale[:1] if _has_static_scales(a) else a.k_scale)


@fault(Kind.quant, OP, hint="quant=uint8_token")
def k_zero_cancels_out(a: Args) -> None:
    """It does if all keys have the same one."""
    a.run(k_zero=None if a.k_zero is None else torch.zeros_like(a.k_zero))


@fault(Kind.quant, OP, hint="quant=fp8_e4m3 values=outlier")
def undeclared_fp8_q(a: Args) -> None:
    run_with(a, lambda problem: attend(a, problem._replace(q=in_fp8(problem.q)) if has_an_fp8_cache(a) else problem))


def _with_fp8_probabilities(a: Args, headroom: float) -> None:
    def attending(problem: Problem) -> tuple[Tensor, Tensor]:
        probabilities, lse = baseline.softmax_of(a, problem, baseline.scores_of(a, problem))
        unit = probabilities.amax(4, keepdim=True).clamp_min(1e-30) / headroom
        return baseline.product((probabilities / unit).to(a.k_cache.dtype).float() * unit, problem.v), lse

    run_with(a, attending) if has_an_fp8_cache(a) else a.run()


@fault(Kind.quant, OP, hint="quant=fp8_e4m3 values=spike")
def undeclared_fp8_probabilities(a: Args) -> None:
    _with_fp8_probabilities(a, 256)


def _saturating(a: Args) -> None:
    a.run(q=a.q.clamp(-448, 448) if has_an_fp8_cache(a) else a.q)


for _name, _variant, _pattern in (
    ("fp8_products_flush_small_probabilities", lambda a: _with_fp8_probabilities(a, 1), "spike"),
    ("fp8_products_saturate_q", _saturating, "outlier"),
):
    _impl = departs("fp8_products")(as_impl(OP, _variant))
    add(Mutant(_name, OP, _impl, Kind.quant, f"quant=fp8_e4m3 values={_pattern}"))


@fault(Kind.options, OP, hint="sinks seq_len=1025")
def a_sink_in_each_of_two_splits(a: Args) -> None:
    a.run(sinks=a.sinks + math.log(2) if a.sinks is not None and a.max_kv_len > _LONG else a.sinks)


@fault(Kind.options, OP, hint="sinks")
def scales_the_sinks(a: Args) -> None:
    a.run(sinks=None if a.sinks is None else a.sinks * a.scale)


@fault(Kind.options, OP, hint="sinks softcap")
def caps_the_sinks(a: Args) -> None:
    a.run(sinks=a.sinks if a.sinks is None or not a.softcap else a.softcap * (a.sinks / a.softcap).tanh())


@fault(Kind.options, OP, hint="sinks lse")
def lse_without_the_sinks(a: Args) -> None:
    _run_with_lse_of(a, changed(a, sinks=None))


@fault(Kind.options, OP, hint="alibi")
def the_usual_slopes(a: Args) -> None:
    heads = a.q.shape[1]
    a.run(alibi=None if a.alibi is None else 2 ** (-8 * torch.arange(1, heads + 1, device=a.q.device) / heads))


@fault(Kind.options, OP, hint="alibi lse")
def alibi_counts_from_the_length(a: Args) -> None:
    run_with(a, lambda problem: attend(a, problem._replace(distance=problem.distance - 1)))


@fault(Kind.options, OP, hint="alibi softcap")
def caps_the_alibi(a: Args) -> None:
    def attending(problem: Problem) -> tuple[Tensor, Tensor]:
        score = baseline.scores_of(changed(a, softcap=None), problem)
        return attend(a, problem, (a.softcap * (score / a.softcap).tanh()).where(problem.visible, score))

    run_with(a, attending) if a.softcap else a.run()


@fault(Kind.options, OP, hint="softcap q_len")
def caps_the_causal_mask(a: Args) -> None:
    def attending(problem: Problem) -> tuple[Tensor, Tensor]:
        later = (problem.distance > 0) & (problem.key < a.kv_lens.view(-1, 1, 1, 1, 1))
        return attend(a, problem, baseline.scores_of(a, problem).masked_fill(later, -a.softcap))

    run_with(a, attending) if a.softcap else a.run()


@fault(Kind.values, OP, hint="softcap values=large")
def tanh_from_exponentials(a: Args) -> None:
    def attending(problem: Problem) -> tuple[Tensor, Tensor]:
        grown = (baseline.product(problem.q, problem.k.mT) * (2 * a.scale / a.softcap)).exp()
        return attend(a, problem, (baseline.scores_of(a, problem) + 0 * grown).where(problem.visible, -math.inf))

    run_with(a, attending) if a.softcap else a.run()


def _with_a_peak(a: Args, peak_of: Callable[[Tensor], Tensor]) -> None:
    def attending(problem: Problem) -> tuple[Tensor, Tensor]:
        score = baseline.scores_of(a, problem)
        total = (score - peak_of(score.amax(4, keepdim=True))).exp().sum(4, keepdim=True)
        out, lse = attend(a, problem, score)
        return out * ((total > 0) & total.isfinite()), lse

    run_with(a, attending)


@fault(Kind.values, OP, hint="values=large")
def softmax_without_a_peak(a: Args) -> None:
    _with_a_peak(a, lambda peak: peak.clamp_max(0))


@fault(Kind.values, OP, hint="values=negative")
def peak_starts_at_zero(a: Args) -> None:
    _with_a_peak(a, lambda peak: peak.clamp_min(0))


@fault(Kind.values, OP, hint="values=sunken")
def peak_starts_at_minus_50000(a: Args) -> None:
    _with_a_peak(a, lambda peak: peak.clamp_min(-5e4 * a.scale))


@fault(Kind.values, OP, hint="values=sunken")
def peak_starts_at_minus_1e8(a: Args) -> None:
    _with_a_peak(a, lambda peak: peak.clamp_min(-1e8))


@fault(Kind.values, OP, hint="values=extremes dtype=fp16")
def splits_keep_their_sums_in_16_bits(a: Args) -> None:
    def attending(problem: Problem) -> tuple[Tensor, Tensor]:
        score = baseline.scores_of(a, problem)
        sums = baseline.product((score - score.amax(4, keepdim=True)).exp().nan_to_num(), problem.v)
        out, lse = attend(a, problem, score)
        return out + 0 * sums.to(a.q.dtype), lse

    run_with(a, attending)


@fault(Kind.values, OP, hint="values=rising seq_len=1025")
def splits_weigh_the_same(a: Args) -> None:
    def attending(problem: Problem) -> tuple[Tensor, Tensor]:
        outs, lses = split(a, problem, 256)
        return outs.sum(0) / lses.isfinite().sum(0).clamp_min(1), attend(a, problem)[1]

    run_with(a, attending) if a.max_kv_len > _LONG and a.sinks is None else a.run()


@fault(Kind.values, OP, hint="dtype=fp32")
def q_in_tf32(a: Args) -> None:
    a.run(q=(a.q.view(torch.int32) & -8192).view(torch.float32) if a.q.dtype == torch.float32 else a.q)
