"""What a run prints at its end: what was not checked, then speed, then failures, then the totals."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from kvbench.report.failures import Failures
from kvbench.report.rows import BAD, STATUSES, UNCHECKED, Row
from kvbench.report.speeds import speeds
from kvbench.report.step_listing import for_a_terminal
from kvbench.report.step_table import step_tables
from kvbench.report.terminal import table, text

_MOST_REASONS = 10
_INTERPRETED = "Triton kernels ran in the interpreter, and are not timed. "
_CPU_BLIND_SPOTS = (
    "A CPU cannot check races, CUDA graph replay, dependent launch, faults from misaligned vector access, "
    "or that a kernel compiles for a GPU."
)


def _unchecked(reasons: Counter[tuple[str, str, str]]) -> Iterator[RenderableType]:
    if reasons:
        listing = table("Not checked", ["impl", "status", "why"], ["cases"])
        ordered = sorted(reasons.items(), key=lambda entry: (-entry[1], entry[0]))
        for key, count in ordered[:_MOST_REASONS]:
            listing.add_row(*map(text, (*key, count)))
        if rest := ordered[_MOST_REASONS:]:
            listing.add_row("", "", f"{len(rest)} rarer reasons, in the results file", str(sum(n for _, n in rest)))
        yield from (listing, Text())


class Summary:
    """Of one device's rows. It keeps only what it will print."""

    def __init__(self) -> None:
        self._counts = Counter[tuple[str, str, str]]()
        self._reasons = Counter[tuple[str, str, str]]()
        self._order: dict[tuple[str, str], int] = {}
        self._departures: dict[tuple[str, str], None] = {}
        self._returning: dict[str, None] = {}
        self._failures = Failures()
        self._timed: list[Row] = []
        self._steps: list[Row] = []
        self._device, self._interpreted = "", False

    def add(self, row: Row, expected: bool = False) -> None:
        """A failure that is `expected` is counted, and not shown."""
        key = row.case.op.name, row.impl
        self._counts[*key, row.status] += 1
        self._order[key] = min(self._order.get(key, row.number), row.number)
        self._device = row.details.get("device", "")
        self._interpreted |= row.details.get("backend") == "interpreter"
        if "returned_outputs" in (departures := row.details.get("departures", "")):
            self._returning[row.impl] = None
        if terms := " ".join(name for name in departures.split() if name != "returned_outputs"):
            self._departures[row.impl, terms] = None
        if not expected:
            self._failures.add(row)
        if row.status in UNCHECKED:
            self._reasons[row.impl, row.status, row.reason] += 1
        if "steps" in row.details:
            self._steps.append(row)
        elif row.status == "pass" and "median_us" in row.details:
            self._timed.append(row)

    def _totals(self) -> Table:
        timeouts = any(status == "timeout" for *_, status in self._counts)
        statuses = [status for status in STATUSES if status != "timeout" or timeouts]
        listing = table(f"Correctness on {self._device}", ["op", "impl"], statuses)
        for op, impl in sorted(self._order, key=self._order.__getitem__):
            cells = []
            for status in statuses:
                count = self._counts[op, impl, status]
                cells.append(text(count, "dim" if not count else "bold red" if status in BAD else ""))
            listing.add_row(text(op), text(impl), *cells)
        return listing

    def print(self, console: Console, results: Path | None = None) -> None:
        for part in (*_unchecked(self._reasons), *speeds(sorted(self._timed, key=lambda row: row.number))):
            console.print(part)
        self._failures.print(console, results)
        console.print(self._totals(), "")
        for impl, terms in self._departures:
            console.print(text(f"{impl} was judged on its declared terms: {terms.replace(' ', ', ')}."))
        for impl in self._returning:
            console.print(text(f"{impl} was judged on the tensors that it returns, as it left outputs unwritten."))
        if self._device.startswith("cpu"):
            console.print(text((_INTERPRETED if self._interpreted else "") + _CPU_BLIND_SPOTS, "yellow"))
        steps = sorted(self._steps, key=lambda row: row.number)
        for step in step_tables(
            {"op": row.case.op.name, "impl": row.impl, "status": row.status, **row.details} for row in steps
        ):
            console.print(for_a_terminal(step, console.width))
