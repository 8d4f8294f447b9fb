"""A comparison as tables to read, and as one CSV to compute with."""

from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import numpy as np
import pandas as pd

from kvbench.report.comparison import CORRECTNESS, SPEED, UNMATCHED, Comparison, Run, geometric_mean
from kvbench.report.listing import Listing, figure, microseconds, shortened, some
from kvbench.report.rows import as_cell

_LONGEST_REASON = 200
_SIDE_COLUMNS = ("device", "status", "reason", "method", "median_us", "ci_low_us", "ci_high_us", "ceiling_pct", "flags")


def distinct(run: Run, column: str, most: int = 3, width: int = 60) -> str:
    return some([shortened(value, width) for value in run.rows[column].unique() if value], most)


def _runs(comparison: Comparison) -> Listing:
    rows = [
        [letter, run.name, distinct(run, "device"), distinct(run, "commit", width=12), f"{len(run.rows):,}"]
        for letter, run in (("A", comparison.a), ("B", comparison.b))
    ]
    changes = (
        f"{name.removesuffix('_version')} {before} in A, {after} in B"
        for name in ("torch_version", "triton_version", "driver")
        if (before := distinct(comparison.a, name)) != (after := distinct(comparison.b, name)) and before and after
    )
    return Listing("Runs", ["", "from", "device", "commit"], ["rows"], rows, "; ".join(changes))


def _described(comparison: Comparison, pairs: pd.DataFrame) -> Iterator[tuple[list[str], dict[Any, Any]]]:
    """Each pair, after the cells that name it."""
    several = len(comparison.a.devices) > 1 or len(comparison.b.devices) > 1
    for label, pair in zip(comparison.labels(pairs), pairs.to_dict("records"), strict=True):
        device = f" on {pair['a_device'] or pair['b_device']}" if several else ""
        seed = f" seed={pair['seed']}" if pair["seed"] else ""
        yield [f"{pair['case_id']} {label}".strip() + seed + device, pair["impl"]], pair


def _more(verdicts: "pd.Series[str]", most: int | None) -> str:
    counts = verdicts.iloc[most or len(verdicts) :].replace("timed", "with less change").value_counts()
    left_out = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
    return left_out and f"Not shown: {left_out}. --all shows them."


def _in_order(pairs: pd.DataFrame, verdicts: Sequence[str]) -> pd.DataFrame:
    return pairs.sort_values(
        "verdict", key=lambda column: column.map({name: n for n, name in enumerate(verdicts)}), kind="stable"
    )


def differences(comparison: Comparison, title: str, verdicts: Sequence[str], most: int | None) -> Listing:
    def state(pair: dict[Any, Any], side: str) -> str:
        status, why = pair[f"{side}_status"], pair[f"{side}_reason"]
        if not why and verdicts is UNMATCHED:
            why = pair[f"{side}_method"]
        return f"{status}: {shortened(why, _LONGEST_REASON)}" if why else status or "absent"

    pairs = _in_order(comparison.having(*verdicts), verdicts)
    verdict = [] if comparison.across_devices else ["verdict"]  # neither of two GPUs is the newer state
    rows = [
        [*name, *(pair[column] for column in verdict), state(pair, "a"), state(pair, "b")]
        for name, pair in _described(comparison, pairs[:most])
    ]
    return Listing(title, ["case", "impl", *verdict, "A", "B"], [], rows, _more(pairs["verdict"], most))


def _speeds(comparison: Comparison, title: str, pairs: pd.DataFrame, most: int | None) -> Listing:
    def times(pair: dict[Any, Any]) -> list[str]:
        return [microseconds(pair["a_median_us"]), microseconds(pair["b_median_us"]), figure(pair["ratio"], 3)]

    change = pairs["ratio"] / (pairs["ceiling_ratio"].fillna(1) if comparison.across_devices else 1)
    rank = pairs["verdict"].map({name: n for n, name in enumerate((*SPEED, "timed"))})
    order = np.lexsort((-np.abs(np.log(change.to_numpy())), rank.to_numpy()))
    pairs, more = pairs.iloc[order[:most]], _more(pairs["verdict"].iloc[order], most)
    if comparison.across_devices:
        rows = [
            [
                *name,
                *times(pair),
                figure(pair["ceiling_ratio"], 3),
                *(figure(pair[f"{s}_ceiling_pct"], 0) for s in "ab"),
            ]
            for name, pair in _described(comparison, pairs.sort_index())
        ]
        figures = ["A µs", "B µs", "B/A", "ceiling", "A %", "B %"]
        return Listing(title, ["case", "impl"], figures, rows, more)
    rows = [[*name, *times(pair), pair["verdict"]] for name, pair in _described(comparison, pairs)]
    return Listing(title, ["case", "impl"], ["A µs", "B µs", "B/A", "verdict"], rows, more)


