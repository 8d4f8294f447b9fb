"""What `repro` does with its flags."""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from rich.console import Console

from kvbench.core.errors import OpError, UsageError
from kvbench.core.loading import split_target
from kvbench.core.op_info import OpInfo
from kvbench.report.conclusion import INTERRUPTED, exit_code
from kvbench.report.failures import command_for, print_failure
from kvbench.report.reading import read_results
from kvbench.report.rows import BAD, Row
from kvbench.report.stored import rows_of
from kvbench.report.terminal import console, table, text, warn
from kvbench.report.writing import ResultsFile
from kvbench.repro import emit
from kvbench.repro.shrink import Clue, Shrinker
from kvbench.run.request import results_path
from kvbench.run.result_log import timer_of
from kvbench.run.runner import Runner
from kvbench.sweep.cases import Case, Job, check_files, spelled
from kvbench.sweep.config import checked_op
from kvbench.sweep.impl_names import impl_named

_FATES = {"pass": "passes", "skipped": "is skipped", None: "cannot be tried"}
# For the script of a case that ran without --timeout: a kernel may still be made to hang.
_SCRIPT_SECONDS = 600.0


def _op_of(cells: Mapping[Any, Any], given: str | None, path: Path) -> OpInfo:
    """As with the kernel, the file says where the op's code is."""
    source = given or cells.get("op_source") or cells["op"]
    try:
        op = checked_op(source, None if Path(split_target(source)[0]).is_file() else path.parent)
    except OpError:
        raise
    except UsageError as error:
        raise UsageError(error if given else f"{error}; --op says where {cells['op']} is now") from None
    if op.name != cells["op"]:
        raise UsageError(f"{source} is the op {op.name}, but the case is of {cells['op']}")
    return op


def _stored_row(path: Path, case_id: str, impl: str | None, op: str | None) -> Row:
    found = read_results(path, warn)
    found = found[found["case_id"].str.contains(case_id.strip().lower(), regex=False)]
    if len(ids := found["case_id"].unique()) != 1:
        cause = f"{len(ids)} cases match, such as {ids[0]} and {ids[1]}" if len(ids) else "it has no such case"
        raise UsageError(f"cannot find {case_id!r} in {path}: {cause}")
    rows = rows_of(found, path, [_op_of(found.iloc[0].to_dict(), op, path)])
    rows = [row for row in rows if row.impl == impl] or rows
    rows = [row for row in rows if row.status in BAD] or rows
    if impl is None and len(impls := dict.fromkeys(row.impl for row in rows)) > 1:
        raise UsageError(f"say with --impl which to run: {', '.join(impls)}")
    return rows[0]


def _show(out: Console, row: Row) -> None:
    if row.status in BAD:
        print_failure(out, row)
        out.print()
    else:
        out.print(text(f"{row.status.upper()} {row.impl} {row.case.id} {row.case.label} {row.reason}".strip(), "bold"))


def _show_clues(out: Console, best: Case, clues: list[Clue]) -> None:
    listing = table("What matters", ["axis", "fails with", "but with", "it"])
    for clue in (clue for clue in clues if clue.status != "unsupported"):
        cells = clue.axis, spelled(getattr(best.axes, clue.axis)), spelled(clue.other)
        listing.add_row(*map(text, (*cells, _FATES.get(clue.status, "fails in another way"))))
    if listing.rows:
        out.print(listing)
    if declined := [clue.axis for clue in clues if clue.status == "unsupported"]:
        out.print(text(f"Unknown, since the kernel declines the change: {', '.join(declined)}"))
    if not clues:
        out.print(text("No axis matters: it fails on the plainest case."))
    out.print()


class _Attempts:
    """Runs cases as the stored row's was run."""

    def __init__(self, runner: Runner, stored: Row, impl: str) -> None:
        self._runner, self._stored, self._impl = runner, stored, impl
        self._timer: str | None = None

    def __call__(self, case: Case) -> Row:
        jobs = [Job(case, (self._impl,), self._stored.cache)]
        [row] = filter(None, self._runner.bench(jobs, self._timer) if self._timer else self._runner.verify(jobs))
        return row

    def first(self) -> Row:
        row = self(self._stored.case)
        if row.status == "pass" and self._stored.status in BAD and timer_of(self._stored):
            self._timer = timer_of(self._stored)  # it may be wrong only in the form that is timed
            return self(self._stored.case)
        return row


def _shrunk(out: Console, failure: Row, attempts: _Attempts) -> tuple[Row, bool]:
    """The smallest failure found, and whether the search was interrupted."""
    shrinker, clues = Shrinker(failure, attempts), None
    try:
        with Console(stderr=True).status("shrinking; Ctrl-C keeps the smallest so far"):
            shrinker.run()
            clues = list(shrinker.clues())
    except KeyboardInterrupt:
        pass
    title = "The smallest so far" if clues is None else "The smallest"
    out.print(text(f"{title}, after {len(shrinker.tried)} runs:", "bold"))
    _show(out, shrinker.best)
    if clues is not None:
        _show_clues(out, shrinker.best.case, clues)
    return shrinker.best, clues is None


def reproduce(
    results: Path,
    case_id: str,
    impl: str | None,
    op: str | None,
    shrink: bool,
    script: Path | None,
    device: str | None,
    timeout: float | None,
    target: Path | None,
    overwrite: bool,
) -> int:
    stored, out, interrupted = _stored_row(results, case_id, impl, op), console(), False
    if stored.details.get("dump"):
        raise UsageError(f"{stored.case.id} is a saved call, with no axes to shrink; run {command_for(stored)}")
    impl, path = impl_named(impl or stored.impl), results_path(target, "repro", overwrite)
    check_files(stored.case)
    if script:
        emit.check_destination(script, impl, stored.case.op, overwrite)
    if timeout is None and stored.status == "timeout":
        timeout = stored.details.get("timeout_s")
    sanitize = bool(stored.details.get("sanitizer"))
    with Runner([(impl, stored.case.op)], device, 1, [impl], timeout=timeout, sanitize=sanitize) as runner:
        attempts = _Attempts(runner, stored, impl)
        first = best = attempts.first()
        _show(out, first)
        if first.status in BAD and shrink:
            best, interrupted = _shrunk(out, first, attempts)
    with closing(ResultsFile(path, overwrite)) as file:
        file.begin([best.case.op], [first] if best is first else [first, best])
    if best.status not in BAD and stored.status in BAD:
        out.print(text(f"In {results} it was a {stored.status}, on {stored.details.get('device')}: {stored.reason}"))
    if best.status not in BAD and (shrink or script):
        out.print(text("It does not fail, so there is nothing to shrink or emit.", "yellow"))
    out.print(text(f"Run it: {command_for(best)}"), text(f"Results: {path}"), sep="\n", soft_wrap=True)
    if script and best.status in BAD and not interrupted:
        emit.emit(best, script, "cuda" if runner.on_gpu else "cpu", timeout or _SCRIPT_SECONDS)
        out.print(text(f"Script: {script}, with its data in {emit.data_folder(script)}"), soft_wrap=True)
    return INTERRUPTED if interrupted else exit_code(Counter([best.status]))
