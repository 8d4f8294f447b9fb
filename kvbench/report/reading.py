"""Reads a results file back, as kvbench wrote it or as a spreadsheet saved it again."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kvbench.core.errors import UsageError
from kvbench.core.op_info import value_type
from kvbench.registry import built_in_ops
from kvbench.report.numbers import decimal_mark, plain_number, simple_numbers
from kvbench.report.rows import DETAILS, SCHEMA, STATUSES, STEP_WHOLES
from kvbench.report.sheet import CASE_ID, REQUIRED, read_sheet

TIMES = ("median_us", "ci_low_us", "ci_high_us")
REALS = (
    *(*TIMES, "host_us", "gb_per_s", "ceiling_us", "ceiling_pct"),
    *("max_error", "snr_db", "bound_pct", "bytes_per_token", "timeout_s"),
)
WHOLES = ("samples", "bytes", "sm_clock_mhz", "memory_clock_mhz", "plan_row", "plan_rows", *STEP_WHOLES)


def _ops_by_type(name: str) -> dict[object, list[str]]:
    """The built-in ops, by the type of their axis of that name. Those that lack it count with the first that has it."""
    types = {op.name: value_type(op.own_axes[name]) for op in built_in_ops().values() if name in op.own_axes}
    found: dict[object, list[str]] = {}
    for op in built_in_ops():
        kind = types.get(op, next(iter(types.values())))
        found.setdefault(float if kind is int else kind if kind in (float, bool) else str, []).append(op)
    return found


_AXES = {name: _ops_by_type(name) for name in dict.fromkeys(n for op in built_in_ops().values() for n in op.own_axes)}
_NUMERIC_AXES = [name for name, kinds in _AXES.items() if float in kinds]
_KNOWN = dict.fromkeys((*REQUIRED, "reason", *DETAILS, *_AXES))
# Spreadsheets write truth values in their user's language.
_TRUTHS = {
    **dict.fromkeys(["true", "1", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "истина"], "true"),
    **dict.fromkeys(["false", "0", "falsch", "faux", "falso", "onwaar", "ложь"], "false"),
}


def _text(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and cell[1:].lstrip().startswith(("=", "+", "-", "@")) else cell


def _real(mark: str, cell: str) -> float:
    return float(plain_number(cell, mark)) if cell else math.nan


def _whole(mark: str, cell: str) -> int | None:
    if not cell:
        return None
    if not ((value := _real(mark, cell)).is_integer() and 0 <= value < 2**63):
        raise ValueError("a whole number")
    return int(value)


def _seed(mark: str, cell: str) -> int:
    digits, _, fraction = plain_number(cell, mark).partition(".")
    if not digits.isdigit() or fraction.strip("0") or len(digits) > 1000:
        raise ValueError("a whole number with all its digits")
    return int(digits)


def _schema(cell: str) -> int:
    digits = cell.replace(",", ".").partition(".")[0]
    if not (digits.isascii() and digits.isdigit() and len(digits) < 9 and int(digits)):
        raise ValueError("a schema's number")
    if int(digits) > SCHEMA:
        raise ValueError(f"{SCHEMA}, which this kvbench reads; a newer one wrote the file")
    return int(digits)


def _numeric_axis(mark: str, cell: str) -> str:
    return cell.lower() if cell in ("", "none", "None", "NONE") else plain_number(cell, mark)


def _checked(valid: Callable[[str], object], wanted: str, cell: str) -> str:
    if not valid(cell):
        raise ValueError(wanted)
    return cell


def _reader(name: str, mark: str, axis_type: object) -> tuple[Callable[[str], object], str]:
    """What turns a cell of this column into its value, and the column's dtype."""
    if name in REALS:
        return partial(_real, mark), "float64"
    if name in WHOLES:
        return partial(_whole, mark), "Int64"
    if axis_type is float:
        return partial(_numeric_axis, mark), "object"
    if axis_type is bool:
        return lambda cell: _TRUTHS.get(cell.lower(), cell), "object"
    identity: dict[str, Callable[[str], object]] = {
        "schema": _schema,
        "seed": partial(_seed, mark),
        "case_id": partial(_checked, CASE_ID.fullmatch, "a case's id"),
        "op": partial(_checked, str.isidentifier, "an op"),
        "impl": partial(_checked, bool, "a name"),
        "status": partial(_checked, STATUSES.__contains__, f"one of {', '.join(STATUSES)}"),
    }
    return identity.get(name, str), "object"


