"""The median of timing samples, and how sure it is."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

_SETTLED = 0.005
_STUDENT_95 = {2: 12.706, 3: 4.303, 4: 3.182, 5: 2.776, 6: 2.571, 7: 2.447, 8: 2.365}  # by the number of values


class Estimate(NamedTuple):
    median: float
    low: float
    high: float
    samples: int

    @property
    def settled(self) -> bool:
        return self.high - self.low <= 2 * _SETTLED * self.median


def estimate(samples: Sequence[float]) -> Estimate:
    """The median with a 95% interval from order statistics, which assumes nothing of the distribution."""
    ordered, count = sorted(samples), len(samples)
    rank, tail = 0, 1
    while (tail := tail + math.comb(count, rank + 1)) * 40 <= 2**count:
        rank += 1
    return Estimate(statistics.median(ordered), ordered[rank], ordered[-1 - rank], count)


def estimate_over_sets(sets: Sequence[Sequence[float]]) -> Estimate:
    """The mean of the sets' medians, with a 95% interval from how far those lie apart.

    Sets tend to fall into a fast and a slow group. The median of all samples would leap from one group to the other,
    and more samples of the same sets would narrow its interval without making it any surer.
    """
    if len(sets) == 1:
        return estimate(sets[0])
    medians = [statistics.median(samples) for samples in sets]
    middle, count = statistics.mean(medians), len(medians)
    reach = _STUDENT_95[count] * statistics.stdev(medians) / math.sqrt(count)
    return Estimate(middle, max(middle - reach, min(medians)), min(middle + reach, max(medians)), sum(map(len, sets)))
