"""The cases that a suite may hold: which are valid, what each costs, and which of its values can matter."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, combinations, product
from typing import Any, NamedTuple

from kvbench.core.axes import EVERY_OPS_AXES, GPU_AXES, Axes, BadFile
from kvbench.core.errors import OpError, UsageError
from kvbench.core.op_info import OpInfo

Values = dict[str, Any]
Item = tuple[str, Any]  # an axis, and one of its values

# Efforts are counted in tensor elements. The interpreter takes about half a second for the first.
CHEAP = 1 << 19
MOST_ON_A_CPU = 1 << 25
# With a program for each row, the interpreter would skip a case with more.
_FEW_ROWS = 4096
_MOST_TO_ENUMERATE = 1000


class Facts(NamedTuple):
    """Of a valid case."""

    effort: float
    many_rows: bool
    needs_gpu: bool
    empty: bool
    idle: frozenset[str]  # the axes whose values do not count here

    @property
    def tier(self) -> int:
        """0 is quick everywhere. 1 is slow, and 2 may be skipped in the interpreter. 3 needs a GPU."""
        if self.needs_gpu or self.effort > MOST_ON_A_CPU:
            return 3
        return 2 if self.many_rows else int(self.effort > CHEAP)


@dataclass(frozen=True)
class Rule:
    """A kernel declines every case that has these values, `unless` it has all of one of those."""

    values: Values
    reason: str
    unless: tuple[Values, ...] = ()

    def covers(self, case: Values) -> bool:
        return self.values.items() <= case.items() and not any(one.items() <= case.items() for one in self.unless)


@dataclass
class Space:
    """`rest` is the case from which the others depart, and `probes` the values that each axis may take."""

    op: OpInfo
    probes: dict[str, tuple[Any, ...]]
    rest: Values
    rules: Sequence[Rule] = ()
    pinned: frozenset[str] = frozenset()  # axes that stay at rest
    _facts: dict[tuple[Any, ...], Facts | None] = field(default_factory=dict, repr=False)

    @cached_property
    def items(self) -> list[Item]:
        free = (name for name, probes in self.probes.items() if len(probes) > 1 and name not in self.pinned)
        return [(name, value) for name in free for value in self.probes[name]]

    @cached_property
    def hazard_axes(self) -> frozenset[str]:
        return frozenset(name for name, axis in self.op.axes.items() if axis.kind == "hazard")

    def hazards_in(self, case: Values) -> int:
        return sum(case[name] != self.rest[name] for name in self.hazard_axes)

    def _has_work(self, case: Values) -> bool:
        return self.op.has_work(self.op.definition.Case(**case))

    def _idle_when_empty(self, case: Values) -> set[str]:
        """No hazard can matter but what makes the case empty. Settings still choose the path that must cope."""
        changed = (name for name in self.hazard_axes if case[name] != self.rest[name])
        return {name for name in changed if not self._has_work(case | {name: self.rest[name]})}

    def _examine(self, case: Values) -> Facts | None:
        try:
            axes = self.op.valid_axes(case)
            if type(axes).check_files is not Axes.check_files:
                axes.check_files()
        except (BadFile, OpError):
            raise
        except (ValueError, UsageError):
            return None
        outline = self.op.outline(axes)
        idle, empty = self.op.idle_axes(axes), not self.op.has_work(axes)
        if empty:
            idle |= self._idle_when_empty(case)
        if axes.misalign:
            idle.add("misaligned_tensor")
        if axes.strided_tensor != "none" and math.prod(outline[axes.strided_tensor].shape[:-1]) < 2:
            idle.add("strided_tensor")
        many_rows = any(operand.shape[0] > _FEW_ROWS for operand in outline.values() if len(operand.shape) > 1)
        needs_gpu = any(case[name] for name in GPU_AXES) or any(operand.host for operand in outline.values())
        idle_off_rest = frozenset(name for name in idle if case[name] != self.op.defaults[name])
        return Facts(self.op.effort(axes), many_rows, needs_gpu, empty, idle_off_rest)

    def facts(self, case: Values) -> Facts | None:
        """None if the op refuses the case. `case` has every axis, in the op's order."""
        key = tuple(case.values())
        if key not in self._facts:
            self._facts[key] = self._examine(case)
        return self._facts[key]

    def forget(self) -> None:
        """A long run of random cases would otherwise keep the facts of them all."""
        self._facts.clear()

    def tier(self, case: Values) -> int:
        facts = self.facts(case)
        return facts.tier if facts else 0

    def allowed(self, case: Values) -> Facts | None:
        """None also if the kernel is known to decline it."""
        return None if self.rule_against(case) else self.facts(case)

    @cached_property
    def _rules_by_item(self) -> dict[Item, list[Rule]]:
        found: dict[Item, list[Rule]] = {}
        for rule in self.rules:
            found.setdefault(next(iter(rule.values.items())), []).append(rule)
        return found

    def rule_against(self, case: Values) -> Rule | None:
        if not self.rules:
            return None
        rules = (rule for item in case.items() for rule in self._rules_by_item.get(item, ()))
        return next((rule for rule in rules if rule.covers(case)), None)

    @cached_property
    def _examples(self) -> list[Values]:
        """Sets of changes that are known to go together: the op's models, and the exceptions to rules."""
        known = [*map(dict, self.op.definition.models.values()), *(one for rule in self.rules for one in rule.unless)]
        changes = ({name: value for name, value in one.items() if value != self.rest[name]} for one in known)
        return [one for one in changes if all(item in self.items for item in one.items())]

    @cached_property
    def emptying(self) -> frozenset[Item]:
        """The values that leave no work by themselves, such as zero tokens."""
        cases = ((item, self.rest | dict([item])) for item in self.items)
        return frozenset(
            item for item, case in cases if (facts := self.facts(case)) and facts.empty and self._stays_empty(item)
        )

    def _stays_empty(self, item: Item) -> bool:
        """Not so for empty sequences, say, which only take all of a batch that is short."""
        larger = {name: max(probes) for name, probes in self.probes.items() if self.op.axes[name].kind == "batch"}
        return not self._has_work(self.rest | larger | dict([item]))

    def shows(self, case: Values, wanted: Values) -> Facts | None:
        """The case's facts if all of `wanted` can matter in it. An empty case counts only for what empties it."""
        facts = self.allowed(case)
        if facts is None or not facts.idle.isdisjoint(wanted):
            return None
        if facts.empty and self.emptying.isdisjoint(wanted.items()):
            return None
        return facts

    @cached_property
    def companions(self) -> dict[Item, Values]:
        """For each value that can matter at all, the few changes from `rest` under which it does, itself included."""
        found = {item: dict([item]) for item in self.items if self.shows(self.rest | dict([item]), dict([item]))}
        known = 0
        while len(found) > known:
            known = len(found)
            helpers = self._as_repairs([*found.values(), *self._examples])
            for item in (item for item in self.items if item not in found and not self._is_ruled_out(item)):
                if (changes := self._repaired({}, dict([item]), helpers)) is not None:
                    found[item] = changes
        # What is left may need two other values at once, as three groups need a multiple of three and fewer to keep.
        plain = [one for one in helpers if self.hazard_axes.isdisjoint(one)] if found else []
        for item in (item for item in self.items if item not in found and not self._is_ruled_out(item)):
            if self.facts(self.rest | dict([item])) is None and item[0] not in self.hazard_axes:
                both = (first | second for first, second in combinations(plain, 2))
                if (changes := self._repaired({}, dict([item]), both)) is not None:
                    found[item] = changes
        return {item: found[item] for item in self.items if item in found}

    def _is_ruled_out(self, item: Item) -> bool:
        return any(len(rule.values) == 1 and not rule.unless for rule in self._rules_by_item.get(item, ()))

    def _as_repairs(self, changes: Iterable[Values]) -> list[Values]:
        """A hazard is the last resort, and one that every op has is never needed."""
        useful = [
            one for one in changes if one.keys().isdisjoint(EVERY_OPS_AXES) and self.emptying.isdisjoint(one.items())
        ]
        return sorted(useful, key=lambda one: (len(self.hazard_axes & one.keys()), len(one)))

    @cached_property
    def _repairs(self) -> list[Values]:
        """Every combination of a small op's own axes; for a larger op, one value with its companions."""
        own = {name: probes for name, probes in self.probes.items() if name not in {*EVERY_OPS_AXES, *self.pinned}}
        repairs = self._as_repairs([*self.companions.values(), *self._examples])
        if math.prod(map(len, own.values())) <= _MOST_TO_ENUMERATE:
            repairs += [dict(zip(own, values, strict=True)) for values in product(*own.values())]
        return repairs

    def _repaired(self, start: Values, wanted: Values, repairs: Iterable[Values]) -> Values | None:
        for repair in chain([{}], repairs):
            changes = start | repair | wanted
            if self.shows(self.rest | changes, wanted):
                return changes
        return None

    def _cheaper(self, case: Values, wanted: Values) -> Iterator[tuple[Facts, Values]]:
        for name, probes in self.probes.items():
            if name not in wanted and name not in self.pinned and type(case[name]) is int:
                for size in sorted((size for size in probes if type(size) is int), reverse=True):
                    if 0 < size < case[name] and (facts := self.shows(smaller := case | {name: size}, wanted)):
                        yield facts, smaller
                        if facts.effort <= CHEAP:
                            break

    def example(self, wanted: Values, thorough: bool = True) -> Values | None:
        """A case near `rest` in which all of `wanted` matter, made cheap if it can be."""
        start: Values = {}
        for item in wanted.items():
            start |= self.companions.get(item, {})
        changes = self._repaired(start, wanted, self._repairs if thorough else ())
        if changes is None:
            return None
        case = self.rest | changes
        while (facts := self.facts(case)) and facts.effort > CHEAP:
            # The mildest change that suffices, or else the one that saves most.
            options = self._cheaper(case, wanted)
            best = min(options, key=lambda one: (max(one[0].effort, CHEAP), -one[0].effort), default=None)
            if not best or best[0].effort >= facts.effort:
                break
            case = best[1]
        return case