def _column(cells: "pd.Series[Any]", mark: str, axis_type: object = None) -> "pd.Series[Any]":
    """Reads each distinct cell once."""
    read, dtype = _reader(str(cells.name), mark, axis_type)
    if cells.dtype == "float64":
        return cells
    texts = cells.tolist()
    if cells.name in REALS and (numbers := simple_numbers(texts, mark)) is not None:
        return pd.Series(np.array(numbers, dtype="float64"), index=cells.index)
    constant = texts and texts[0] == texts[-1] and texts.count(texts[0]) == len(texts)  # as most axes are
    codes, distinct = (
        (np.zeros(len(texts), np.intp), cells.to_numpy()[:1]) if constant else pd.factorize(cells.to_numpy())
    )
    values = []
    for cell in distinct.tolist():
        try:
            values.append(read(_text(cell.strip())))
        except ValueError as error:
            line = cells.index[cells == cell][0]
            raise UsageError(f"line {line}: {cells.name} is {cell[:60]!r}, and should be {error}") from None
    if dtype == "object" and values == distinct.tolist():
        return cells
    return pd.Series(pd.Series(values, dtype=dtype).array.take(codes), index=cells.index, dtype=dtype)


def _read(cells: pd.DataFrame, name: str, mark: str) -> "pd.Series[Any]":
    """Ops may give axes of one name different types. The cells of a user's op stay as they are."""
    if name not in _AXES:
        return _column(cells[name], mark)
    ops, parts = cells["op"].str.strip(), []
    for kind, names in _AXES[name].items():
        if (own := ops.isin(names)).all():
            return _column(cells[name], mark, kind)
        parts.append(_column(cells[name][own], mark, kind))
    return pd.concat([*parts, cells[name][~ops.isin(built_in_ops())].str.strip().map(_text)]).sort_index()


def _mark(cells: pd.DataFrame, delimiter: str) -> str:
    numeric = [name for name in (*REALS, *_NUMERIC_AXES, *WHOLES) if name in cells]
    if any(cells[name].dtype == "float64" and cells[name].notna().any() for name in numeric):
        return "."
    return decimal_mark((cell.strip() for name in numeric for cell in cells[name].dropna().unique()), delimiter)


def _check_rows(rows: pd.DataFrame) -> None:
    """Cells that contradict each other have been rounded, misread or moved."""
    figures = rows.reindex(columns=[*TIMES, "ceiling_us", "bytes", "gb_per_s"]).astype("float64")
    median, low, high, _, traffic, rate = (figures[name] for name in figures.columns)
    times = figures[[*TIMES, "ceiling_us"]]
    implied = traffic / median / 1e3
    off = (implied - rate).abs() > 0.5 + rate / 100
    faults = {
        "case_id belongs to another op": rows["op"] != [name.rpartition("-")[0] for name in rows["case_id"].tolist()],
        "a time is negative, or beyond any clock": (((times < 1e-9) & (times != 0)) | (times > 1e15)).any(axis=1),
        "median_us lies outside ci_low_us to ci_high_us": (median < low) | (median > high),
        "median_us is far from bytes / gb_per_s; was a decimal mark lost?": off & ~(implied / rate).between(0.01, 100),
        "the times are rounded too far to agree with gb_per_s": off & (low == high),
    }
    for cause, wrong in faults.items():
        if wrong.any():
            raise UsageError(f"line {rows.index[wrong][0]}: {cause}")


class Results:
    """A results file, whose `rows` have only the `columns` asked for. Most of a file is axes, which can wait."""

    def __init__(self, path: Path, warn: Callable[[str], None], columns: Collection[str] | None = None) -> None:
        try:
            self._sheet = sheet = read_sheet(path, _KNOWN, lambda message: warn(f"{path} {message}"))
            cells = sheet.cells([*filter(None, sheet.names)] if columns is None else [*REQUIRED, *columns], REALS)
            _column(cells["schema"], ".")  # first, since a newer schema would explain any other trouble
            self._mark = _mark(cells, sheet.delimiter)
            self.rows = pd.DataFrame({name: _read(cells, name, self._mark) for name in cells.columns}, copy=False)
            _check_rows(self.rows)
        except UsageError as error:
            raise UsageError(f"{path} {error}") from None

    def axes(self, names: Collection[str], lines: Sequence[int]) -> pd.DataFrame:
        """To show, so a column with a bad cell stays as it is written."""
        cells = self._sheet.cells(["op", *names], (), lines)
        columns = dict(cells.items())
        for name in cells.columns:
            with suppress(UsageError):
                columns[name] = _read(cells, name, self._mark)
        return pd.DataFrame(columns, copy=False)


def read_results(path: Path, warn: Callable[[str], None]) -> pd.DataFrame:
    """The file's rows, indexed by line number, with the columns that it has.

    REALS are floats and WHOLES nullable integers, missing where empty; `schema` and `seed` are ints. All else, axes
    included, is text, and "" where empty.
    """
    return Results(path, warn).rows
