"""From configs and flags to the list of jobs. Every mistake surfaces here, before a case runs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kvbench.core.axes import BadFile
from kvbench.core.errors import OpError, UsageError, suggestion
from kvbench.core.op_info import OpInfo
from kvbench.sweep import limits
from kvbench.sweep.bundled import regression_sweeps, sweeps_in
from kvbench.sweep.cases import Case, Job, check_files, make_case, spelled
from kvbench.sweep.config import checked_op
from kvbench.sweep.document import comma_in_number
from kvbench.sweep.impl_names import impl_named
from kvbench.sweep.matrix import Matrix, Sweep, check_limits
from kvbench.sweep.model import Shape, model_shapes, read_model
from kvbench.sweep.spelling import axis_value


@dataclass(frozen=True)
class SuiteOrder:
    """A suite that is still to be generated, for each implementation once its domain is known."""

    op: OpInfo
    impls: tuple[str, ...]
    shape: Shape  # what --set and --model fix
    seed: int
    depth: str


@dataclass
class Plan:
    jobs: list[Job] = field(default_factory=list)
    suites: list[SuiteOrder] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # what --set or --model made impossible, by reason
    notes: list[str] = field(default_factory=list)  # what the user should know of it, such as what --model gave
    columns: dict[Case, dict[str, Any]] = field(default_factory=dict)  # more cells for a case's rows

    @property
    def depth(self) -> str:
        return self.suites[0].depth if self.suites else ""

    @property
    def ops(self) -> list[OpInfo]:
        return list(dict.fromkeys(op for _, op in self.impls))

    @cached_property
    def impls(self) -> list[tuple[str, OpInfo]]:
        listed = dict.fromkeys((name, job.case.op) for job in self.jobs for name in job.impls)
        return list(dict.fromkeys((name, suite.op) for suite in self.suites for name in suite.impls) | listed)


def settings_in(assignments: Sequence[str], ops: Sequence[OpInfo]) -> dict[str, list[str]]:
    known = list(dict.fromkeys(name for op in ops for name in op.own_axes))
    settings = {}
    for assignment in assignments:
        name, _, values = assignment.partition("=")
        name = name.strip().lower()
        if not values:
            raise UsageError(f"--set {assignment}: write axis=value, or axis=v1,v2")
        if name not in known:
            raise UsageError(f"--set: no op in this run has an axis {name!r}; {suggestion(name, known)}")
        if name in settings:
            raise UsageError(f"--set: {name} is given twice; write {name}=v1,v2")
        if cause := comma_in_number(values):
            raise UsageError(f"--set {name}: {cause}")
        settings[name] = values.split(",")
        if not all(text.strip() for text in settings[name]):
            raise UsageError(f"--set {assignment}: a value is missing beside a comma")
    return settings


def _overrides(op: OpInfo, settings: dict[str, list[str]]) -> Matrix:
    applying = {name: texts for name, texts in settings.items() if name in op.own_axes}
    try:
        return {name: [axis_value(op, name, text) for text in texts] for name, texts in applying.items()}
    except OpError:
        raise
    except UsageError as error:
        raise UsageError(f"--set, for {op.name}: {error}") from None


def _cases(sweep: Sweep, shape: Shape, seed: int, left_out: Counter[str]) -> Iterator[Case]:
    for values in sweep.expand(shape.overrides):
        try:
            case = make_case(sweep.op, shape.presets | values, seed)
            check_files(case)
        except OpError:
            raise
        except BadFile as error:
            raise UsageError(f"{sweep.where}: {error}") from None
        except UsageError as error:
            if not shape.overrides:
                combination = ", ".join(f"{name}: {spelled(value)}" for name, value in values.items())
                raise UsageError(f"{sweep.where}: {error}, in {{{combination}}}") from None
            left_out[str(error)] += 1
        else:
            yield case


def joined(jobs: Iterable[Job]) -> list[Job]:
    """A case that two jobs share runs once, with the implementations of both."""
    found: dict[str, dict[Case, int]] = {}
    unique: list[Job] = []
    for job in jobs:
        place = found.setdefault(job.cache, {}).setdefault(job.case, len(unique))
        if place == len(unique):
            unique.append(job)
        else:
            impls, generated = unique[place].impls + job.impls, unique[place].generated and job.generated
            unique[place] = replace(job, impls=tuple(dict.fromkeys(impls)), generated=generated)
    return unique


def _sweeps(
    configs: Sequence[Path | Sweep], wanted: Sequence[OpInfo], impls: Sequence[str], depth: str | None
) -> list[Sweep]:
    if depth:
        return [] if depth == "quick" else [sweep for op in wanted for sweep in regression_sweeps(op)]
    sweeps = [
        one for config in configs for one in ([config] if isinstance(config, Sweep) else sweeps_in(config, wanted))
    ]
    for op in wanted:
        if all(sweep.op.name != op.name for sweep in sweeps):
            names = ", ".join(config.name for config in configs if isinstance(config, Path))
            raise UsageError(f"--op {op.key}: no sweep in {names} has that op")
    return sweeps


def _distinct(ops: Iterable[OpInfo]) -> list[OpInfo]:
    by_name: dict[str, OpInfo] = {}
    for op in ops:
        if (first := by_name.setdefault(op.name, op)) is not op and first.where != op.where:
            raise UsageError(f"{first.key} and {op.key} are both called {op.name}; give one another name")
    return list(by_name.values())


def make_plan(
    configs: Sequence[Path | Sweep],
    *,
    ops: Sequence[str] = (),
    impls: Sequence[str] = (),
    assignments: Sequence[str] = (),
    seed: int | None = None,
    cache: str | None = None,
    model: str | Path | None = None,
    tp: int | None = None,
    depth: str | None = None,
) -> Plan:
    """With a `depth`, the plan is the suite of each of `ops`, and no config is read."""
    if tp is not None and tp < 1:
        raise UsageError(f"--tp cannot be {tp}; it is 1 or more")
    if tp is not None and model is None:
        raise UsageError("--tp splits the heads of a --model, and none is given; an op's own axes are given by --set")
    wanted, chosen = _distinct(map(checked_op, ops)), tuple(dict.fromkeys(map(impl_named, impls)))
    sweeps = _sweeps(configs, wanted, chosen, depth)
    if len(set(chosen) or {name for sweep in sweeps for name in sweep.impls}) > limits.IMPLS:
        raise UsageError(f"the run has more implementations than the limit of {limits.IMPLS}")
    present = wanted if depth else _distinct(sweep.op for sweep in sweeps)
    settings, plan = settings_in(assignments, present), Plan()
    shapes = {op.name: Shape() for op in present}
    if model is not None:
        config, remarks = read_model(model, tp or 1, settings)
        shapes, notes = model_shapes(config, present, [op.name for op in wanted])
        plan.notes = notes + remarks
    for op in (op for op in present if op.name in shapes):
        shapes[op.name] = replace(shapes[op.name], overrides=shapes[op.name].overrides | _overrides(op, settings))
        if depth:
            plan.suites.append(SuiteOrder(op, chosen or ("triton",), shapes[op.name], seed or 0, depth))
    sweeps = [sweep for sweep in sweeps if sweep.op.name in shapes]
    check_limits((sweep, shapes[sweep.op.name].overrides) for sweep in sweeps)
    plan.jobs = joined(
        Job(case, chosen or sweep.impls, cache or sweep.cache)
        for sweep in sweeps
        for case in _cases(sweep, shapes[sweep.op.name], sweep.seed if seed is None else seed, plan.left_out)
    )
    if plan.left_out and not plan.jobs and not depth:
        raise UsageError(
            f"{narrowing_flags(model, settings)} leaves no possible case: {plan.left_out.most_common(1)[0][0]}"
        )
    return plan


def narrowing_flags(model: object, settings: object) -> str:
    return " with ".join(flag for flag, given in (("--model", model), ("--set", settings)) if given)
