"""A result row, and its cells in a CSV file."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from kvbench.core.op_info import OpInfo
from kvbench.core.text import printable
from kvbench.sweep.cases import Case, spelled

SCHEMA = 1
STATUSES = ("pass", "fail", "crash", "timeout", "unsupported", "skipped")
BAD = ("fail", "crash", "timeout")
UNCHECKED = ("unsupported", "skipped")
TIMERS = ("isolated", "graph", "cupti")  # the fairest first

_IDENTITY = ("schema", "case_id", "op", "impl", "seed", "status", "reason")
# What a row counts for in the tables of `kvbench step`.
STEP_TEXTS = ("steps", "step_model", "step_shapes", "step_line", "step_lines", "step_gaps", "step_remarks")
STEP_WHOLES = ("step_tp", "step_layers", "step_kv_bytes", "step_kv_kept_bytes")
DETAILS = (
    *("fault_kind", "fault_in", "occasion", "tuning", "timeout_s"),
    *("median_us", "ci_low_us", "ci_high_us", "samples", "host_us", "timer", "cache"),
    *("bytes", "gb_per_s", "ceiling_us", "ceiling_pct", "flags"),
    *("max_error", "snr_db", "bound_pct", "bytes_per_token", "departures", "sanitizer"),
    *("op_source", "op_version", "case_label", "no_work", "suite_depth", "dump"),
    *(*STEP_TEXTS, *STEP_WHOLES),
    *("plan", "plan_row", "plan_rows", "shard", "shard_rows", "partition"),
    *("backend", "device", "device_index", "arch", "driver", "sm_clock_mhz", "memory_clock_mhz"),
    *("commit", "kvbench_version", "torch_version", "triton_version", "impl_version", "time"),
)
# In the header, an axis that has the name of one of these columns comes after this.
_AXIS_PREFIX = "axis_"


@dataclass(frozen=True)
class Row:
    case: Case
    impl: str
    status: str
    reason: str
    details: dict[str, Any]
    cache: str = "cold"  # what was asked for; the column says what a timing had

    @property
    def number(self) -> int:
        """Its place in its plan."""
        return self.details.get("plan_row", 0)

    @property
    def symptom(self) -> tuple[str, str, str]:
        """How it failed: its status, the kind of fault or exception, and the tensor or the line."""
        return self.status, self.details.get("fault_kind", ""), self.details.get("fault_in", "")


def as_cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str):
        words = printable(value)
        is_formula = words.lstrip().startswith(("=", "+", "-", "@"))  # to a spreadsheet
        return f"'{words}" if is_formula else words
    return value


_TAKEN = frozenset((*_IDENTITY, *DETAILS))


def column_of(axis: str) -> str:
    return _AXIS_PREFIX + axis if axis in _TAKEN else axis


def columns_for(ops: Iterable[OpInfo]) -> list[str]:
    return [*_IDENTITY, *dict.fromkeys(column_of(name) for op in ops for name in op.defaults), *DETAILS]


def cells_of(row: Row) -> dict[str, object]:
    case = row.case
    identity = zip(_IDENTITY, (SCHEMA, case.id, case.op.name, row.impl, case.seed, row.status, row.reason), strict=True)
    axes = {
        column_of(name): as_cell(value) if isinstance(value, str) else spelled(value)
        for name, value in case.by_axis.items()
    }
    # These let a reader do without the op's code.
    about = {"op_source": case.op.source, "case_label": case.label, "no_work": "" if case.has_work else "true"}
    return {name: as_cell(value) for name, value in (*identity, *row.details.items(), *about.items())} | axes
