"""In a few lines: what broke or got slower from one run to another."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd

from kvbench.report.comparison import SPEED, Comparison, geometric_mean
from kvbench.report.listing import microseconds, shortened
from kvbench.report.sentences import MOST_NAMED, Answer, Line, counted, factor, listed

_LONGEST_LABEL, _LONGEST_REASON = 80, 120


def _groups(comparison: Comparison, pairs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """By op and implementation, and by GPU where a run has several. The largest comes first."""
    names = pairs["op"].astype(str) + " by " + pairs["impl"].astype(str)
    if len(comparison.a.devices) > 1 or len(comparison.b.devices) > 1:
        names += " on " + pairs["b_device"].where(pairs["b_row"] >= 0, pairs["a_device"]).astype(str)
    groups = [(str(name), own) for name, own in pairs.groupby(names)]
    return dict(sorted(groups, key=lambda group: -len(group[1])))


def _case(comparison: Comparison, pair: pd.DataFrame) -> tuple[str, dict[Any, Any]]:
    [label], [cells] = comparison.labels(pair), pair.to_dict("records")
    return f"{cells['case_id']} {shortened(label, _LONGEST_LABEL)}".strip(), cells


def _named(title: str, groups: dict[str, pd.DataFrame], describe: Callable[[str], str]) -> Iterator[Line]:
    names = list(groups)
    for name in names[:MOST_NAMED]:
        yield Line(f"{title}: {name}, {describe(name)}", "bad")
    if rest := names[MOST_NAMED:]:
        yield Line(f"{title} too: {listed(rest, MOST_NAMED)}.", "bad")


def failures(comparison: Comparison, title: str, pairs: pd.DataFrame, side: str) -> Iterator[Line]:
    """`side` is the one that failed: a or b."""
    groups = _groups(comparison, pairs)

    def describe(name: str) -> str:
        case, cells = _case(comparison, groups[name][:1])
        reason = shortened(cells[f"{side}_reason"], _LONGEST_REASON) or cells[f"{side}_status"]
        count = len(groups[name])
        return f"in {case}: {reason}" if count == 1 else f"in {counted(count)}, such as {case}: {reason}"

    return _named(title, groups, describe)


def _slowdown(
    comparison: Comparison, slower: dict[str, pd.DataFrame], timed: dict[str, pd.DataFrame], name: str
) -> str:
    pairs = slower[name]
    case, worst = _case(comparison, pairs.nlargest(1, "ratio"))
    mean = geometric_mean(pairs["ratio"])
    times = f"from {microseconds(worst['a_median_us'])} to {microseconds(worst['b_median_us'])} µs"
    words = f"{factor(mean)} times as long in {len(pairs):,} of {counted(len(timed[name]))}"
    words += f": {case}, {times}." if len(pairs) == 1 else f". The worst is {case}, {times}."
    ceiling = geometric_mean(pairs["ceiling_ratio"])
    if ceiling > 1 + comparison.effect and ceiling**2 > mean:  # it accounts for over half of the change
        words += f" The ceiling took {factor(ceiling)} times as long too, so suspect the machine."
    return words


def _in_brief(comparison: Comparison, pairs: pd.DataFrame) -> str:
    return listed([f"{name} ({len(own):,})" for name, own in _groups(comparison, pairs).items()], MOST_NAMED)


def _verdict(comparison: Comparison, doubts: int, lost: int) -> Line:
    broke, new = len(comparison.broken), len(comparison.new_and_failing)
    slower, timed = len(comparison.having("slower")), len(comparison.having(*SPEED))
    limit = f"{comparison.effect * 100:g}%"
    if not (new or len(comparison.checked_in_both)):
        return Line(f"{comparison.a.name} and {comparison.b.name} have no checked case in common.", "doubt")
    if not timed:
        speed = "no time could be compared"
    elif slower:
        speed = f"{slower:,} of {counted(timed, 'timing')} got slower by more than {limit}"
    else:
        speed = f"nothing is {'clearly ' if doubts else ''}slower by more than {limit} in {counted(timed, 'timing')}"
    faults = [f"{counted(broke)} broke"] if broke else []
    if new:
        faults.append(f"{counted(new, 'new case')} failed")
    correctness = ", ".join(faults) or "nothing broke"
    words = f"From {comparison.a.name} to {comparison.b.name}, {correctness}, and {speed}."
    return Line(words, "bad" if faults or slower else "doubt" if doubts or lost else "plain")


def changes(comparison: Comparison) -> Answer:
    """For two runs on the same GPUs."""
    slower = _groups(comparison, comparison.having("slower"))
    slower = dict(sorted(slower.items(), key=lambda group: -group[1]["ratio"].max()))
    timed = _groups(comparison, comparison.having(*SPEED)) if slower else {}
    lines = [
        *failures(comparison, "Broke", comparison.broken, "b"),
        *failures(comparison, "New and failing", comparison.new_and_failing, "b"),
        *_named("Slower", slower, partial(_slowdown, comparison, slower, timed)),
    ]
    doubts, lost = comparison.doubts, comparison.lost
    if len(doubts):
        lines.append(Line(f"Over the limit, but too noisy to tell: {_in_brief(comparison, doubts)}.", "doubt"))
    if len(lost):
        lines.append(Line(f"Passed before, and not compared now: {_in_brief(comparison, lost)}.", "doubt"))
    if len(failing := comparison.having("still fails")):
        lines.append(Line(f"Still failing: {_in_brief(comparison, failing)}.", "doubt"))
    if len(fixed := comparison.having("fixed")):
        lines.append(Line(f"Fixed: {_in_brief(comparison, fixed)}."))
    if len(faster := comparison.having("faster")):
        gain = factor(1 / geometric_mean(faster["ratio"]))
        lines.append(Line(f"Faster: {_in_brief(comparison, faster)}; {gain} times as fast in those cases."))
    return Answer(_verdict(comparison, len(doubts), len(lost)), lines)
