"""The tables of times that `bench` prints."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from kvbench.report.listing import microseconds
from kvbench.report.rows import Row
from kvbench.report.terminal import table, text
from kvbench.sweep.cases import spelled


def _time(row: Row) -> str:
    words = microseconds(row.details["median_us"])
    if row.details.get("flags"):
        words += "!"
    if row.details["timer"] == "cupti":
        words += "*"
    return words


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _table(op: str, rows: Sequence[Row]) -> Table:
    by_case = defaultdict(list)
    for row in rows:
        by_case[row.case.id, row.case.seed, row.details["cache"]].append(row)
    first, axes = rows[0], [row.case.by_axis for row in rows]
    varying = [name for name, value in axes[0].items() if any(other.get(name) != value for other in axes)]
    states = {row.details["cache"] for row in rows}
    title = f"{op} on {first.details.get('device')}, {' and '.join(sorted(states))} cache"
    if any(row.details["timer"] == "isolated" for row in rows):
        title += ", isolated"
    listing = table(title, ["case", "impl"], ["µs", "GB/s", "% ceiling"])
    if has_others := len(rows) > len(by_case):
        listing.add_column("others, µs", overflow="fold", max_width=26)
    for (*_, state), (lead, *others) in by_case.items():
        words = [
            f"{name}={spelled(value)}" for name, value in lead.case.chosen.items() if name in varying or not varying
        ]
        if len(states) > 1:
            words.append(state)
        figures = (_figure(lead.details.get(column)) for column in ("gb_per_s", "ceiling_pct"))
        rivals = (f"{row.impl} {_time(row)}" for row in sorted(others, key=lambda row: row.details["median_us"]))
        cells = [" ".join(words) or "defaults", lead.impl, _time(lead), *figures]
        listing.add_row(*map(text, [*cells, ", ".join(rivals)] if has_others else cells))
    return listing


def speeds(timed: Sequence[Row]) -> Iterator[RenderableType]:
    """The first implementation of a case leads its line."""
    for op in dict.fromkeys(row.case.op.name for row in timed):
        yield from (_table(op, [row for row in timed if row.case.op.name == op]), Text())
    if timed:
        yield text(
            "% ceiling: the speed against a plain copy, fill or read of the same bytes, or a matrix product.", "dim"
        )
    if flags := sorted({flag for row in timed for flag in row.details.get("flags", "").split("; ") if flag}):
        yield text(f"! {' or '.join(flags)}: see the flags column.", "yellow")
    if any(row.details["timer"] == "cupti" for row in timed):
        yield text("* timed by CUPTI, which leaves out the gaps between kernels.", "dim")