def means(comparison: Comparison, most: int | None = None) -> Listing:
    across, rows = comparison.across_devices, list[list[str]]()
    grouped = comparison.pairs[comparison.pairs["ratio"].notna()].groupby(["op", "impl"])
    for (op, impl), pairs in grouped:
        if len(rows) == most:
            break
        if across:
            both = pairs[pairs["ceiling_ratio"].notna()]
            shares = (figure(geometric_mean(both[f"{side}_ceiling_pct"]), 0) for side in "ab")
            rest = [figure(geometric_mean(both["ceiling_ratio"]), 3), *shares]
        else:
            counts = pairs["verdict"].value_counts()
            rest = [f"{counts.get(verdict, 0):,}" for verdict in SPEED]
        rows.append([str(op), str(impl), f"{len(pairs):,}", figure(geometric_mean(pairs["ratio"]), 3), *rest])
    note = "B/A: B's time over A's, so below 1 is faster. " + (
        "ceiling: the same for a plain copy, fill or matrix product. A %, B %: the share of each card's own ceiling. "
        "Where B/A and ceiling agree, the card made the difference; where the shares differ, the kernel did."
        if across
        else f"A change counts from {comparison.effect * 100:g}%."
    )
    if grouped.ngroups > len(rows):
        note += f" {grouped.ngroups - len(rows):,} more lines need --all."
    columns = ["cases", "B/A", *(("ceiling", "A %", "B %") if across else SPEED)]
    return Listing("Geometric means", ["op", "impl"], columns, rows, note)


def listings(comparison: Comparison, most: int | None) -> list[Listing]:
    """At most `most` cases a table, the largest changes first."""
    timed = comparison.having(*SPEED, "timed")
    parts = [
        _runs(comparison),
        differences(comparison, "Correctness", CORRECTNESS, most and 2 * most),
        means(comparison, most and 10 * most),
        *(
            _speeds(comparison, f"{op} ({method})", pairs, most)
            for (op, method), pairs in timed.groupby(["op", "a_method"])
        ),
        differences(comparison, "Not compared", UNMATCHED, most and 2 * most),
    ]
    return [part for part in parts if part.rows]


def _quoted(words: str) -> str:
    if not (words[:1].isalnum() and words.isprintable()):
        words = str(as_cell(words))
    return '"' + words.replace('"', '""') + '"' if '"' in words or "," in words or ";" in words else words


def _written(column: "pd.Series[Any]") -> list[str]:
    """Each distinct value is spelled and quoted once, which the csv module would do for every cell."""
    codes, values = pd.factorize(column.to_numpy())
    spell = "{:.6g}".format if column.dtype == "float64" else lambda value: _quoted(str(value))
    return np.array([*map(spell, values.tolist()), ""], dtype=object)[codes].tolist()  # NaN's code is -1


def write_csv(comparisons: Sequence[Comparison], out: TextIO) -> None:
    names = ["op", "case_id", "case", "impl", "seed", "verdict", "ratio", "ceiling_ratio"]
    names += [f"{side}_{name}" for side in "ab" for name in ("run", *_SIDE_COLUMNS)]
    out.write(",".join(names) + "\n")
    for comparison in comparisons:
        pairs = comparison.pairs
        more = {"case": comparison.labels(pairs), "a_run": comparison.a.name, "b_run": comparison.b.name}
        columns = (pd.Series(more[name], pairs.index, object) if name in more else pairs[name] for name in names)
        out.writelines(",".join(cells) + "\n" for cells in zip(*map(_written, columns), strict=True))
