"""Kernels that take every liberty of the contract."""

import math

import torch
from torch import Tensor

from kvbench.core.declare import Unsupported, departs
from kvbench.core.mutants import Args, Mutant, add, as_impl, narrow, right
from kvbench.ops.paged_attention import baseline
from kvbench.ops.paged_attention.baseline import Problem
from kvbench.ops.paged_attention.mutants._host import OP, changed, run_with

_MOST_PIECES = 24


def has_an_fp8_cache(a: Args) -> bool:
    return a.k_cache.dtype.is_floating_point and a.k_cache.itemsize == 1


def in_fp8(x: Tensor) -> Tensor:
    """With one scale, that of the largest number."""
    unit = x.nan_to_num(0.0).abs().max().clamp_min(1e-30) / 448
    return (x / unit).to(torch.float8_e4m3fn).float() * unit


def _rounded(a: Args, x: Tensor) -> Tensor:
    return x.to(a.q.dtype).float()


def _pieces(problem: Problem, length: int) -> list[slice]:
    keys = problem.k.shape[3]
    length *= -(-keys // (length * _MOST_PIECES))
    return [slice(start, start + length) for start in range(0, keys, length)]


def split(a: Args, problem: Problem, length: int) -> tuple[Tensor, Tensor]:
    """Each split's output and LSE, without the sinks. The probabilities and the outputs are rounded."""
    score, outs, lses = baseline.scores_of(a, problem), [], []
    for keys in _pieces(problem, length):
        probabilities, lse = baseline.softmax_of(changed(a, sinks=None), problem, score[..., keys])
        outs.append(_rounded(a, baseline.product(_rounded(a, probabilities), problem.v[..., keys, :])))
        lses.append(lse)
    return torch.stack(outs), torch.stack(lses)


@right(OP)
def splits_that_round_everything(a: Args) -> None:
    def attending(problem: Problem) -> tuple[Tensor, Tensor]:
        outs, lses = split(a, problem._replace(k=_rounded(a, problem.k), v=_rounded(a, problem.v)), 24)
        lse = lses.logsumexp(0)
        if a.sinks is not None:
            lse = lse.logaddexp(baseline.by_head(a.sinks, problem))
        return ((lses - lse).exp().nan_to_num() * outs).sum(0), lse

    run_with(a, attending)


@right(OP)
def running_softmax_from_the_last_tile(a: Args) -> None:
    """In base 2, with a denominator that is the sum of the rounded weights."""

    def attending(problem: Problem) -> tuple[Tensor, Tensor]:
        score = baseline.scores_of(a, problem) / math.log(2)
        peak, total, out = torch.full_like(score[..., :1], -math.inf), score.new_zeros(()), score.new_zeros(())
        if a.sinks is not None:
            peak, total = peak.maximum(baseline.by_head(a.sinks, problem) / math.log(2)), total + 1
        for keys in reversed(_pieces(problem, 64)):
            new_peak = peak.maximum(score[..., keys].amax(4, keepdim=True))
            weights = _rounded(a, (score[..., keys] - new_peak).exp2().nan_to_num())
            fade = (peak - new_peak).exp2().nan_to_num()
            out = out * fade + baseline.product(weights, problem.v[..., keys, :])
            peak, total = new_peak, total * fade + weights.sum(4, keepdim=True)
        return (out / total).nan_to_num(), (peak + total.log2()) * math.log(2)

    run_with(a, attending)


@right(OP)
def flushes_subnormal_weights(a: Args) -> None:
    """As a GPU's exponential does."""

    def attending(problem: Problem) -> tuple[Tensor, Tensor]:
        probabilities, lse = baseline.softmax_of(a, problem, baseline.scores_of(a, problem))
        return baseline.product(probabilities * (probabilities >= 2.0**-126), problem.v), lse

    run_with(a, attending)


def _fp8_products(a: Args) -> None:
    def attending(problem: Problem) -> tuple[Tensor, Tensor]:
        score = baseline.scores_of(a, problem._replace(q=in_fp8(problem.q)))
        probabilities, lse = baseline.softmax_of(a, problem, score)
        unit = probabilities.amax(4, keepdim=True).clamp_min(1e-30) / 256
        return baseline.product((probabilities / unit).to(a.k_cache.dtype).float() * unit, problem.v), lse

    run_with(a, attending) if a.k_cache.dtype == torch.float8_e4m3fn else a.run()


add(Mutant("declared_fp8_products", OP, departs("fp8_products")(as_impl(OP, _fp8_products))))


@narrow(OP, dtype=["fp16"], head_dim=[128], block_size=[32], quant=["none"], q_len=[None], k_only=[False])
def _plain_decoding(a: Args) -> None:
    if a.q.dtype != torch.float16 or a.quant != "none" or a.k_only or a.cu_q_lens is not None:
        raise Unsupported("plain fp16 decoding only")
    if a.q.shape[2] != 128:
        raise Unsupported("wrong head size")
    if a.k_cache.shape[1] != 32:
        raise Unsupported("wrong page size")
