"""The step tables of runs that are read from files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kvbench.report.comparison import Run
from kvbench.report.listing import Listing
from kvbench.report.reading import Results
from kvbench.report.step_listing import listing_of, totals_by_device
from kvbench.report.step_table import COLUMNS, Cells, step_tables


def _rows_of_steps(run: Run) -> Iterator[Cells]:
    """Few files have such rows, so their columns are read only now. The first reading gave the warnings."""
    for file, own in run.rows[run.rows["steps"] != ""].groupby("file", sort=False):
        rows = Results(Path(str(file)), lambda _: None, COLUMNS).rows.loc[own["line"]]
        yield from rows.astype(object).where(rows.notna(), None).to_dict("records")


def _with_its_run(device: str, run: Run) -> str:
    return run.name if run.name.startswith(device) else f"{device} ({run.name})"


def step_listings(runs: Sequence[Run]) -> list[Listing]:
    """The totals of several devices side by side, and then each run's own tables."""
    tables = [(run, table) for run in runs for table in step_tables(_rows_of_steps(run))]
    devices = [table.device for table in {(id(run), table.device): table for run, table in tables}.values()]
    if len(set(devices)) < len(devices):  # a device's name does not tell its runs apart
        tables = [(run, replace(table, device=_with_its_run(table.device, run))) for run, table in tables]
    return [*totals_by_device([table for _, table in tables]), *(listing_of(table) for _, table in tables)]
