"""What `targets` does with its flags."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from rich.console import Console
from rich.progress import track

from kvbench.core.chips import TARGETS, Target, target_named
from kvbench.core.errors import UsageError
from kvbench.core.op_info import OpInfo
from kvbench.core.resources import usable_cores
from kvbench.registry import built_in_ops
from kvbench.report.conclusion import INTERRUPTED
from kvbench.report.terminal import console, text
from kvbench.sweep.bundled import config_path, default_sweep, regression_sweeps
from kvbench.sweep.config import checked_op
from kvbench.sweep.impl_names import built_in_impls, is_users_own
from kvbench.sweep.matrix import Sweep
from kvbench.sweep.plan import Plan, make_plan
from kvbench.targets.builds import Build, Result, compile_all, usual_sweeps
from kvbench.targets.summary import print_summary

_MOST_WORKERS = 8


@dataclass(frozen=True)
class Request:
    configs: Sequence[str] | None = None
    targets: Sequence[str] | None = None
    ops: Sequence[str] | None = None
    impls: Sequence[str] | None = None
    settings: Sequence[str] | None = None
    suites: bool = False
    workers: int | None = None


def _one_probe_at_a_time(op: OpInfo) -> list[Sweep]:
    changes = [{name: [value] for name, value in sample if value != op.defaults[name]} for sample in op.samples]
    return [replace(default_sweep(op), matrix=matrix) for matrix in changes]


def _configs(request: Request, target: Target) -> list[Path | Sweep]:
    paths: list[Path | Sweep] = [config_path(name) for name in request.configs or ()]
    users = False
    for name in request.impls or ():
        if name.lower() in built_in_impls() and name.lower() != "triton":
            raise UsageError(f"--impl {name}: only `triton`, file.py:function and module:function can be compiled")
        users |= is_users_own(name) and not paths
    if users and not request.ops:
        raise UsageError("say with --op which op your function implements, or give a config")
    ops = [checked_op(name) for name in request.ops or built_in_ops()]
    if request.suites or users:  # the few cases below suit the built-in kernels, and a user's would decline most
        paths += [sweep for op in ops for sweep in regression_sweeps(op) or _one_probe_at_a_time(op)]
    return paths or [sweep for op in ops for sweep in usual_sweeps(op, target)]


def plan_for(request: Request, target: Target) -> Plan:
    impls = request.impls or ["triton"]
    return make_plan(_configs(request, target), ops=request.ops or (), impls=impls, assignments=request.settings or ())


def _collect(builds: list[Build], workers: int) -> list[Result]:
    """In the order of `builds`; after an interruption, those that had ended."""
    errors, results = Console(stderr=True), {}
    with closing(compile_all(builds, workers)) as events, suppress(KeyboardInterrupt):
        shown = track(events, "compiling", len(builds), console=errors, transient=True, disable=not errors.is_terminal)
        for result in shown:
            results[result.build] = result
    return [results[build] for build in builds if build in results]


def execute(request: Request) -> int:
    """Returns the exit code."""
    plans = {target: plan_for(request, target) for target in map(target_named, request.targets or TARGETS)}
    every = (Build(job.case, impl, target) for target in plans for job in plans[target].jobs for impl in job.impls)
    builds, out = list(dict.fromkeys(every)), console()
    for reason in dict.fromkeys(reason for plan in plans.values() for reason in plan.left_out):
        out.print(text(f"--set makes some combinations impossible, which are left out: {reason}", "yellow"))
    results = _collect(builds, request.workers or min(usable_cores(), _MOST_WORKERS))
    print_summary(out, results, list(plans))
    counts = Counter(result.status for result in results)
    code = INTERRUPTED if len(results) < len(builds) else 1 if counts["fail"] else 0 if counts["pass"] else 3
    line = f"{counts['pass']} compiled, {counts['fail']} failed, "
    line += f"{counts['unsupported']} declined, {counts['skipped']} skipped"
    line += {3: "; nothing was checked", INTERRUPTED: "; interrupted"}.get(code, "")
    out.print(text(f"Triton {version('triton')}. No kernel was run: this shows neither correctness nor speed.", "dim"))
    out.print(text(line, "bold red" if code else "bold green"))
    return code
