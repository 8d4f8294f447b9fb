"""The flags of `step`, which is `bench` on the cases of a model's decoding step."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kvbench.run.request import Request, results_path
from kvbench.sweep.plan import Plan
from kvbench.sweep.step import make_step_plan
from kvbench.sweep.step_flags import sizes_in

_BATCHES = (1, 32)
_CONTEXTS = (4096,)


@dataclass(frozen=True)
class StepRequest(Request):
    batches: Sequence[str] | None = None
    contexts: Sequence[str] | None = None

    def results_path(self) -> Path:
        return results_path(self.out, "step", self.overwrite or self.resume)

    def plan(self) -> Plan:
        return make_step_plan(
            self.model or "",
            tp=self.tp or 1,
            batches=sizes_in("--batch", self.batches or ()) or _BATCHES,
            contexts=sizes_in("--context", self.contexts or ()) or _CONTEXTS,
            ops=self.ops or (),
            impls=self.impls or (),
            assignments=self.settings or (),
            seed=self.seed or 0,
            cache=str(self.cache),
            default_sizes=not (self.batches or self.contexts),
        )
