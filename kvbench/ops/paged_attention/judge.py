"""Judges paged_attention against the reference."""

import math
from collections.abc import Iterator

from torch import Tensor

from kvbench.core.call import Call, beyond
from kvbench.core.faults import Fault
from kvbench.core.lengths import tokens_of
from kvbench.core.strays import first_true
from kvbench.ops.paged_attention.blame import key_to_blame
from kvbench.ops.paged_attention.keys import requests_of
from kvbench.ops.paged_attention.reference import expected


def _judged_rows(call: Call) -> Tensor:
    """Graph padding is free, unless it has an LSE by which it could be merged."""
    requests = requests_of(call.before)
    mergeable = call.before["lse"] is not None and call.before["sinks"] is None
    return ((requests.keys > 0) | mergeable).repeat_interleave(requests.queries)


def _position(call: Call, wrong: Tensor) -> dict[str, int]:
    row, *rest = first_true(wrong)
    request, query = (int(column[row]) for column in tokens_of(requests_of(call.before).queries))
    return {"request": request, "query": query, **dict(zip(("head", "dim"), rest, strict=False))}


def _pattern_of(got: Tensor, wanted: Tensor, bound: Tensor) -> list[str]:
    return [] if beyond(got * math.log(2), wanted, bound).any() else ["looks like a logarithm to base 2"]


def judge_attention(call: Call) -> Iterator[Fault]:
    answer, judged = call.once(expected), _judged_rows(call)
    live = slice(len(judged))
    got = call.take("out", live)
    if (wrong := beyond(got, answer.out, answer.out_bound) & judged[:, None, None]).any():
        at, position = first_true(wrong), _position(call, wrong)
        has_keys = call.before["kv_lens"][position["request"]] > 0
        about = key_to_blame(call, position["request"], position["query"], at[1], got[at[:2]]) if has_keys else ""
        bound = float(answer.out_bound[at])
        yield call.fault("out", wrong, answer.out, index=live, position=position, bound=bound, about=about)
    if call.before["lse"] is None:
        return
    got = call.take("lse", live)
    if (wrong := beyond(got, answer.lse, answer.lse_bound) & (got != answer.lse) & judged[:, None]).any():
        notes = _pattern_of(got[wrong], answer.lse[wrong], answer.lse_bound[wrong])
        bound = float(answer.lse_bound[first_true(wrong)])
        yield call.fault(
            "lse", wrong, answer.lse, index=live, position=_position(call, wrong), bound=bound, notes=notes
        )


def errors_of(call: Call) -> dict[str, float]:
    """The signal to noise tells kernels that multiply in fp8 from those that do not."""
    answer = call.once(expected)
    rows = answer.lse.isfinite().all(1)
    if not rows.any():
        return {}
    error, wanted = (call.take("out", slice(len(rows))) - answer.out)[rows].abs(), answer.out[rows]
    figures = {
        "bound_pct": 100 * (error / answer.out_bound[rows]).max(),
        "snr_db": 20 * (wanted.norm() / error.norm()).log10(),
    }
    return {name: float(figure) for name, figure in figures.items() if figure.isfinite()}
