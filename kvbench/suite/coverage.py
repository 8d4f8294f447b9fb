"""What a pass covers: the domain, the share of pairs, and each hazard that was not exercised."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kvbench.core.op_info import OpInfo
from kvbench.suite.generate import Suite, pairs_in
from kvbench.suite.space import Space, Values
from kvbench.sweep.cases import spelled

_MOST_LISTED = 12
_JUDGED = ("pass", "fail", "crash", "timeout")


class Fitted(NamedTuple):
    """An implementation's suite."""

    impl: str
    suite: Suite
    narrowed: Mapping[str, str]  # by axis, what has narrowed it
    whole: bool = False  # this is the op's whole suite, and the one that ran may have been narrower


class Verdict(NamedTuple):
    case: Values
    status: str
    reason: str


@dataclass(frozen=True)
class Coverage:
    domain: dict[str, list[Any]]  # by axis, the values in the cases that passed
    covered: int
    pairs: int
    not_exercised: dict[str, list[str]]  # by reason
    scope: str

    @property
    def share(self) -> str:
        """Rounded down: 100% means all."""
        percent = 100 * self.covered // self.pairs if self.pairs else 0
        return f"{percent}%, {self.covered:,} of the {self.pairs:,} that {self.scope}"

    @property
    def domain_in_words(self) -> str:
        return "; ".join(f"{name}={_span(values)}" for name, values in self.domain.items()) or "none"

    def lines(self) -> Iterator[tuple[str, str]]:
        yield "Domain", self.domain_in_words
        yield "Pairs of values covered", self.share
        for reason, hazards in self.not_exercised.items():
            yield "Not exercised", f"{'; '.join(_joined(hazards))} ({reason})"


def _span(values: Sequence[Any]) -> str:
    sizes = sorted(value for value in values if type(value) is int)
    others = [spelled(value) for value in values if type(value) is not int]
    if len(sizes) > _MOST_LISTED:
        return ",".join([*others, f"{len(sizes)} sizes from {sizes[0]} to {sizes[-1]}"])
    return ",".join([*others, *map(str, sizes)])


def _joined(hazards: Sequence[str]) -> Iterator[str]:
    """The values of one axis go together."""
    by_axis: dict[str, list[str]] = {}
    for hazard in hazards:
        name, _, value = hazard.rpartition("=")
        by_axis.setdefault(name, []).append(value)
    return (f"{name}={','.join(values)}" if name else ", ".join(values) for name, values in by_axis.items())


def _situations(op: OpInfo) -> Iterator[tuple[str, Values]]:
    """Each hazard, the least and the largest batch, and each model at each batch."""
    for name, axis in op.axes.items():
        probes = axis.probes or ()
        values = probes[1:] if axis.kind == "hazard" else (min(probes), max(probes)) if axis.kind == "batch" else ()
        yield from ((f"{name}={spelled(value)}", {name: value}) for value in dict.fromkeys(values))
    for model, shape in op.definition.models.items():
        yield model, dict(shape)
        for batch in op.definition.batches[1:]:
            sizes = " ".join(f"{name} {size}" for name, size in batch.items() if op.axes[name].kind == "batch")
            yield f"{model} at {sizes}", {**shape, **batch}


def _holds(space: Space, case: Values, wanted: Values) -> bool:
    if not wanted.items() <= case.items() or not (facts := space.facts(case)):
        return False
    if len(wanted) > 1:
        return not facts.empty
    if facts.empty:  # it counts only for what empties it
        without = space.facts(case | {name: space.rest[name] for name in wanted})
        return bool(without and not without.empty)
    return facts.idle.isdisjoint(wanted)


def _why_not(fitted: Fitted, wanted: Values, verdicts: Sequence[Verdict]) -> str:
    suite, space, narrowed = fitted.suite, fitted.suite.space, fitted.narrowed
    for name, value in wanted.items():
        if name in narrowed and value not in space.probes[name]:
            return f"outside {narrowed[name]}"
    if space.rule_against(space.rest | wanted) and not any(verdict.status == "skipped" for verdict in verdicts):
        return "declined"
    if verdicts:
        status, reason = Counter((verdict.status, verdict.reason) for verdict in verdicts).most_common(1)[0][0]
        return "declined" if status == "unsupported" else reason
    if fitted.whole:
        return "no row has it"
    if any(_holds(space, case, wanted) for case in suite.cases):
        return "its cases were not run"
    possible = len(wanted) > 1 or next(iter(wanted.items())) in space.companions
    return "not at this depth" if possible and suite.depth == "quick" else "no case in the domain can have it"


def coverage_of(fitted: Fitted, verdicts: Sequence[Verdict]) -> Coverage:
    """A case that fails covers nothing, but exercises its hazards."""
    suite = fitted.suite
    space, op = suite.space, suite.space.op
    passed = [verdict.case for verdict in verdicts if verdict.status == "pass"]
    covered = set().union(*(pairs_in(space, case) for case in passed)) & suite.pairs
    domain: dict[str, dict[Any, None]] = {
        name: {} for name, axis in op.axes.items() if axis.kind not in ("hazard", "judging")
    }
    for case in passed:
        for name, values in domain.items():
            if _holds(space, case, {name: case[name]}):
                values[case[name]] = None
    missing: dict[str, list[str]] = {}
    all_declined = {verdict.status for verdict in verdicts} - {"skipped"} == {"unsupported"}
    for words, wanted in _situations(op):
        holding = [verdict for verdict in verdicts if _holds(space, verdict.case, wanted)]
        if not any(verdict.status in _JUDGED for verdict in holding):
            reason = "declined" if all_declined and not holding else _why_not(fitted, wanted, holding)
            missing.setdefault(reason, []).append(words)
    shown = {name: [*values] for name, values in domain.items() if values and len(op.axes[name].probes or ()) > 1}
    return Coverage(shown, len(covered), len(suite.pairs), missing, "the op has" if fitted.whole else "its domain has")
