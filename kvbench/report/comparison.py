"""Pairs the entries of two runs, A and B, and gives each pair a verdict."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from kvbench.report.labels import axes_of, labels_of
from kvbench.report.rows import BAD, UNCHECKED
from kvbench.report.runs import CASE, entries_of, groups

LEAST_EFFECT = 0.03
SPEED = ("slower", "unclear", "faster", "same")
CORRECTNESS = ("newly fails", "no longer checked", "fixed", "newly checked", "still fails")
UNMATCHED = ("only in A", "no longer timed", "timed another way", "only in B")
_LOST = ("only in A", "no longer checked", "no longer timed", "timed another way")
_TEXTS = ("status", "reason", "method", "flags", "departures")
_FIGURES = ("median_us", "ci_low_us", "ci_high_us", "ceiling_us", "ceiling_pct", "bytes")


@dataclass(frozen=True)
class Run:
    name: str
    rows: pd.DataFrame

    @cached_property
    def entries(self) -> pd.DataFrame:
        return entries_of(self.rows)

    @cached_property
    def devices(self) -> list[str]:
        return self.rows["device"].unique().tolist()


@dataclass(frozen=True)
class Comparison:
    """`pairs` has op, case_id, impl, seed, verdict, ratio (B's time over A's) and each side's columns, as a_ and b_."""

    a: Run
    b: Run
    effect: float
    pairs: pd.DataFrame

    @property
    def across_devices(self) -> bool:
        return _across_devices(self.a, self.b)

    def having(self, *verdicts: str) -> pd.DataFrame:
        return self.pairs[self.pairs["verdict"].isin(verdicts)]

    @property
    def checked_in_both(self) -> pd.DataFrame:
        return self.pairs[self.pairs[["a_status", "b_status"]].isin(("pass", *BAD)).all(axis=1)]

    @property
    def broken(self) -> pd.DataFrame:
        return self._newly_failing(passed_before=True)

    @property
    def new_and_failing(self) -> pd.DataFrame:
        return self._newly_failing(passed_before=False)

    def _newly_failing(self, passed_before: bool) -> pd.DataFrame:
        """A case that A timed in two ways is in two pairs, and has failed once."""
        failing = self.having("newly fails").drop_duplicates("b_row")
        return failing[failing["a_passed"] == passed_before]

    @property
    def lost(self) -> pd.DataFrame:
        """What passed in A, and B does not show again."""
        return self.pairs[self.pairs["verdict"].isin(_LOST) & self.pairs["a_passed"]]

    @property
    def doubts(self) -> pd.DataFrame:
        """Over the limit, but too noisy to be called slower."""
        return self.pairs[(self.pairs["verdict"] == "unclear") & (self.pairs["ratio"] > 1 + self.effect)]

    def labels(self, pairs: pd.DataFrame) -> list[str]:
        if pairs.empty:
            return []
        labels, in_a = np.empty(len(pairs), dtype=object), (pairs["a_row"] >= 0).to_numpy()
        labels[in_a] = labels_of(axes_of(self.a.rows, pd.Index(pairs["a_row"][in_a])))
        labels[~in_a] = labels_of(axes_of(self.b.rows, pd.Index(pairs["b_row"][~in_a])))
        return labels.tolist()


def _across_devices(a: Run, b: Run) -> bool:
    """Runs that hold several devices are paired device by device instead."""
    return len(a.devices) == len(b.devices) == 1 and a.devices != b.devices


