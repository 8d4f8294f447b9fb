"""A greedy covering array: few cases that between them hold every value, pair or triple.

The libraries for this take constraints as predicates on partial rows, and know nothing of what a row costs, or of
values that are present but cannot matter.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations

from kvbench.suite.space import CHEAP, MOST_ON_A_CPU, Facts, Item, Space, Values

# A case that is slow anyway may grow to this, to take in more values.
_ROOM_TO_GROW = 1 << 23


@lru_cache(maxsize=1024)
def _bits(mask: int) -> tuple[int, ...]:
    found = []
    while mask:
        lowest = mask & -mask
        found.append(lowest.bit_length() - 1)
        mask ^= lowest
    return tuple(found)


class Covering:
    """Tuples of `strength` items on different axes. Sets of items are bit masks.

    `most_hazards` limits how many meet in a case: one that sends a kernel to its slow path hides the others.
    """

    def __init__(self, space: Space, items: Sequence[Item], strength: int, most_hazards: int) -> None:
        self._space, self._strength, self._most_hazards = space, strength, most_hazards
        self._items = [item for item in items if item in space.companions]
        self._masks = {item: 1 << number for number, item in enumerate(self._items)}
        self._by_axis: dict[str, int] = {}
        for number, (name, _) in enumerate(self._items):
            self._by_axis[name] = self._by_axis.get(name, 0) | 1 << number
        self._emptying = self._mask(space.emptying)
        # For each tuple less one item, the items that would complete it to one that is not yet covered.
        self._open: dict[tuple[int, ...], int] = {}
        for rest in combinations(range(len(self._items)), strength - 1):
            axes = {self._items[number][0] for number in rest}
            if len(axes) == len(rest):
                self._open[rest] = (1 << len(self._items)) - 1 & ~sum(self._by_axis[name] for name in axes)
        self.too_large: list[Values] = []
        self._chance = random.Random(space.op.name)

    def _mask(self, items: Iterable[Item]) -> int:
        return sum(filter(None, map(self._masks.get, items)))

    def _live(self, case: Values, facts: Facts) -> int:
        return self._mask(case.items()) & ~sum(self._by_axis.get(name, 0) for name in facts.idle)

    def _completions(self, live: int, empty: bool) -> Iterator[tuple[tuple[int, ...], int]]:
        for rest in combinations(_bits(live), self._strength - 1):
            counts = not empty or any(self._emptying >> number & 1 for number in rest)
            yield rest, live if counts else live & self._emptying

    def _gain(self, case: Values, facts: Facts) -> int:
        live = self._live(case, facts)
        if self._strength == 2 and not facts.empty:  # the usual case, and three times as quick
            return sum((self._open[number,] & live).bit_count() for number in _bits(live))
        return sum((self._open[rest] & others).bit_count() for rest, others in self._completions(live, facts.empty))

    def _close(self, live: int, empty: bool = False) -> None:
        for rest, others in self._completions(live, empty):
            self._open[rest] &= ~others

    def credit(self, case: Values) -> None:
        if facts := self._space.facts(case):
            self._close(self._live(case, facts), facts.empty)

    def rule_out(self, items: Sequence[Item]) -> None:
        """Drop every tuple that holds both of these."""
        if all(item in self._masks for item in items):
            pair = self._mask(items)
            for number in range(len(self._items)):
                if not pair & self._by_axis[self._items[number][0]]:
                    self._close(pair | 1 << number)

    def _promise(self, number: int, others: int) -> int:
        """How many open tuples one item would make with the `others`."""
        if self._strength == 1:
            return self._open[()] >> number & 1
        if self._strength == 2:
            return (self._open[number,] & others).bit_count()
        rests = combinations(_bits(others), self._strength - 2)
        return sum((self._open[tuple(sorted((*rest, number)))] & others).bit_count() for rest in rests)

    def _grown(self, case: Values, wanted: Values, fits: Callable[[Facts], bool]) -> Values:
        """Change one axis at a time, for as long as the case covers more."""
        space, facts = self._space, self._space.facts(case)
        assert facts
        gain, live, hazards = self._gain(case, facts), self._live(case, facts), space.hazards_in(case)
        most_hazards = max(self._most_hazards, hazards)
        # Axes with many open tuples go first, since only a few hazards find room.
        axes = sorted((name for name in self._by_axis if name not in wanted), key=self._backlog, reverse=True)
        for name in axes * 2:
            if name in space.hazard_axes and case[name] == space.rest[name] and hazards >= most_hazards:
                continue
            others, own = live & ~self._by_axis[name], live & self._by_axis[name]
            least = self._promise(own.bit_length() - 1, others) if own else 0
            promises = [(self._promise(number, others), -number) for number in _bits(self._by_axis[name])]
            for promise, number in sorted(promises, reverse=True):
                if promise <= least:
                    break
                changed = case | dict([self._items[-number]])
                new = space.shows(changed, wanted)
                if new and fits(new) and (more := self._gain(changed, new)) > gain:
                    case, gain, live, hazards = changed, more, self._live(changed, new), space.hazards_in(changed)
                    break
        return case

    def _varied(self, case: Values, wanted: Values, fits: Callable[[Facts], bool]) -> Values:
        """Draw the axes that no open pair needs, so that the same number of cases holds more triples."""
        space, facts = self._space, self._space.facts(case)
        assert facts
        gain, taken = self._gain(case, facts), space.hazard_axes | wanted.keys()
        unneeded = [name for name in self._by_axis if name not in taken and case[name] == space.rest[name]]
        for name in self._chance.sample(unneeded, len(unneeded)):
            changed = case | dict([self._items[self._chance.choice(_bits(self._by_axis[name]))]])
            new = space.shows(changed, wanted)
            if new and fits(new) and new.idle <= facts.idle and self._gain(changed, new) >= gain:
                case, facts = changed, new
        return case

    def _backlog(self, axis: str) -> int:
        if self._strength == 1:
            return (self._open[()] & self._by_axis[axis]).bit_count()
        return self._backlogs.get(axis, 0)

    def _tuples(self) -> Iterator[int]:
        """Open tuples as masks, each still open when it is given. They take turns, so that early cases differ most."""
        waiting = dict.fromkeys(self._open, -1)
        while waiting:
            self._backlogs = dict.fromkeys(self._by_axis, 0)
            for rest in waiting:
                for number in rest:
                    self._backlogs[self._items[number][0]] += self._open[rest].bit_count()
            for rest in sorted(waiting, key=lambda rest: -self._open[rest].bit_count()):
                if others := self._open[rest] & waiting[rest]:
                    waiting[rest] &= ~(others & -others)
                    yield sum(1 << number for number in rest) | others & -others
                else:
                    del waiting[rest]

    def _is_open(self, mask: int) -> bool:
        *rest, last = _bits(mask)
        return bool(self._open[tuple(rest)] >> last & 1)

    def _case_for(self, wanted: Values, example: Values) -> Values:
        first = self._space.facts(example)
        assert first
        most = CHEAP if first.effort <= CHEAP and not first.many_rows else max(2 * first.effort, _ROOM_TO_GROW)
        if first.effort <= MOST_ON_A_CPU:
            most = min(most, MOST_ON_A_CPU)

        def fits(facts: Facts) -> bool:
            alike = facts.needs_gpu == first.needs_gpu and facts.empty == first.empty
            return alike and facts.effort <= most and facts.many_rows <= first.many_rows

        case = self._grown(example, wanted, fits)
        if self._strength == 2:
            case = self._varied(case, wanted, fits)
        self.credit(case)
        return case

    def cases(self, most_effort: float) -> list[Values]:
        """Tuples that a cheap case can hold come first, so that none rests on a case that a CPU would skip."""
        cases, later = [], {}
        for mask in self._tuples():
            if mask in later:
                continue
            wanted = dict(self._items[number] for number in _bits(mask))
            example = self._space.example(wanted, thorough=self._strength < 3 or len(self._items) < 40)
            facts = example and self._space.facts(example)
            if not (example and facts):
                self._close(mask)
            elif facts.effort > most_effort:
                self.too_large.append(wanted)
                self._close(mask)
            elif facts.tier:
                later[mask] = facts.tier, -facts.effort, wanted, example
            else:
                cases.append(self._case_for(wanted, example))
        for mask, (_, _, wanted, example) in sorted(later.items(), key=lambda entry: entry[1][:2]):
            if self._is_open(mask):
                cases.append(self._case_for(wanted, example))
        return cases
