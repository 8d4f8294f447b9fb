"""Attention in float64, and how far from it a right kernel may be."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from kvbench.core.call import Call
from kvbench.ops.paged_attention.keys import FP32_EPS, Requests, Rows, Sight, read_keys, requests_of, sight_of

_TF32_EPS = 2.0**-10
_HARDWARE_TANH = 2.0**-11  # relative error
# Kernels that round probabilities to fp8 first multiply them by this, or most would be lost.
_FP8_HEADROOM = 256
_ELEMENTS_AT_A_TIME = 1 << 23
_LARGEST_EXPONENT = 20
# A GPU's exponential gives 0 for a subnormal result. This is twice the least normal number, for the score's rounding.
_FLUSHED = 2.0**-125


class Answer(NamedTuple):
    out: Tensor
    out_bound: Tensor
    lse: Tensor
    lse_bound: Tensor


class Rounding:
    """What a right kernel may round, each as a share of the size of what is rounded."""

    def __init__(self, call: Call) -> None:
        given = call.before
        q, cache = given["q"], given["k_cache"].dtype
        self.info = torch.finfo(q.dtype)
        half_step = self.info.eps / 2
        dequantised = half_step if given["quant"] != "none" else 0.0
        products = 2 * _TF32_EPS if "tf32" in call.departures and q.dtype == torch.float32 else 0.0
        self.q_floor = self.probability_floor = 0.0  # absolute, where fp8 runs out of exponents
        if "fp8_products" in call.departures and cache.is_floating_point and cache.itemsize == 1:
            fp8 = torch.finfo(cache)
            products, least = products + fp8.eps / 2, fp8.tiny * fp8.eps / 2
            largest = float(q[: int(requests_of(given).queries.sum())].abs().nan_to_num(0.0, 0.0).max())
            self.q_floor, self.probability_floor = least * max(largest / fp8.max, 1), least / _FP8_HEADROOM
        self.score = products + dequantised + FP32_EPS * (4 + q.shape[2] ** 0.5)
        self.probability = products + half_step
        # Beside V and the probabilities: the denominator that is summed from those, a split's result, and the result.
        self.output = dequantised + self.probability + 3 * half_step
        self.tanh = _HARDWARE_TANH if q.itemsize == 2 else 4 * FP32_EPS


def scores_of(call: Call, q: Tensor, k: Rows, sight: Sight, rounding: Rounding) -> tuple[Tensor, Tensor]:
    """The unmasked scores [requests, KV heads, queries, group, keys], and by how much each may be off."""
    given, q = call.before, q.unflatten(2, (k.values.shape[1], -1))
    score = torch.einsum("nqhgd,nhkd->nhqgk", q * given["scale"], k.values)
    q_error = (q.abs() * rounding.score + rounding.q_floor) * abs(given["scale"])
    error = torch.einsum("nqhgd,nhkd->nhqgk", q_error, k.sizes)
    if (cap := given["softcap"]) is not None:
        nearest_zero, size = (score.abs() - error) / cap, score.abs() / cap
        score = cap * (score / cap).tanh()
        error = cap * (size.tanh() - nearest_zero.tanh() + 4 * FP32_EPS) + score.abs() * rounding.tanh
    if given["alibi"] is not None:
        slopes = given["alibi"].double().view(-1, 1, q.shape[3], 1)
        score = score + slopes * sight.distance[:, None, :, None]
        # Kernels may add the slope times the key's own position, which differs by a constant.
        error = error + slopes.abs() * given["kv_lens"].max() * (4 * FP32_EPS)
    return score, error


def _attend(call: Call, q: Tensor, k: Rows, v: Rows, sight: Sight, rounding: Rounding) -> Answer:
    """Each part is [requests, KV heads, queries, group, ...]."""
    score, error = scores_of(call, q, k, sight, rounding)
    visible, sinks = sight.visible[:, None, :, None], call.before["sinks"]
    score.masked_fill_(~visible, -math.inf)
    lse, terms = score.logsumexp(4, keepdim=True), visible.sum(4, keepdim=True).double()
    low, high = v.values.amin(2)[:, :, None, None], v.values.amax(2)[:, :, None, None]
    if sinks is not None:
        lse, terms = lse.logaddexp(sinks.double().view(-1, 1, score.shape[3], 1)), terms + 1
        low, high = low.clamp_max(0), high.clamp_min(0)

    def mixed(weights: Tensor, rows: Tensor) -> Tensor:
        return torch.einsum("nhqgk,nhkd->nhqgd", weights, rows)

    p = score.sub_(lse).exp()
    # The error in a score changes its probability by this much.
    drift = score.add_(error).clamp_max_(_LARGEST_EXPONENT).exp_().sub_(p)
    drift += rounding.probability_floor * p.amax(4, keepdim=True) * visible + p * (p < _FLUSHED)
    all_drift, summing = drift.sum(4, keepdim=True), FP32_EPS * (8 + terms.sqrt())
    out, sizes, relative = mixed(p, v.values), mixed(p, v.sizes), rounding.output + summing
    bound = (relative + all_drift) * sizes + (1 + all_drift) * mixed(drift, v.sizes)
    # However far the scores drift, the result is some mean of the values.
    bound = bound.minimum((high - out).maximum(out - low) + relative * v.sizes.amax(2)[:, :, None, None])
    # Weights that are taken as exp(score - lse) all share the rounding of the LSE.
    shared = (2 * FP32_EPS * lse.abs()).minimum(terms.log()).expm1()
    least = rounding.info.tiny * rounding.info.eps
    underflow = least * (1 + v.sizes.sum(2)[:, :, None, None]) + 2.0**-126
    largest_error = error.masked_fill_(~visible, 0).amax(4, keepdim=True)
    lse_drift = all_drift.log1p().where(all_drift < math.exp(_LARGEST_EXPONENT - 1), largest_error)
    lse_bound = lse_drift + rounding.probability + summing + least * terms + 4 * FP32_EPS * lse.abs()
    return Answer(out, bound + shared * (out.abs() + bound) + underflow, lse[..., 0], lse_bound[..., 0])


def _alike(requests: Requests, width: int) -> Iterator[tuple[Tensor, int, int]]:
    """Requests that can be worked on together, their number of queries, and the most keys that one has in sight."""
    seen = (requests.keys - requests.first_seen) * (requests.queries > 0)
    kinds = (requests.queries * 64 + (seen.double().log2() * 2).clamp_min(0).long()).masked_fill(seen == 0, -1)
    for kind in kinds[kinds >= 0].unique().tolist():
        members = (kinds == kind).nonzero()[:, 0]
        longest = int(seen[members].max())
        for some in members.split(max(_ELEMENTS_AT_A_TIME // (longest * width), 1)):
            yield some, kind // 64, longest


def expected(call: Call) -> Answer:
    """By row and head. A request with no key has 0, and an LSE of minus infinity."""
    given, requests = call.before, requests_of(call.before)
    q, rows = given["q"], int(requests.queries.sum())
    heads, device = q.shape[1], q.device
    answer = Answer(*q.new_zeros((2, rows, *given["out"].shape[1:])).double(), *q.new_zeros((2, rows, heads)).double())
    answer.lse.fill_(-math.inf)
    for members, count, longest in _alike(requests, max(heads, given["k_cache"].shape[2] * q.shape[2])):
        key, rounding = requests.first_seen[members, None] + torch.arange(longest, device=device), call.once(Rounding)
        k, v = read_keys(call, members, key.minimum(requests.keys[members, None] - 1))
        for query in torch.arange(count, device=device).split(max(_ELEMENTS_AT_A_TIME // (key.numel() * heads), 1)):
            row = requests.first_row[members, None] + query
            parts = _attend(call, q[row].double(), k, v, sight_of(given, members, count, query, key), rounding)
            for whole, part in zip(answer, parts, strict=True):
                whole[row] = part.transpose(1, 2).flatten(2, 3)
    return answer
