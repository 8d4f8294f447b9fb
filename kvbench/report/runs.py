"""A run: the rows of some files, reduced to one entry for each case, implementation and way of timing."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from kvbench.core.errors import UsageError
from kvbench.report.reading import TIMES, Results
from kvbench.report.rows import BAD

CASE = ["device", "case_id", "impl", "seed"]
_FIGURES = (*TIMES, "ceiling_us", "bytes", "gb_per_s", "snr_db", "bytes_per_token")
_TEXTS = (
    *("reason", "timer", "cache", "flags", "departures", "sanitizer", "backend", "device", "driver"),
    *("commit", "torch_version", "triton_version", "impl_version", "time", "steps"),
)
_WORST_FIRST = {status: rank for rank, status in enumerate((*BAD, "pass", "unsupported", "skipped"))}


def files_of(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the CSV files in it."""
    files = []
    for path in paths:
        try:
            inside = sorted(path.glob("*.[cC][sS][vV]")) if path.is_dir() else [path]
        except OSError as error:
            raise UsageError(f"{path} cannot be read: {error.strerror}") from None
        if not inside:
            raise UsageError(f"{path} is a folder with no CSV file")
        files += inside
    return list(dict.fromkeys(files))


def _completed(path: Path, warn: Callable[[str], None]) -> pd.DataFrame:
    results = Results(path, warn, (*_TEXTS, *_FIGURES))
    rows = results.rows
    absent = {name: "" if name in _TEXTS else np.nan for name in (*_TEXTS, *_FIGURES) if name not in rows}
    origin = {"file": pd.Series(str(path), rows.index, object), "results": results, "line": rows.index}
    rows = pd.concat([rows, pd.DataFrame(absent | origin, index=rows.index)], axis=1)
    timed = rows["median_us"].notna()
    for name in ("device", "timer", "cache"):
        if (blank := timed & (rows[name] == "")).any():
            raise UsageError(f"{path} line {rows.index[blank][0]} has a time but no {name}, so it compares with none")
    return rows


def load(paths: Sequence[Path], warn: Callable[[str], None]) -> pd.DataFrame:
    """Every row, with the columns that a report reads. `results` and `line` lead to its axes."""
    frames = [_completed(path, warn) for path in files_of(paths)]
    rows = pd.concat(frames) if len(frames) > 1 else frames[0]
    return rows.set_axis(pd.RangeIndex(len(rows)))


def groups(frame: pd.DataFrame, columns: Sequence[str]) -> "pd.Series[int]":
    return frame.groupby(list(columns), sort=False, dropna=False).ngroup()


def _pooled(entries: pd.DataFrame, entry: "pd.Series[int]") -> pd.DataFrame:
    """Repeats become one timing, whose interval covers all of theirs."""
    repeats = entries[entry.duplicated(keep=False) & (entries["method"] != "")]
    grouped = repeats.groupby(entry[repeats.index])
    for name in ("commit", "impl_version"):
        if (mixed := grouped[name].transform("nunique") > 1).any():
            clash = repeats[entry[repeats.index] == entry[repeats.index[mixed][0]]].drop_duplicates(name)
            first, second = clash.iloc[0], clash.iloc[1]
            raise UsageError(
                f"{first['impl']} is timed twice on {first['case_id']}, with {name} {first[name]!r} in {first['file']} "
                f"and {second[name]!r} in {second['file']}; those are two runs, so name the files of one"
            )
    middles = grouped[["median_us", "ceiling_us"]].transform("median")
    entries.update(middles.join([grouped["ci_low_us"].transform("min"), grouped["ci_high_us"].transform("max")]))
    return entries[~entry.duplicated()]


def entries_of(rows: pd.DataFrame) -> pd.DataFrame:
    """Keeps the index of `rows`.

    `method` is the timer and cache state, or "" for no time. `status` is the worst of all the case's rows, and
    `passed` says whether any of them passed.
    """
    texts = ("op", "status", "reason", "timer", "cache", "flags", "departures", "commit", "impl_version", "file")
    entries = rows[[*CASE, *texts, *TIMES, "ceiling_us", "snr_db", "bytes_per_token"]].copy()
    case, rank = groups(entries, CASE), entries["status"].map(_WORST_FIRST).astype("int64")
    entries["passed"] = (entries["status"] == "pass").groupby(case).transform("any")
    worst = rank.groupby(case).transform("idxmin")
    # A sanitizer's times say nothing about speed, and CUPTI gives 0 for code that launches nothing.
    timed = (entries["status"] == "pass") & (entries["median_us"] > 0) & (rows["sanitizer"] == "")
    entries[["status", "reason"]] = entries.loc[worst, ["status", "reason"]].set_axis(entries.index)
    timed &= entries["status"] == "pass"
    entries["method"] = (entries["timer"].astype(object) + ", " + entries["cache"].astype(object)).where(timed, "")
    entries.loc[~timed, [*TIMES, "ceiling_us"]] = np.nan
    entries["bytes"] = rows["bytes"].astype("float64")
    entries = entries[timed | ~timed.groupby(case).transform("any")].copy()
    entries = _pooled(entries, groups(entries[["method"]].assign(case=case[entries.index]), ["case", "method"]))
    ceiling = entries["ceiling_us"].where(entries["ceiling_us"] > 0)
    return entries.assign(ceiling_us=ceiling, ceiling_pct=100 * ceiling / entries["median_us"])
