"""What a model's decoding step costs, worked out from the rows of `kvbench step` alone."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kvbench.core.loading import split_target
from kvbench.engines import peers
from kvbench.report.rows import BAD, STEP_TEXTS, STEP_WHOLES
from kvbench.sweep.step import SEPARATOR

Cells = Mapping[Any, Any]  # a row, by column; an empty cell is absent, "" or None

COLUMNS = (*STEP_TEXTS, *STEP_WHOLES, "device", "plan", "median_us", "ceiling_us", "timer", "flags", "sanitizer")
BEST_ENGINE = "best engine"
_WITHOUT_A_TIME = {"unsupported": "declined", "skipped": "skipped", "pass": "not timed"}


@dataclass(frozen=True)
class Time:
    """µs in one step, or else a word for why there are none."""

    us: float | None = None
    why: str = ""
    cupti: bool = False  # it leaves out the gaps between kernels
    flagged: bool = False


@dataclass(frozen=True)
class Line:
    """One case, in all the layers that have it."""

    name: str  # the op, and which of its calls
    layers: int | None  # None if there is no row of it
    times: dict[str, Time]  # by implementation; one that lacks the op is absent
    ceiling_us: float | None


@dataclass(frozen=True)
class StepTable:
    model: str
    tp: int
    shapes: str  # with `setting`, it says whether two tables are of the same step
    setting: str  # the batch, the context, and what --set gave
    device: str
    timer: str
    lines: list[Line]
    gaps: list[str]  # calls that have no line; with any, a sum over the lines is no total
    remarks: list[str]
    kv_bytes: int | None  # a token, on one rank
    kv_kept_bytes: int | None  # the same at this context, if windowed layers keep only their window

    @property
    def impls(self) -> list[str]:
        names = dict.fromkeys(impl for line in self.lines for impl in line.times)
        return sorted(names, key=lambda impl: (impl != "triton", impl != BEST_ENGINE))

    def total(self, impl: str) -> Time | None:
        """None unless the implementation has a time on every line."""
        times = [line.times.get(impl, Time()) for line in self.lines]
        if any(time.us is None for time in times):
            return None
        total = sum(time.us or 0 for time in times)
        return Time(total, cupti=any(time.cupti for time in times), flagged=any(time.flagged for time in times))

    @property
    def ceiling_us(self) -> float | None:
        ceilings = [line.ceiling_us for line in self.lines]
        return None if None in ceilings else sum(filter(None, ceilings))


def _is_timed(row: Cells) -> bool:
    """A sanitizer's times say nothing about speed, and CUPTI gives 0 for code that launches nothing."""
    return row["status"] == "pass" and 0 < (row.get("median_us") or 0) < math.inf and not row.get("sanitizer")


def _time(rows: Sequence[Cells], layers: int) -> Time:
    """Of repeated rows the worst counts: any failure, or else the slowest time."""
    if any(row["status"] in BAD for row in rows):
        return Time(why="failed")
    if not (timed := list(filter(_is_timed, rows))):
        return Time(why=_WITHOUT_A_TIME[rows[0]["status"]])
    row = max(timed, key=lambda row: row["median_us"])
    return Time(layers * row["median_us"], cupti=row.get("timer") == "cupti", flagged=bool(row.get("flags")))


def _column_of(row: Cells) -> str:
    """The functions of one file, each named after its op, are one implementation."""
    target, function = split_target(row["impl"])
    return target if target and function == row["op"] else row["impl"]


def _line(name: str, rows: Sequence[Cells]) -> Line:
    if not rows:
        return Line(name, None, {}, None)
    by_impl, layers = defaultdict(list), int(rows[0]["step_layers"])
    for row in rows:
        by_impl[_column_of(row)].append(row)
    timed = [row for row in rows if _is_timed(row) and row.get("ceiling_us")]
    # Each row's ceiling is by its own timer, and CUPTI's is the odd one.
    ceilings = [row["ceiling_us"] for row in [row for row in timed if row.get("timer") != "cupti"] or timed]
    times = {impl: _time(own, layers) for impl, own in by_impl.items()}
    return Line(name, layers, times, layers * min(ceilings) if ceilings else None)


def _with_the_best_engine(lines: list[Line]) -> list[Line]:
    """Few engines have every op, and none is the fastest at all, so their own totals would flatter a kernel."""
    engines = {impl for line in lines for impl in line.times} & set(peers())
    if len(engines) < 2:
        return lines

    def best(line: Line) -> Time:
        timed = (time for impl, time in line.times.items() if impl in engines and time.us)
        return min(timed, key=lambda time: time.us or 0, default=Time(why="none"))

    return [replace(line, times=line.times | {BEST_ENGINE: best(line)}) for line in lines]


def _entries(row: Cells, column: str) -> list[str]:
    return row[column].split(SEPARATOR) if row.get(column) else []


def _table(rows: Sequence[Cells], setting: str, timer: str) -> StepTable:
    first, of_cache = rows[0], next((row for row in rows if row.get("step_kv_bytes")), {})
    lines = [_line(name, [row for row in rows if row["step_line"] == name]) for name in _entries(first, "step_lines")]
    return StepTable(
        model=first.get("step_model") or "",
        tp=int(first.get("step_tp") or 1),
        shapes=first["step_shapes"],
        setting=setting,
        device=first.get("device") or "",
        timer=timer,
        lines=_with_the_best_engine(lines),
        gaps=_entries(first, "step_gaps"),
        remarks=_entries(first, "step_remarks"),
        kv_bytes=of_cache.get("step_kv_bytes"),
        kv_kept_bytes=of_cache.get("step_kv_kept_bytes"),
    )


def step_tables(rows: Iterable[Cells]) -> list[StepTable]:
    """One for each step, device and timer; those of one step follow each other. Other commands' rows give none."""
    steps: dict[tuple[str, str], dict[tuple[str, str], list[Cells]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if all(row.get(column) for column in ("step_shapes", "step_line", "step_lines", "step_layers")):
            timer = str(row.get("plan") or "").partition("-")[0]
            for setting in _entries(row, "steps"):
                steps[row["step_shapes"], setting][row.get("device") or "", timer].append(row)
    return [_table(own, setting, timer) for (_, setting), places in steps.items() for (_, timer), own in places.items()]
