"""What `fuzz` does with its flags."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console

from kvbench.core.errors import UsageError
from kvbench.registry import built_in_ops
from kvbench.report.conclusion import Conclusion
from kvbench.report.failures import Failures
from kvbench.report.rows import Row
from kvbench.report.terminal import console
from kvbench.report.writing import ResultsFile
from kvbench.repro.shrink import Shrinker
from kvbench.run.request import results_path, void_junit
from kvbench.run.runner import Runner, workers_for
from kvbench.run.suites import answers, case_from, space_for
from kvbench.suite.drawing import Drawer
from kvbench.suite.fitting import Learner
from kvbench.sweep.cases import Case, Job
from kvbench.sweep.impl_names import is_users_own
from kvbench.sweep.plan import SuiteOrder, make_plan

_SECONDS = 60
_MOST_SHRUNK = 8
# Cases that are asked about before the first is judged, to learn which values a kernel declines together.
_SAMPLE = 100


@dataclass(frozen=True)
class Request:
    ops: Sequence[str] | None
    impls: Sequence[str] | None
    seconds: float | None
    cases: int | None
    settings: Sequence[str] | None
    model: str | None
    tp: int | None
    seed: int | None
    device: str | None
    workers: int | None
    timeout: float | None
    fail_fast: bool
    no_shrink: bool
    out: str | None
    overwrite: bool
    junit: str | None


def _jobs(order: SuiteOrder, impl: str, runner: Runner) -> Iterator[Job]:
    """Learns the domain at once, and then draws as many cases as are taken from it."""
    space, narrowed = space_for(order, impl, runner)
    closed: dict[str, Sequence[Any]] = {**runner.machine.ranges.get((impl, order.op.name), {}), **order.shape.overrides}
    drawn: Any = [space.rest]  # where nothing is taken, one row says why
    if impl in ("triton", "torch") and (impl, order.op.name) in runner.machine.versions:
        drawn = Drawer(space, closed, order.seed, runner.on_gpu)
    elif (impl, order.op.name) in runner.machine.versions:
        learner = Learner(space, partial(answers, runner, order, impl, "ask"), [*narrowed])
        if learner.explore():
            if learner.questions.declined_by_code:
                closed |= learner.sizes_taken()
                learner.taken_of(list(itertools.islice(Drawer(learner.space, closed, "sample", False), _SAMPLE)))
            drawn = Drawer(learner.space, closed, order.seed, runner.on_gpu)
        drawn = itertools.chain(learner.questions.crashed, drawn)
    return (Job(case_from(order.op, values, order.seed), (impl,), generated=True) for values in drawn)


def _in_turns(streams: Sequence[Iterator[Job]], seconds: float) -> Iterator[Job]:
    deadline = time.monotonic() + seconds
    for number, jobs in enumerate(itertools.zip_longest(*streams)):
        if number and time.monotonic() > deadline:
            return
        yield from filter(None, jobs)


def _attempt(runner: Runner, impl: str, case: Case) -> Row:
    [row] = runner.verify([Job(case, (impl,), generated=True)])
    return row


def _shrunk(failures: Failures, runner: Runner) -> Iterator[Row]:
    """The smallest case of each cause. Two that shrink to the same one are one cause."""
    seen = set()
    for cause in itertools.islice(failures.causes(), _MOST_SHRUNK):
        shrinker = Shrinker(cause.example, partial(_attempt, runner, cause.example.impl))
        shrinker.run()
        if (key := (shrinker.best.case, shrinker.best.impl)) not in seen:
            seen.add(key)
            yield shrinker.best


def _check(request: Request) -> None:
    if request.seconds is not None and not 0 < request.seconds < math.inf:
        raise UsageError(f"--seconds cannot be {request.seconds:g}; it is a number above 0")
    if not request.ops and any(map(is_users_own, request.impls or ())):
        raise UsageError("say with --op which op your function implements; `kvbench ops` lists them")


def execute(request: Request) -> int:
    """Returns the exit code."""
    void_junit(request.junit, request.out, request.overwrite)
    _check(request)
    plan = make_plan(
        [],
        ops=request.ops or [*built_in_ops()],
        impls=request.impls or (),
        assignments=request.settings or (),
        seed=request.seed,
        model=request.model or None,
        tp=request.tp,
        depth="quick",
    )
    path, out, errors = results_path(request.out, "fuzz", request.overwrite), console(), Console(stderr=True)
    named = list(dict.fromkeys(name for name, _ in plan.impls))
    conclusion, failures = Conclusion(Path(request.junit) if request.junit else None, named=named), Failures()
    seconds = request.seconds or (math.inf if request.cases else _SECONDS)
    workers, interrupted = workers_for(request.cases, request.workers, request.device), False
    smallest: list[Row] = []
    with (
        Runner(plan.impls, request.device, workers, named if request.impls else (), timeout=request.timeout) as runner,
        closing(ResultsFile(path, request.overwrite)) as file,
        errors.status("fuzzing") if errors.is_terminal else nullcontext(),
    ):
        streams = [_jobs(order, impl, runner) for order in plan.suites for impl in order.impls]
        file.begin(plan.ops)
        written = set()
        try:
            for row in runner.verify(itertools.islice(_in_turns(streams, seconds), request.cases)):
                written.add((row.case, row.impl))
                file.write(row)
                conclusion.add(row)
                failures.add(row)
                if request.fail_fast and failures:
                    break
            for row in () if request.no_shrink else _shrunk(failures, runner):
                smallest.append(row)
                if (row.case, row.impl) not in written:
                    file.write(row)
        except KeyboardInterrupt:
            interrupted = True
    conclusion.smallest = smallest
    return conclusion.close(out, path, interrupted=interrupted)
