"""Choose each token's experts and their weights."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ._custom_op import register
from ._device import await_inputs, cdiv, chip_of
from ._launch import Launch
from ._moe.gate import Chooser, choose
from ._plans import Launches, planned
from ._specs import Spec

__all__ = ["moe_topk"]


@triton.jit(do_not_specialize=["tokens"])
def _moe_topk(gate: tl.tuple, ids: tl.tensor, tokens: tl.tensor, DEPENDENT: tl.constexpr, PLAN: tl.constexpr) -> None:
    await_inputs(DEPENDENT)
    choose(gate, ids, tl.program_id(0) * PLAN.tokens, tokens, PLAN)


@planned(tokens="logits weights ids")
def _launch(logits: Spec, weights: Spec, ids: Spec, bias: Spec | None, **gating: Any) -> Launches:
    chooser = Chooser(logits, weights, ids, bias, None, **gating)

    def launches(tokens: int) -> list[Launch]:
        plan, warps = chooser.plan(tokens, permutes=False)
        arguments = chooser.gate, ids.pointer, tokens, chip_of(logits.device).dependent_launch, plan
        return [Launch(_moe_topk, cdiv(tokens, plan.tokens), logits.device, *arguments, overlaps=True, num_warps=warps)]

    return launches


def moe_topk(
    logits: Tensor,
    weights: Tensor,
    ids: Tensor,
    method: str,
    *,
    normalize: bool = False,
    bias: Tensor | None = None,
    groups: int = 1,
    top_groups: int = 1,
    scale: float = 1.0,
    biased_softmax: bool = False,
    masked_logits: bool = False,
) -> None:
    """Fill `ids` and `weights` [T, K] from `logits` [T, E]. Among equal scores, the lowest index is chosen.

    With `biased_softmax`, `softmax_topk` takes `bias` and `groups` as `sigmoid_topk` does.
    `masked_logits` says that some logits may be -inf. It changes nothing here: such rows are always handled.
    """
    _launch(
        logits,
        weights,
        ids,
        bias,
        method=method,
        normalize=bool(normalize),
        groups=groups,
        top_groups=top_groups,
        scale=float(scale),
        biased_softmax=bool(biased_softmax),
    )


register(moe_topk, changes="weights ids")
