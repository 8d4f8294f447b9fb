"""What `report` and `headline` do with their flags."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import typer

from kvbench.core.errors import UsageError
from kvbench.core.text import printable
from kvbench.report.comparison import Run
from kvbench.report.figures import timings
from kvbench.report.headline import headlines, plot
from kvbench.report.listing import for_markdown
from kvbench.report.output_files import check_target, write_target
from kvbench.report.page import page
from kvbench.report.runs import CASE, files_of, load
from kvbench.report.terminal import warn


def _one_or_by_file(name: str, rows: pd.DataFrame) -> list[Run]:
    run = Run(name, rows.reset_index(drop=True))
    try:
        run.entries  # noqa: B018
    except UsageError:  # an edited kernel at the same commit
        return [Run(f"{name}, {file}", own.reset_index(drop=True)) for file, own in rows.groupby("file", sort=False)]
    return [run]


def _complement_each_other(rows: pd.DataFrame) -> bool:
    """Whether the commits are parts of one picture, as when ops are measured again one by one."""
    differences = (
        rows[rows["median_us"].notna()].groupby(["op", "case_id", "cache"])["commit"],
        rows[rows["impl_version"] != ""].groupby(["op", "impl"])["impl_version"],
        rows.groupby(CASE)["status"],
    )
    return all((values.nunique() <= 1).all() for values in differences)


def _of_a_timed_commit(rows: pd.DataFrame) -> "pd.Series[bool]":
    return rows["median_us"].notna().groupby([rows["device"], rows["commit"]]).transform("any").astype(bool)


def _parts(rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Each commit's rows. Commits that only verify do not split those whose timings belong together."""
    for _, alike in rows.groupby(_of_a_timed_commit(rows), sort=False):
        if _complement_each_other(alike):
            yield alike
        else:
            yield from (own for _, own in alike.groupby("commit", sort=False))


def _runs(table: pd.DataFrame) -> list[Run]:
    """One for each device and commit, however the rows are spread over files."""
    runs = []
    for device, rows in table.groupby("device", sort=False):
        name, commits = str(device) or "an unnamed device", rows["commit"].unique()
        if len(commits) == 1 or _complement_each_other(rows):
            runs += _one_or_by_file(name, rows)
            continue
        short = len({commit[:8] for commit in commits}) == len(commits)
        for part in _parts(rows):
            shown = (str(commit)[: 8 if short else None] or "no commit" for commit in part["commit"].unique())
            runs += _one_or_by_file(f"{name} at {' and '.join(shown)}", part)
    return runs


def write_report(paths: Sequence[Path], out: Path, overwrite: bool) -> int:
    """Returns the exit code."""
    check_target(out, "--out", files_of(paths), overwrite, "results files")
    warnings: list[str] = []
    runs = _runs(load(paths, warnings.append))
    for message in warnings:
        warn(message)
    if not runs:
        typer.echo("The files hold no row, so there is nothing to report.")
        return 3
    write_target(out, page(runs, warnings))
    typer.echo(f"Report: {printable(str(out))}")
    return 0


def print_headline(paths: Sequence[Path], svg: Path | None, overwrite: bool) -> int:
    """Returns the exit code."""
    if svg:
        check_target(svg, "--plot", files_of(paths), overwrite, "results files")
    rows = load(paths, warn)
    runs = _runs(rows[_of_a_timed_commit(rows)])
    tables = [table for run in runs for table in headlines(run) if table.rows]
    if not tables:
        typer.echo("The files hold no timing of the triton kernels.", err=True)
        return 3
    if svg:
        write_target(svg, plot(timings(runs)))
    typer.echo("\n".join(map(for_markdown, tables)), nl=False)
    return 0
