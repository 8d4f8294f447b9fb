"""What `verify` and `bench` do with their flags."""

from collections.abc import Callable, Iterable
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from kvbench.report.conclusion import INTERRUPTED, Conclusion, failed
from kvbench.report.junit import write_junit
from kvbench.report.rows import Row
from kvbench.report.terminal import console, text, warn
from kvbench.report.writing import ResultsFile
from kvbench.run.request import Request, void_junit
from kvbench.run.result_log import ResultLog
from kvbench.run.resume import resumed_rows
from kvbench.run.runner import Runner, workers_for
from kvbench.run.suites import jobs_of
from kvbench.sweep.plan import Plan, narrowing_flags


def collect(
    events: Iterable[Row | None], log: ResultLog, file: ResultsFile, conclusion: Conclusion, fail_fast: bool
) -> None:
    errors = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as progress:
        total = log.total
        bar = progress.add_task("verifying", total=total, completed=conclusion.statuses.total())
        earlier = failed(conclusion.statuses)
        for row in events:
            if row is None:
                total += 1
            else:
                file.write(entered := log.enter(row))
                conclusion.add(entered)
            stage, bad = "timing" if row and "median_us" in row.details else "verifying", failed(conclusion.statuses)
            progress.update(bar, advance=1, total=total, description=f"{stage}, {bad} failed" if bad else stage)
            if fail_fast and bad > earlier:
                return


def _runner(plan: Plan, request: Request) -> Runner:
    count = None if plan.suites else len(request.own_shard.share_of(plan.jobs))
    workers = workers_for(count, request.workers, request.device)
    required = [name.lower() for name in request.impls or ()]
    return Runner(plan.impls, request.device, workers, required, timeout=request.timeout, sanitize=request.sanitize)


def _run(plan: Plan, request: Request, out: Console) -> int:
    path, interrupted, errors = request.results_path(), False, Console(stderr=True)
    timer, conclusion = request.timer and str(request.timer), request.conclusion(plan)
    with _runner(plan, request) as runner:
        with errors.status("fitting the suite") if errors.is_terminal else nullcontext():
            jobs, conclusion.suites = jobs_of(plan, runner)
        if timer and not runner.on_gpu and not request.impls:  # else there might be nothing to time
            jobs = [replace(job, impls=tuple(dict.fromkeys((*job.impls, "torch")))) for job in jobs]
        log = ResultLog(jobs, timer, request.own_shard, request.partition, plan.depth, plan.columns)
        with closing(ResultsFile(path, request.overwrite or request.resume)) as file:
            kept = resumed_rows(path, log, runner, plan.ops, warn) if request.resume else []
            file.begin(plan.ops, kept)
            for row in kept:
                conclusion.add(row)
            if kept:
                out.print(text(f"Resuming: {len(kept)} of {log.total} rows are done."))
            events = runner.bench(log.owed(), timer) if timer else runner.verify(log.owed())
            try:
                collect(events, log, file, conclusion, request.fail_fast)
            except KeyboardInterrupt:
                interrupted = True
    code = conclusion.close(out, path, log.total - conclusion.statuses.total(), interrupted)
    if code == INTERRUPTED:
        out.print(text(f"To finish, repeat the command with --resume --out {path}"), soft_wrap=True)
    return code


def execute(request: Request, run: Callable[[Plan, Request, Console], int] = _run) -> int:
    """Returns the exit code. `run` may send the plan elsewhere."""
    if not request.dry_run:
        void_junit(request.junit, request.out, request.overwrite)
    request.check()
    shard, plan, out = request.own_shard, request.plan(), console()
    for note in plan.notes:
        out.print(text(note))
    for reason, count in plan.left_out.items() if not plan.suites else ():
        flags = narrowing_flags(request.model, request.settings)
        out.print(text(f"{flags} makes {count} combinations impossible, which are left out: {reason}", "yellow"))
    if not (plan.jobs or plan.suites):
        if request.junit:
            write_junit(Path(request.junit), [], trouble="nothing was checked")
        out.print(text("The sweeps hold no case, so nothing was checked.", "bold red"))
        return 3
    if request.dry_run:
        from kvbench.run.dry_run import list_cases  # it loads torch

        list_cases(plan, shard)
        return 0
    return run(plan, request, out)
