"""What a comparison comes to: its exit code and closing line, and what the reader should know besides."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from kvbench.report.comparison import CORRECTNESS, SPEED, UNMATCHED, Comparison

_WITHOUT_ORDER = {  # neither of two GPUs is the newer state
    "newly fails": "failed on B only",
    "fixed": "failed on A only",
    "still fails": "failed on both",
    "no longer checked": "checked on A only",
    "newly checked": "checked on B only",
    "no longer timed": "timed on A only",
}


class Conclusion(NamedTuple):
    code: int
    line: str


def _tally(pairs: pd.DataFrame, across_devices: bool = False) -> str:
    counts = pairs["verdict"].value_counts()
    order = (*SPEED, "timed", "passes", *CORRECTNESS, *UNMATCHED, "never checked")
    words = {"passes": "passed in both, not timed in A"} | (_WITHOUT_ORDER if across_devices else {})
    return ", ".join(f"{counts[name]:,} {words.get(name, name)}" for name in order if name in counts) or "no rows"


def summed_up(comparison: Comparison) -> Conclusion:
    """Two runs with times must share a timing; where one has none, a case that both checked is enough."""
    pairs, tally = comparison.pairs, _tally(comparison.pairs, comparison.across_devices)
    if pairs["ratio"].notna().any():
        return Conclusion(0, f"{tally}.")
    if pairs["a_median_us"].notna().any() and pairs["b_median_us"].notna().any():
        return Conclusion(3, f"No time was compared: {tally}.")
    if len(comparison.checked_in_both):
        return Conclusion(0, f"{tally}.")
    return Conclusion(3, f"Nothing was compared: {tally}.")


def gated(comparison: Comparison, allow_missing: bool) -> Conclusion:
    """Passes only if B shows of everything that passed in A that it still does, and within the limit."""
    pairs, gate = comparison.pairs, f"The {comparison.effect * 100:g}% gate"
    lost, doubts = comparison.lost, comparison.doubts
    if len(worse := comparison.having("slower", "newly fails")):
        code, ending = 1, f"fails: {_tally(worse if allow_missing else pd.concat([worse, lost]))}"
    elif pairs["ratio"].isna().all():
        code, ending = 3, "compared nothing: no case is timed in the same way in both runs"
    elif len(lost) and not allow_missing:
        code, ending = (
            1,
            f"fails, since B does not cover what passed in A: {_tally(lost)}. --allow-missing accepts that",
        )
    elif len(doubts):
        code, ending = 3, f"cannot decide: {len(doubts):,} over the limit, but too noisy to call slower. Run again"
    else:
        code, ending = 0, "passes"
    return Conclusion(code, f"{_tally(pairs)}.\n{gate} {ending}.")


def cautions(comparison: Comparison) -> Iterator[str]:
    pairs = comparison.pairs
    if len(unlike := comparison.having("timed another way")):
        yield f"Not compared, because the timer or the cache state differs: {len(unlike):,}."
    key = ["case_id", "impl", "seed"]
    alone = comparison.having("only in A")[key].merge(
        comparison.having("only in B")[key].drop_duplicates(key[:2]), on=key[:2]
    )
    if count := (alone["seed_x"] != alone["seed_y"]).sum():
        yield f"Not compared, because another seed gave other data: {count:,}."
    if not set(comparison.a.entries["impl"].unique()) & set(comparison.b.entries["impl"].unique()) and len(pairs):
        yield "The runs share no implementation; --impl NAME_IN_A=NAME_IN_B compares two of different names."
    timed = pairs[pairs["ratio"].notna()]
    for side in "ab":
        for flag, count in timed[f"{side}_flags"].value_counts().drop("", errors="ignore").head(5).items():
            yield f"Timings in {side.upper()} flagged {flag!r}: {count:,}."
    passing = pairs[(pairs["a_status"] == "pass") & (pairs["b_status"] == "pass")]
    if count := (passing["a_departures"] != passing["b_departures"]).sum():
        yield f"Passed on other declared terms in B than in A, as the departures column shows: {count:,}."
