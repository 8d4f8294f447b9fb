"""The few figures that sum up a run: the bundled kernels against the engines, and against the ceiling."""

from itertools import islice

import pandas as pd

from kvbench.core.errors import UsageError
from kvbench.engines import peers
from kvbench.registry import built_in_ops
from kvbench.report.chart import TEMPLATES
from kvbench.report.comparison import Run, geometric_mean
from kvbench.report.figures import COMPUTE_BOUND, families
from kvbench.report.labels import axes_of, labels_of
from kvbench.report.listing import Listing, figure
from kvbench.report.rows import TIMERS

_LEVEL_SHARE, _LEVEL_US = 0.03, 0.1
_LARGE = 128 << 20
_WORK = ["op", "workload", "seed", "cache"]


def _span(values: "pd.Series[float]", middle: float, places: int) -> str:
    if values.empty:
        return ""
    if len(values) == 1:
        return figure(middle, places)
    return f"{figure(middle, places)} ({figure(values.min(), places)} to {figure(values.max(), places)})"


def _timers_of(timed: pd.DataFrame) -> list[str]:
    """The fairest first. CUPTI's and a CPU's times count only where there is no graph."""
    present = list(timed["timer"].unique())
    return [timer for timer in TIMERS if timer in present and timer != "cupti"] or present


def _rivals(theirs: pd.DataFrame, timer: str) -> pd.DataFrame:
    """The engines' times by this timer. One that cannot be captured in a graph has only CUPTI's, which favours it."""
    captured = (theirs["timer"] != "cupti").groupby([theirs["impl"], theirs["case_id"]]).transform("any")
    return theirs[(theirs["timer"] == timer) | ~captured]


def _with_workloads(timed: pd.DataFrame, run: Run) -> pd.DataFrame:
    """Cases that differ only in what an engine picks for itself, such as a page size, are one `workload`."""
    timed = timed.assign(workload=timed["case_id"])
    for op in built_in_ops().values():
        if op.definition.tuned_axes and len(own := timed.index[timed["op"] == op.name]):
            axes = axes_of(run.rows, own).drop(columns=list(op.definition.tuned_axes), errors="ignore")
            timed.loc[own, "workload"] = labels_of(axes)
    return timed


def _against_engines(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """Each of our timings beside the fastest engine's."""
    pairs = ours.merge(theirs[[*_WORK, "timer", "median_us"]], on=_WORK, suffixes=("", "_engine"))
    pairs = pairs.assign(other_timer=pairs["timer"] != pairs["timer_engine"])
    return pairs.sort_values(["median_us_engine", "other_timer"], kind="stable").drop_duplicates(_WORK)


def headlines(run: Run) -> list[Listing]:
    """A table for each timer."""
    timed = _with_workloads(run.entries[run.entries["method"] != ""], run)
    ours, theirs = timed[timed["impl"] == "triton"], timed[timed["impl"].isin(peers())]
    return [
        _table(f"kvbench's kernels on {run.name}, {timer} timer", ours[ours["timer"] == timer], _rivals(theirs, timer))
        for timer in _timers_of(ours)
    ]


def _table(title: str, ours: pd.DataFrame, theirs: pd.DataFrame) -> Listing:
    rows, mixed = [], False
    for op in (op for op in built_in_ops() if (ours["op"] == op).any()):
        own = ours[ours["op"] == op].sort_values("median_us", kind="stable").drop_duplicates(_WORK)
        pairs = _against_engines(own, theirs)
        time, rival = pairs["median_us"], pairs["median_us_engine"]
        level = time <= rival + (rival * _LEVEL_SHARE).clip(lower=_LEVEL_US)
        large = own if op in COMPUTE_BOUND else own[own["bytes"] >= min(_LARGE, own["bytes"].max())]
        shares, lead = large["ceiling_pct"].dropna(), _span(rival / time, geometric_mean(rival / time), 2)
        if pairs["other_timer"].any():
            mixed, lead = True, f"{lead} †"
        ahead = f"{level.sum():,} of {len(pairs):,}" if len(pairs) else ""
        rows.append([op, ahead, lead, _span(shares, shares.median(), 0)])
    note = (
        "Against the fastest engine or pairing, in the cases that one also runs: level is within 3% or 0.1 µs, and "
        "times as fast is the geometric mean. The share of the ceiling is the median: against a copy or fill, from "
        "128 MiB moved up or else in the largest case; where arithmetic is the limit, against a matrix product. Ranges "
        "are in brackets."
    )
    for name, *_ in rows:
        if tuned := built_in_ops()[name].definition.tuned_axes:
            note += f" In {name}, each side has its best {' and '.join(tuned)}."
    if mixed:
        note += " † The engine's time is CUPTI's, which leaves out its launch gaps."
    columns = ["level or ahead", "times as fast", "% of the ceiling"]
    return Listing(title, ["op"], columns, rows, note)


def plot(timed: pd.DataFrame) -> str:
    """An SVG file with a row of charts for each run, by the fairest timer that there is."""
    timed = timed[timed["timer"] == _timers_of(timed)[0]]
    present = (op for op in built_in_ops().values() if (timed["op"] == op.name).any())
    ops = [(op.name, op.definition.plots) for op in present if op.definition.plots]
    ops = ops or [(op, 1) for op in timed["op"].unique() if op not in COMPUTE_BOUND]
    panels = [(op, shown) for op, count in ops for shown in islice(families(timed[timed["op"] == op]), count)][:3]
    if not panels:
        raise UsageError("there is nothing to plot: no case is timed at three sizes or more")
    runs = sorted({chart.title for _, shown in panels for chart in shown.charts})
    cells = [
        (column, runs.index(chart.title), op, shown.caption, chart)
        for column, (op, shown) in enumerate(panels)
        for chart in shown.charts
    ]
    height = max(chart.height for *_, chart in cells)
    return TEMPLATES.get_template("plot.svg").render(cells=cells, columns=len(panels), rows=len(runs), height=height)
