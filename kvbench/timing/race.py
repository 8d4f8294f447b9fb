"""Times the implementations of one case in turns, so that drift in the machine touches all alike."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from kvbench.timing import ceiling
from kvbench.timing.rotation import Rotation
from kvbench.timing.statistics import Estimate, estimate, estimate_over_sets
from kvbench.timing.timers import GraphTimer, Timer

_SAMPLES_A_TURN = 3
_FEWEST_TURNS = 4
_MOST_TURNS = 40
_SECONDS_EACH = 0.1


def best_ceiling(kind: str, traffic: int, rotation: Rotation, timer: type[Timer]) -> Timer:
    timers = []
    for calls in ceiling.candidates(kind, traffic, rotation.copies, rotation.device, timer is GraphTimer):
        calls[0]()
        timers.append(timer(calls, rotation))
    return min(timers, key=lambda candidate: estimate(candidate.sample(_SAMPLES_A_TURN)).median)


def race(
    timers: Sequence[Timer],
    during: Callable[[int], AbstractContextManager[object]] = nullcontext,
    ended: Callable[[Timer, list[float]], None] = lambda *_: None,
) -> list[Estimate]:
    """Sample each timer until its time is settled or its share of time is spent.

    `during` gives the context for a timer's turn, and `ended` hears what that turn measured.
    """
    sets: list[list[list[float]]] = [[[] for _ in range(timer.different_samples)] for timer in timers]
    spent = [0.0] * len(timers)
    for turn in range(_MOST_TURNS):
        for index, (timer, own) in enumerate(zip(timers, sets, strict=True)):
            enough = turn >= max(_FEWEST_TURNS, len(own))
            if enough and (spent[index] >= _SECONDS_EACH or estimate_over_sets(own).settled):
                continue
            with during(index):
                start = time.perf_counter()
                samples = timer.sample(_SAMPLES_A_TURN)
                spent[index] += time.perf_counter() - start
            own[turn % len(own)] += samples
            ended(timer, samples)
    return [estimate_over_sets(own) for own in sets]
