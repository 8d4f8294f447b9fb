"""What `compare` does with its flags."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import typer

from kvbench.core.errors import UsageError, suggestion
from kvbench.registry import op_named
from kvbench.report.changes import changes
from kvbench.report.comparison import LEAST_EFFECT, Comparison, Run, compare
from kvbench.report.comparison_tables import listings, write_csv
from kvbench.report.faster_gpu import faster_gpu
from kvbench.report.gate import Conclusion, cautions, gated, summed_up
from kvbench.report.listing import Listing, escaped, for_markdown, for_terminal
from kvbench.report.runs import files_of, load
from kvbench.report.sentences import Answer, Line, answer_for_markdown, answer_for_terminal
from kvbench.report.stored_steps import step_listings
from kvbench.report.terminal import console, text, warn

_MOST_CASES = 10


@dataclass(frozen=True)
class Request:
    paths: Sequence[str | Path]
    fail_slower: str | None
    allow_missing: bool
    least_effect: str | None
    ops: Sequence[str] | None
    impls: Sequence[str] | None
    form: str
    show_all: bool


def _fraction(flag: str, given: str) -> float:
    number = re.fullmatch(r"\s*([0-9]{1,4}(?:\.[0-9]*)?|\.[0-9]+)\s*(%?)\s*", given)
    if not number:
        raise UsageError(f"{flag} cannot be {given!r}; it is a percentage, such as 5%")
    if not number[2] and 0 < (value := float(number[1])) <= 1:
        raise UsageError(f"{flag} {given} could mean {value:g}% or {value * 100:g}%; write the % sign")
    return float(number[1]) / 100


def _effect(request: Request) -> float:
    if request.fail_slower is not None:
        if request.least_effect is not None:
            raise UsageError("--fail-slower is itself the least effect; leave out --least-effect")
        return _fraction("--fail-slower", request.fail_slower)
    if request.allow_missing:
        raise UsageError("--allow-missing loosens a gate, and there is none; add --fail-slower")
    return LEAST_EFFECT if request.least_effect is None else _fraction("--least-effect", request.least_effect)


def _chosen(frames: list[pd.DataFrame], impls: Sequence[str]) -> list[pd.DataFrame]:
    """Only these implementations; two that are to be compared get one name."""

    def found(name: str, among: list[pd.DataFrame]) -> str:
        present = list(dict.fromkeys(impl for frame in among for impl in frame["impl"].unique()))
        if name not in present and name.lower() not in present:
            raise UsageError(f"--impl {name!r} has no rows to compare; {suggestion(name, present)}")
        return name if name in present else name.lower()

    parts: list[list[pd.DataFrame]] = [[] for _ in frames]
    for given in dict.fromkeys(impls):
        if "=" in given and not any((frame["impl"] == given).any() for frame in frames):
            first, _, second = given.partition("=")
            first, second = found(first, frames[:1]), found(second, frames[1:])
        else:
            first = second = found(given, frames)
        for place, frame in enumerate(frames):
            rows = frame[frame["impl"] == (second if place else first)].copy()
            parts[place].append(rows.assign(impl=first if first == second else f"{first} → {second}"))
    return [pd.concat(part, ignore_index=True) for part in parts]


def _runs(request: Request) -> list[Run]:
    paths = [Path(path) for path in request.paths]
    if len(paths) < 2:
        raise UsageError("name at least two results files or folders; the first is the baseline")
    frames = [load([path], warn) for path in paths]
    present = {op for frame in frames for op in frame["op"].unique()}  # a user's op is known only by its rows
    if ops := [name.lower() if name.lower() in present else op_named(name).name for name in request.ops or ()]:
        frames = [frame[frame["op"].isin(ops)].reset_index(drop=True) for frame in frames]
    if request.impls:
        frames = _chosen(frames, request.impls)
    shared = {file.resolve() for file in files_of(paths[:1])} & {file.resolve() for file in files_of(paths[1:])}
    if shared and not any("=" in name for name in request.impls or ()):
        warn(f"{min(shared).name} is on both sides, so it is compared with itself")
    return [Run(str(path), frame) for path, frame in zip(paths, frames, strict=True)]


def _answer(comparison: Comparison, conclusion: Conclusion, gate: bool) -> Answer:
    verdict, details = faster_gpu(comparison) if comparison.across_devices else changes(comparison)
    outcome = [Line(conclusion.line.splitlines()[-1], "bad" if conclusion.code else "plain")] if gate else []
    return Answer(verdict, [*outcome, *details, *(Line(note, "doubt") for note in cautions(comparison))])


def _print(parts: Iterable[Answer | Listing], form: str) -> None:
    out = console()
    for part in parts:
        if form == "markdown":
            typer.echo(answer_for_markdown(part) if isinstance(part, Answer) else for_markdown(part))
        else:
            out.print(answer_for_terminal(part) if isinstance(part, Answer) else for_terminal(part, out.width))


def _print_closing(conclusion: Conclusion, form: str) -> None:
    for line in conclusion.line.splitlines():
        if form == "markdown":
            typer.echo(f"{escaped(line)}\n")
        else:
            console().print(text(line, "bold red" if conclusion.code else "bold"))


def _show(comparisons: Sequence[Comparison], conclusions: Sequence[Conclusion], request: Request) -> None:
    """Every answer comes before any table. The closing lines give the outcome again, beside the prompt."""
    gate, judged = request.fail_slower is not None, list(zip(comparisons, conclusions, strict=True))
    _print((_answer(comparison, conclusion, gate) for comparison, conclusion in judged), request.form)
    _print(step_listings([comparisons[0].a, *(comparison.b for comparison in comparisons)]), request.form)
    for place, (comparison, conclusion) in enumerate(judged):
        if place:
            typer.echo()
        _print(listings(comparison, None if request.show_all else _MOST_CASES), request.form)
        _print_closing(conclusion, request.form)


def _show_csv(comparisons: Sequence[Comparison], conclusions: Sequence[Conclusion]) -> None:
    write_csv(comparisons, sys.stdout)
    for comparison, conclusion in zip(comparisons, conclusions, strict=True):
        for line in cautions(comparison):
            warn(line)
        typer.echo(conclusion.line, err=True)


def execute(request: Request) -> int:
    """Returns the exit code."""
    effect, gate = _effect(request), request.fail_slower is not None
    baseline, *others = _runs(request)
    comparisons = [compare(baseline, other, effect) for other in others]
    for b in (comparison.b for comparison in comparisons if gate and comparison.across_devices):
        raise UsageError(
            f"--fail-slower needs runs on one GPU model, but {baseline.name} is from {baseline.devices[0]!r} "
            f"and {b.name} from {b.devices[0]!r}"
        )
    conclusions = [gated(each, request.allow_missing) if gate else summed_up(each) for each in comparisons]
    if request.form == "csv":
        _show_csv(comparisons, conclusions)
    else:
        _show(comparisons, conclusions, request)
    code = min((conclusion.code for conclusion in conclusions if conclusion.code), default=0)
    if code != conclusions[-1].code:  # else the last line would hide it
        place = [conclusion.code for conclusion in conclusions].index(code)
        warn(f"the exit code is {code} because of {others[place].name}")
    return code
