"""The baseline, with places at which a mutant can change it."""

from collections.abc import Callable

from torch import Tensor

from kvbench.core.mutants import HOSTS, Args, Host
from kvbench.ops.paged_attention import baseline
from kvbench.ops.paged_attention.baseline import Problem

OP = "paged_attention"
HOSTS[OP] = Host(baseline.paged_attention)

Attend = Callable[[Problem], tuple[Tensor, Tensor]]


def attend(a: Args, problem: Problem, score: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The output and the LSE."""
    probabilities, lse = baseline.softmax_of(a, problem, baseline.scores_of(a, problem) if score is None else score)
    return baseline.product(probabilities, problem.v), lse


def run_with(a: Args, attending: Attend) -> None:
    if baseline.has_work(a):
        baseline.deliver(a, *attending(baseline.lay_out(a)))


def run_seeing(a: Args, visible: Callable[[Problem], Tensor]) -> None:
    run_with(a, lambda problem: attend(a, problem._replace(visible=visible(problem))))


def changed(a: Args, **changes: object) -> Args:
    return Args(OP, a.arguments | changes)
