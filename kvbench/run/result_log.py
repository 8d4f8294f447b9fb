"""Which rows a run owes. It splits them into shards, and numbers them so that a file shows what it lacks."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kvbench.core.errors import UsageError
from kvbench.report.rows import TIMERS, Row
from kvbench.sweep.cases import Case, Job


@dataclass(frozen=True)
class Shard:
    number: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        parts = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
        if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
            raise UsageError(f"--shard cannot be {text!r}; write I/N with I from 1 to N, such as 2/8")
        return cls(int(parts[1]), int(parts[2]))

    def share_of(self, jobs: Sequence[Job]) -> list[Job]:
        """Cases are dealt in the order of their hashed ids: in a matrix's order, one might get all the large ones."""
        mine = set(sorted({(job.case.id, job.case.seed) for job in jobs})[self.number - 1 :: self.count])
        return [job for job in jobs if (job.case.id, job.case.seed) in mine]


def timer_of(row: Row) -> str | None:
    """The timer that the row's run was given; None for `verify`."""
    mode = str(row.details.get("plan", row.details.get("timer", ""))).partition("-")[0]
    return mode if mode in TIMERS else None


class ResultLog:
    def __init__(
        self,
        jobs: Sequence[Job],
        timer: str | None,
        shard: Shard,
        partition: str = "",
        depth: str = "",
        case_columns: Mapping[Case, Mapping[str, Any]] | None = None,
    ) -> None:
        self._jobs, self._timer, self._case_columns = shard.share_of(jobs), timer, case_columns or {}
        self._open: dict[tuple[Case, str], dict[str, int]] = {}  # each row's number, by cache state
        mine, digest, number = {job.case for job in self._jobs}, hashlib.sha256(), 0
        for job in jobs:
            for impl in job.impls:
                number += 1
                digest.update(repr((job.case.id, job.case.seed, job.cache, impl)).encode())
                if job.case in mine:
                    self._open.setdefault((job.case, impl), {})[job.cache] = number
        self.total = sum(len(job.impls) for job in self._jobs)
        self._columns = {
            "plan": f"{timer or 'verify'}-{digest.hexdigest()[:10]}",
            "plan_rows": number,
            "shard": f"{shard.number} of {shard.count}" if shard.count > 1 else "",
            "shard_rows": self.total if shard.count > 1 else None,
            "partition": partition,
            "suite_depth": depth,
        }

    def enter(self, row: Row) -> Row:
        """The row with its number. It is owed no longer."""
        number = self._open[row.case, row.impl].pop(row.cache)
        own = self._case_columns.get(row.case, {})
        return replace(row, details={**row.details, **self._columns, **own, "plan_row": number})

    def enter_stored(self, row: Row) -> Row:
        """As `enter`, for a row of an earlier run, whose config may have held fewer cases."""
        if timer_of(row) != self._timer:
            raise UsageError(f"comes from {f'bench --timer {timer}' if (timer := timer_of(row)) else 'verify'}")
        if not (places := self._open.get((row.case, row.impl))):
            cause = "this run does not have" if places is None else "it holds twice"
            raise UsageError(f"holds {row.case.id} for {row.impl} with seed {row.case.seed}, which {cause}")
        number = row.details.get("plan_row") if row.details.get("plan") == self._columns["plan"] else None
        cache = min(places, key=lambda state: (places[state] != number, state != row.cache))
        return self.enter(replace(row, cache=cache))

    def owed(self) -> list[Job]:
        jobs = (
            replace(job, impls=tuple(name for name in job.impls if job.cache in self._open[job.case, name]))
            for job in self._jobs
        )
        return [job for job in jobs if job.impls]