def _matched(a: pd.DataFrame, b: pd.DataFrame, key: list[str]) -> pd.DataFrame:
    """The positions of each pair's entries, -1 for none, and whether the two were timed in the same way."""
    both = pd.concat([a[[*key, "method"]], b[[*key, "method"]]], ignore_index=True)
    both["case"] = groups(both, key)
    ids = pd.DataFrame({"case": both["case"], "entry": groups(both, ["case", "method"])})
    left, right = ids[: len(a)].assign(a=range(len(a))), ids[len(a) :].assign(b=range(len(b)))
    exact = pd.Index(right["entry"]).get_indexer(pd.Index(left["entry"]))
    # Without its like, an entry stands beside another of its case, for the status; an unused one if there is any.
    spare = right.assign(used=right["b"].isin(exact)).sort_values("used", kind="stable").drop_duplicates("case")
    beside = left["case"].map(spare.set_index("case")["b"]).fillna(-1).astype("int64")
    pairs = pd.DataFrame({"a": left["a"], "b": np.where(exact >= 0, exact, beside), "alike": exact >= 0})
    rest = right[~right["b"].isin(pairs["b"])]
    return pd.concat([pairs, pd.DataFrame({"a": -1, "b": rest["b"], "alike": False})], ignore_index=True)


def _side(entries: pd.DataFrame, places: "pd.Series[int]") -> pd.DataFrame:
    """The entries at these places; -1 gives a blank one."""
    blanks = dict.fromkeys(("op", *CASE, *_TEXTS), "") | dict.fromkeys(_FIGURES, np.nan) | {"passed": False, "row": -1}
    columns = {name: entries.index if name == "row" else entries[name] for name in blanks}
    taken = {name: np.append(columns[name].to_numpy(), [blank])[places] for name, blank in blanks.items()}
    return pd.DataFrame({name: pd.Series(values, dtype=values.dtype) for name, values in taken.items()})


def _verdicts(a: pd.DataFrame, b: pd.DataFrame, ratio: "pd.Series[float]", effect: float | None) -> "pd.Series[str]":
    a_failed, b_failed = a["status"].isin(BAD), b["status"].isin(BAD)
    a_unchecked, b_unchecked = a["status"].isin(UNCHECKED), b["status"].isin(UNCHECKED)
    limit = 1 + (effect or 0)
    inside = (b["ci_high_us"] <= limit * a["ci_low_us"]) & (a["ci_high_us"] <= limit * b["ci_low_us"])
    rules = {  # the first that holds
        "newly fails": b_failed & (a["passed"] | ~a_failed),
        "still fails": b_failed,
        "only in A": b["row"] < 0,
        "only in B": a["row"] < 0,
        "never checked": a_unchecked & b_unchecked,
        "no longer checked": b_unchecked,
        "newly checked": a_unchecked,
        "fixed": a_failed,
        "passes": a["method"] == "",
        "no longer timed": b["method"] == "",
        "timed another way": ratio.isna(),
        "timed": pd.Series(effect is None, index=a.index),
        "slower": (ratio > limit) & (b["ci_low_us"] > a["ci_high_us"]),
        "faster": (ratio < 1 / limit) & (b["ci_high_us"] < a["ci_low_us"]),
        "same": inside,
        "unclear": pd.Series(True, index=a.index),
    }
    first = np.array([rule.to_numpy(bool) for rule in rules.values()]).argmax(axis=0)
    return pd.Series(np.array(list(rules), dtype=object)[first], dtype=object)


def compare(a: Run, b: Run, effect: float = LEAST_EFFECT) -> Comparison:
    """`effect` is the least change in time that counts, as a fraction."""
    across = _across_devices(a, b)
    matched = _matched(a.entries, b.entries, [name for name in CASE if name != "device" or not across])
    left, right = _side(a.entries, matched["a"]), _side(b.entries, matched["b"])
    ratio = (right["median_us"] / left["median_us"]).where(matched["alike"])
    identity = ["op", "case_id", "impl", "seed"]
    verdicts = pd.DataFrame({"verdict": _verdicts(left, right, ratio, None if across else effect), "ratio": ratio})
    verdicts["ceiling_ratio"] = (right["ceiling_us"] / left["ceiling_us"]).where(matched["alike"])
    sides = (side.drop(columns=identity).add_prefix(prefix) for prefix, side in (("a_", left), ("b_", right)))
    pairs = pd.concat([left[identity].where(left["row"] >= 0, right[identity], axis=0), verdicts, *sides], axis=1)
    return Comparison(a, b, effect, pairs)


def geometric_mean(values: "pd.Series[float]") -> float:
    return float(np.exp(np.log(values[values > 0]).mean()))
