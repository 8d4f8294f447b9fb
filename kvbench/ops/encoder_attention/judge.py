"""Judges encoder_attention against float64."""

from collections.abc import Iterator

import torch
from torch import Tensor

from kvbench.core.call import Call, beyond
from kvbench.core.faults import Fault
from kvbench.core.lengths import tokens_of
from kvbench.core.strays import first_true

_FP32_EPS = 2.0**-23
_TF32_EPS = 2.0**-10
_SCORES_AT_A_TIME = 1 << 24


def _of_one_length(call: Call, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The output and its bound at `rows` [sequences, length]."""
    given, length = call.before, rows.shape[1]
    (_, heads, dim), dtype, scale = given["q"].shape, given["q"].dtype, given["scale"]
    info, product_eps = torch.finfo(dtype), 2 * _TF32_EPS if "tf32" in call.departures and dtype == torch.float32 else 0
    q, k, v = (given[name][rows].double().transpose(1, 2) for name in "qkv")
    position, outputs, bounds = torch.arange(length, device=rows.device), [], []
    for queries in position.split(max(_SCORES_AT_A_TIME // (rows.numel() * heads), 1)):
        score, size = q[:, :, queries] @ k.mT * scale, q[:, :, queries].abs() @ k.abs().mT * abs(scale)
        if given["rel_bias"] is not None:
            bias = given["rel_bias"][:, position - queries[:, None] + given["max_seq_len"] - 1]
            score, size = score + bias, size + bias.abs()
        p = score.softmax(3)
        # A score's rounding, in the sum and in the exponential, changes its probability by this much.
        drift = p * (size * (product_eps + _FP32_EPS * (4 + dim**0.5))).clamp_max(20).expm1()
        drift += p * (p < 2.0**-125)  # a GPU's exponential gives 0 for a subnormal result
        # Probabilities and the result are each rounded to the dtype, and both sums are taken in fp32.
        rounding = 1.5 * info.eps + product_eps + _FP32_EPS * (8 + length**0.5)
        underflow = info.tiny * info.eps * (1 + v.abs().sum(2, keepdim=True)) + 2.0**-126
        mixed, mixed_sizes = p @ v, p @ v.abs()
        bound = (rounding + drift.sum(3, keepdim=True)) * mixed_sizes + drift @ v.abs()
        # However far the scores drift, the result is some mean of the values.
        reach = torch.maximum(v.amax(2, keepdim=True) - mixed, mixed - v.amin(2, keepdim=True))
        # Where those are alike, so are the roundings in their sum, which then add up and do not cancel.
        reach += (rounding + _FP32_EPS * length) * v.abs().amax(2, keepdim=True)
        outputs.append(mixed)
        bounds.append(bound.minimum(reach) + underflow)
    return torch.cat(outputs, 2).transpose(1, 2), torch.cat(bounds, 2).transpose(1, 2)


def _expected(call: Call) -> tuple[Tensor, Tensor]:
    starts, q = call.before["cu_seq_lens"].long(), call.before["q"]
    lengths = starts.diff()
    wanted, bound = q.new_empty((2, int(starts[-1]), *q.shape[1:]), dtype=torch.float64)
    for length in lengths[lengths > 0].unique().tolist():
        rows = starts[:-1][lengths == length][:, None] + torch.arange(length, device=q.device)
        wanted[rows], bound[rows] = _of_one_length(call, rows)
    return wanted, bound


def judge_attention(call: Call) -> Iterator[Fault]:
    wanted, bound = call.once(_expected)
    live = slice(len(wanted))
    if (wrong := beyond(call.take("out", live), wanted, bound)).any():
        row, head, dim = at = first_true(wrong)
        seq, token = (int(column[row]) for column in tokens_of(call.before["cu_seq_lens"].diff()))
        position = {"sequence": seq, "token": token, "head": head, "dim": dim}
        yield call.fault("out", wrong, wanted, index=live, position=position, bound=float(bound[at]))


def share_of_bound(call: Call) -> dict[str, float]:
    wanted, bound = call.once(_expected)
    shares = (call.take("out", slice(len(wanted))) - wanted).abs() / bound
    return {"bound_pct": 100 * float(shares.nan_to_num(0.0, 0.0).max())} if shares.numel() else {}
