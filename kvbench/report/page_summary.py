"""What the page opens with: what failed, how the runs differ, and how the reader's kernels stand."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from kvbench.report.changes import changes
from kvbench.report.comparison import Comparison, Run, geometric_mean
from kvbench.report.faster_gpu import faster_gpu
from kvbench.report.figures import in_order
from kvbench.report.rows import BAD, TIMERS, UNCHECKED
from kvbench.report.runs import CASE
from kvbench.report.sentences import MOST_NAMED, Answer, Line, counted, factor, listed
from kvbench.sweep.impl_names import built_in_impls


def _checked(run: Run) -> pd.DataFrame:
    cases = run.entries.drop_duplicates(CASE)
    return cases[~cases["status"].isin(UNCHECKED)]


def _correctness(runs: Sequence[Run]) -> Answer:
    cases = pd.concat([_checked(run).assign(run=run.name) for run in runs])
    failed = cases[cases["status"].isin(BAD)]
    if cases.empty:
        return Answer(Line("No case was checked: each was declined or skipped.", "doubt"))
    if failed.empty:
        return Answer(Line(f"Nothing failed in {counted(len(cases), 'checked case')}."))
    counts, lines = failed["impl"].value_counts(), []
    for impl in counts.index[:MOST_NAMED]:
        ops = failed["op"][failed["impl"] == impl].value_counts()
        where = listed([f"{op} ({count:,})" for op, count in ops.items()], MOST_NAMED)
        total = counted(int((cases["impl"] == impl).sum()))
        lines.append(Line(f"{impl} failed {counts[impl]:,} of {total}, in {where}."))
    if rest := [f"{impl} ({count:,})" for impl, count in counts.iloc[MOST_NAMED:].items()]:
        lines.append(Line(f"So did {listed(rest)}."))
    if clean := [impl for impl in in_order(cases["impl"].tolist()) if impl not in counts]:
        lines.append(Line(f"Nothing failed in {listed(clean)}."))
    place = f", on {listed(failed['run'].unique().tolist(), MOST_NAMED)}" if len(runs) > 1 else ""
    return Answer(Line(f"{len(failed):,} of {counted(len(cases), 'checked case')} failed{place}.", "bad"), lines)


def _differences(comparisons: Sequence[Comparison]) -> Iterator[Answer]:
    """A page's runs need not have the same cases, so only those that both checked are spoken of."""
    for whole in comparisons:
        shared = replace(whole, pairs=whole.checked_in_both)
        if shared.pairs["ratio"].notna().any() or len(shared.having("newly fails", "fixed")):
            yield faster_gpu(shared) if shared.across_devices else changes(shared)


def _standing(impl: str, timed: pd.DataFrame) -> str:
    """By the fairest timer that it has."""
    own = timed[timed["impl"] == impl]
    timer = min(own["timer"].unique(), key=lambda name: (*TIMERS, name).index(name))
    own, key = own[own["timer"] == timer], ["case_id", "seed", "method"]
    others = timed[~timed["impl"].isin((impl, "torch"))]  # a lead over the plain baseline would flatter any kernel
    rivals = others.groupby(key)["median_us"].min().rename("rival_us")
    raced = own.join(rivals, on=key, how="inner")
    leads, shares = raced["rival_us"] / raced["median_us"], own["ceiling_pct"].dropna()
    parts = []
    if len(leads):
        spread = f", from {factor(leads.min())} to {factor(leads.max())}" if len(leads) > 1 else ""
        mean = factor(geometric_mean(leads))
        parts.append(f"is {mean} times as fast as the best other kernel ({counted(len(leads))}{spread})")
    if len(shares):
        parts.append(f"reaches a median {shares.median():.0f}% of the ceiling")
    return f"{impl} {', and '.join(parts)}, by the {timer} timer" if parts else ""


def _standings(runs: Sequence[Run]) -> Iterator[Line]:
    """Of the reader's own kernels, or else of kvbench's."""
    for run in runs:
        timed = run.entries[run.entries["method"] != ""]
        impls = in_order(timed["impl"].tolist())
        for impl in [name for name in impls if name not in built_in_impls()] or impls[:1]:
            if words := _standing(impl, timed):
                yield Line(f"On {run.name}, {words}.")


def summary(runs: Sequence[Run], comparisons: Sequence[Comparison]) -> list[Answer]:
    differences, standings = list(_differences(comparisons)), list(_standings(runs))
    differences.sort(key=lambda answer: answer.verdict.tone != "bad")
    answers = [_correctness(runs), *differences[:MOST_NAMED]]
    if rest := differences[MOST_NAMED:]:
        answers.append(Answer(Line("The other runs:"), [answer.verdict for answer in rest]))
    if standings:
        answers.append(Answer(Line("How the kernels stand:"), standings[: 2 * MOST_NAMED]))
    return answers
