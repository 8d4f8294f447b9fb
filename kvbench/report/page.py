"""The HTML report: one file, with no script and nothing to fetch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from kvbench import __version__
from kvbench.registry import built_in_ops
from kvbench.report.chart import TEMPLATES
from kvbench.report.comparison import CORRECTNESS, Comparison, Run, compare
from kvbench.report.comparison_tables import differences, distinct, means
from kvbench.report.figures import COMPUTE_BOUND, MOST_POINTS, accuracy, in_order, throughput, timings
from kvbench.report.headline import headlines
from kvbench.report.labels import axes_of, labels_of
from kvbench.report.listing import Listing, figure, microseconds, shortened
from kvbench.report.page_summary import summary
from kvbench.report.rows import BAD, UNCHECKED
from kvbench.report.runs import CASE
from kvbench.report.sentences import counted
from kvbench.report.stored_steps import step_listings

_MOST_ROWS = 500
_KINDS = {"pass": "pass", "unsupported": "declined", "skipped": "skipped"} | dict.fromkeys(BAD, "fail")


class Matrix(NamedTuple):
    impls: Sequence[str]
    rows: Sequence[tuple[str, Sequence[dict[str, int]]]]  # an op, and each implementation's counts


def _ops(entries: pd.DataFrame) -> list[str]:
    present = set(entries["op"])
    return [op for op in built_in_ops() if op in present] + sorted(present - set(built_in_ops()))


def _first(count: int) -> str:
    return f"The first {_MOST_ROWS} of {count:,}; the results files hold all." if count > _MOST_ROWS else ""


def _matrix(cases: pd.DataFrame) -> Matrix:
    counts = cases.groupby(["op", "impl", cases["status"].map(_KINDS)]).size().to_dict()
    impls, kinds = in_order(cases["impl"].tolist()), ("fail", "pass", "declined", "skipped")
    rows = [
        (op, [{kind: counts[op, impl, kind] for kind in kinds if (op, impl, kind) in counts} for impl in impls])
        for op in _ops(cases)
    ]
    return Matrix(impls, rows)


def _failures(run: Run, cases: pd.DataFrame) -> Listing:
    bad = cases[cases["status"].isin(BAD)]
    shown = bad[:_MOST_ROWS]
    rows = [
        [f"{row['case_id']} {label}", row["impl"], f"{row['status']}: {shortened(row['reason'], 1000)}"]
        for row, label in zip(shown.to_dict("records"), labels_of(axes_of(run.rows, shown.index)), strict=True)
    ]
    return Listing(f"Failures: {len(bad):,}", ["case", "impl", "why"], [], rows, _first(len(bad)))


def _unchecked(cases: pd.DataFrame) -> Listing:
    counts = cases[cases["status"].isin(UNCHECKED)][["impl", "status", "reason"]].value_counts().reset_index()
    rows = [
        [impl, f"{_KINDS[status]}: {shortened(reason, 1000)}", f"{count:,}"]
        for impl, status, reason, count in counts[:_MOST_ROWS].itertuples(index=False)
    ]
    return Listing(f"Not checked: {counts['count'].sum():,}", ["impl", "why"], ["cases"], rows, _first(len(counts)))


def _facts(run: Run) -> dict[str, str]:
    days = sorted({time[:10] for time in run.rows["time"].unique() if time})
    facts = {
        "files": distinct(run, "file", 6, 200),
        "date": " to ".join(dict.fromkeys(days[:1] + days[-1:])),
        "commit": distinct(run, "commit", width=48),
        **{
            name.removesuffix("_version"): distinct(run, name) for name in ("torch_version", "triton_version", "driver")
        },
    }
    return {name: value for name, value in facts.items() if value}


def _overview(run: Run) -> dict[str, Any]:
    cases = run.entries.drop_duplicates(CASE)
    terms = cases[cases["departures"] != ""].drop_duplicates(["impl", "departures"])[:_MOST_ROWS]
    return {
        "name": run.name,
        "facts": _facts(run),
        "totals": cases["status"].map(_KINDS).value_counts().to_dict(),
        "interpreted": (run.rows["backend"] == "interpreter").any(),
        "headlines": headlines(run),
        "matrix": _matrix(cases),
        "failures": _failures(run, cases),
        "unchecked": _unchecked(cases),
        "terms": Listing(
            "Judged on declared terms", ["impl", "departures"], [], terms[["impl", "departures"]].to_numpy().tolist()
        ),
    }


def _times(op: str, timed: pd.DataFrame, runs: Sequence[str]) -> Listing:
    """A line for each case and implementation, with the runs side by side."""
    lines: dict[tuple[Any, ...], dict[str, list[str]]] = {}
    several_methods = timed["method"].nunique() > 1
    order = timed.assign(place=pd.factorize(timed["case_id"])[0]).sort_values(["place", "look"], kind="stable")
    for row in order.to_dict("records"):
        name, impl, time = row["label"] or "defaults", row["impl"], microseconds(row["median_us"])
        if row["seed"]:
            name += f" seed={row['seed']}"
        if several_methods:
            impl += f" ({row['method']})"
        if row["flags"]:
            time += " !"
        lines.setdefault((row["case_id"], name, impl), {})[row["run"]] = [time, figure(row["ceiling_pct"], 0)]
    rows = [
        [name, impl, *(cell for run in runs for cell in cells.get(run, ["", ""]))]
        for (_, name, impl), cells in list(lines.items())[:_MOST_ROWS]
    ]
    columns = [f"{run}, {unit}" if len(runs) > 1 else unit for run in runs for unit in ("µs", "% of ceiling")]
    flags = sorted(flag for flag in timed["flags"].unique() if flag)
    note = _first(len(lines))
    if flags:
        note += f" ! {shortened(' or '.join(flags), 300)}."
    method = "" if several_methods else f" ({timed['method'].iloc[0]})"
    return Listing(f"Every timing of {op}{method}", ["case", "impl"], columns, rows, note.strip())


def _first_timed(runs: Sequence[Run]) -> Run:
    return next((run for run in runs if run.entries["median_us"].count()), runs[0])


def _comparisons(runs: Sequence[Run]) -> Iterator[Comparison]:
    """Each run against the first of its own GPU, and that one against the first of all."""
    first = _first_timed(runs)
    for run in (run for run in runs if run is not first):
        first_here = _first_timed([other for other in runs if other.devices == run.devices])
        yield compare(first if run is first_here else first_here, run)


def _side_by_side(comparison: Comparison) -> tuple[str, list[Listing]]:
    changes = differences(comparison, "Where correctness differs", CORRECTNESS[:-1], _MOST_ROWS)
    changes = replace(changes, note=changes.note.replace("--all", "kvbench compare --all"))
    title = f"A: {comparison.a.name}; B: {comparison.b.name}"
    return title, [part for part in (means(comparison), changes) if part.rows]


def _speed(op: str, timed: pd.DataFrame, runs: Sequence[Run]) -> dict[str, Any]:
    names = [run.name for run in runs if (timed["run"] == run.name).any()]
    return {
        "op": op,
        "contents": f"{counted(timed['case_id'].nunique())}, {counted(timed['impl'].nunique(), 'implementation')}",
        "figures": [] if op in COMPUTE_BOUND else list(throughput(timed)),
        "times": _times(op, timed, names),
        "thinned": len(timed) > MOST_POINTS,
    }


def page(runs: Sequence[Run], warnings: Sequence[str]) -> str:
    timed, comparisons = timings(runs), list(_comparisons(runs))
    return TEMPLATES.get_template("page.html").render(
        version=__version__,
        warnings=warnings,
        summary=summary(runs, comparisons),
        steps=step_listings(runs),
        runs=list(map(_overview, runs)),
        speeds=[_speed(op, timed[timed["op"] == op], runs) for op in _ops(timed)],
        accuracy=list(accuracy(timed)),
        comparisons=list(map(_side_by_side, comparisons)),
    )
