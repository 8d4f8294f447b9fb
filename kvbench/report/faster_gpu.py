"""In a few lines: which of two GPUs is faster, by how much, and why."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from kvbench.report.changes import failures
from kvbench.report.comparison import Comparison, geometric_mean
from kvbench.report.figures import COMPUTE_BOUND
from kvbench.report.rows import BAD
from kvbench.report.sentences import Answer, Line, counted, factor, listed

_AGREEMENT = 0.05  # within this fraction, an op's lead is its ceiling's
_NEAR_PCT = 50  # below this share of the ceiling, a kernel's time is set by something else
_LAUNCH_US = 3  # a copy this short mostly waits, whatever the memory's speed
_SMALL_MIB, _LARGE_MIB = 1, 128
_REASONS = {
    "memory": "Memory speed is why: a plain copy, fill or read of the same bytes is {} times as fast there.",
    "arithmetic": "Arithmetic is why: a plain matrix product is {} times as fast there.",
    "latency": "Launch and memory latency are why: a plain copy of so few bytes is {} times as fast there.",
    "kernel": "The kernels reach unlike shares of the two ceilings, so the cards' limits alone do not explain it.",
    "other": "These stay under half the ceiling on both, so the ceiling does not set their time.",
    "unknown": "No ceiling was timed to tell why.",
}


class _Lead(NamedTuple):
    """The faster GPU's in one op, as factors."""

    op: str
    kernel: float
    ceiling: float


def _fastest(comparison: Comparison) -> pd.DataFrame:
    """Each case by its fastest implementation on each GPU, since nobody would run the others."""
    timed = comparison.having("timed")
    columns = ["a_median_us", "b_median_us", "a_ceiling_us", "b_ceiling_us", "a_bytes"]
    cases = timed.groupby(["op", "case_id", "seed", "a_method"])[columns].min().reset_index()
    return cases.assign(ratio=cases["b_median_us"] / cases["a_median_us"])


def _reason(lead: _Lead, cases: pd.DataFrame) -> str:
    """`cases` are those of the op that have a ceiling on both GPUs."""
    if cases.empty:
        return "unknown"
    a_pct, b_pct = (100 * geometric_mean(cases[f"{side}_ceiling_us"] / cases[f"{side}_median_us"]) for side in "ab")
    # A ceiling explains a lead only if it moves with it, and accounts for over half of it.
    explains = _is_level(a_pct / b_pct, _AGREEMENT) and lead.ceiling**2 > lead.kernel
    if explains and lead.op in COMPUTE_BOUND:
        return "arithmetic"  # whatever its share: no whole model comes near a bare matrix product
    if max(a_pct, b_pct) < _NEAR_PCT:
        return "other"
    if not explains:
        return "kernel"
    return "latency" if cases[["a_ceiling_us", "b_ceiling_us"]].min(axis=1).max() < _LAUNCH_US else "memory"


def _ceiling_ratio(cases: pd.DataFrame) -> float:
    return geometric_mean(cases["b_ceiling_us"] / cases["a_ceiling_us"])


def _is_level(ratio: float, effect: float) -> bool:
    return max(ratio, 1 / ratio) <= 1 + effect


def _by_op(cases: pd.DataFrame, a: str, b: str, effect: float) -> Iterator[Line]:
    level, leads = [], defaultdict(list)
    for op, own in cases.groupby("op"):
        ratio, with_ceilings = geometric_mean(own["ratio"]), own.dropna(subset=["a_ceiling_us", "b_ceiling_us"])
        if _is_level(ratio, effect):
            level.append(str(op))
            continue
        winner, power = (a, 1) if ratio > 1 else (b, -1)
        lead = _Lead(str(op), ratio**power, _ceiling_ratio(with_ceilings) ** power)
        leads[winner, _reason(lead, with_ceilings)].append(lead)
    for (winner, reason), ops in sorted(leads.items(), key=lambda group: -max(lead.kernel for lead in group[1])):
        ops.sort(key=lambda lead: -lead.kernel)
        ceiling = math.prod(lead.ceiling for lead in ops) ** (1 / len(ops))
        words = [
            f"{lead.op} ({factor(lead.kernel)}, its ceiling {factor(lead.ceiling)})"
            if reason in ("kernel", "other")
            else f"{lead.op} ({factor(lead.kernel)})"
            for lead in ops
        ]
        yield Line(f"{winner} leads in {listed(words)}. {_REASONS[reason].format(factor(ceiling))}")
    if level:
        yield Line(f"They are within {effect * 100:g}% in {listed(level)}.")


def _by_size(cases: pd.DataFrame, winner: str, power: int) -> Iterator[Line]:
    cases = cases[~cases["op"].isin(COMPUTE_BOUND)]
    small, large = cases[cases["a_bytes"] < _SMALL_MIB << 20], cases[cases["a_bytes"] >= _LARGE_MIB << 20]
    if len(small) and len(large):
        below, above = (factor(geometric_mean(part["ratio"]) ** power) for part in (small, large))
        yield Line(
            f"By size, {winner} is {below} times as fast below {_SMALL_MIB} MiB moved, and {above} from "
            f"{_LARGE_MIB} MiB up."
        )


def faster_gpu(comparison: Comparison) -> Answer:
    [a], [b] = comparison.a.devices, comparison.b.devices
    unchecked = comparison.having("only in A", "no longer checked")
    lines = [
        *failures(
            comparison, f"Failed on {a}, and not checked on {b}", unchecked[unchecked["a_status"].isin(BAD)], "a"
        ),
        *failures(comparison, f"Failed only on {a}", comparison.having("fixed"), "a"),
        *failures(comparison, f"Failed only on {b}", comparison.broken, "b"),
        *failures(comparison, f"Failed on {b}, and not checked on {a}", comparison.new_and_failing, "b"),
    ]
    if both := len(comparison.having("still fails")):
        lines.append(Line(f"Failed on both: {counted(both)}.", "doubt"))
    cases = _fastest(comparison)
    if cases.empty:
        return Answer(Line(f"No case is timed in the same way on {a} and on {b}.", "doubt"), lines)
    ratio = geometric_mean(cases["ratio"])
    winner, loser, power = (a, b, 1) if ratio >= 1 else (b, a, -1)
    if _is_level(ratio, comparison.effect):
        verdict = f"{a} and {b} are within {comparison.effect * 100:g}% of each other"
    else:
        verdict = f"{winner} is {factor(ratio**power)} times as fast as {loser}"
    basis = f"in the geometric mean of {counted(len(cases))}, each by its fastest implementation"
    lines += [*_by_op(cases, a, b, comparison.effect), *_by_size(cases, winner, power)]
    return Answer(Line(f"{verdict}, {basis}."), lines)
