"""From logits to the padded permutation in one call."""

from functools import partial
from typing import Any

from torch import Tensor

from ._checks import require
from ._custom_op import register
from ._moe.gate import Chooser
from ._moe.permutation import PERMUTER_CHANGES, Permuter
from ._moe.placing import WORKSPACE_BYTES
from ._plans import Launches, planned
from ._specs import Spec

__all__ = ["moe_route"]


@planned(
    tokens="logits weights ids packed pick_to_row",
    row_to_token="row_to_token",
    tile_expert="tile_expert",
    tile_limit="tile_limit",
)
def _launch(
    logits: Spec,
    weights: Spec,
    ids: Spec,
    bias: Spec | None,
    packed: Spec | None,
    expert_counts: Spec,
    pick_to_row: Spec,
    row_to_token: Spec,
    tile_expert: Spec,
    tile_limit: Spec,
    num_rows: Spec,
    num_tiles: Spec,
    workspace: Spec,
    *,
    num_experts: int,
    tile: int,
    local_start: int,
    local_count: int | None,
    local_stride_log2: int,
    **gating: Any,
) -> Launches:
    chooser = Chooser(logits, weights, ids, bias, packed, **gating)
    require(num_experts == logits.shape[1], f"num_experts is {num_experts}, but logits has {logits.shape[1]} columns")
    tables = expert_counts, pick_to_row, row_to_token, tile_expert, tile_limit, num_rows, num_tiles
    local = local_start, local_count, local_stride_log2
    return partial(Permuter(ids, tables, workspace, num_experts, tile, local).launches, chooser=chooser)


def moe_route(
    logits: Tensor,
    weights: Tensor,
    ids: Tensor,
    method: str,
    expert_counts: Tensor,
    pick_to_row: Tensor,
    row_to_token: Tensor,
    tile_expert: Tensor,
    tile_limit: Tensor,
    num_rows: Tensor,
    num_tiles: Tensor,
    num_experts: int,
    tile: int,
    *,
    workspace: Tensor,
    normalize: bool = False,
    bias: Tensor | None = None,
    groups: int = 1,
    top_groups: int = 1,
    scale: float = 1.0,
    local_start: int = 0,
    local_count: int | None = None,
    local_stride_log2: int = 0,
    packed: Tensor | None = None,
    biased_softmax: bool = False,
    masked_logits: bool = False,
) -> None:
    """`moe_topk`, then `moe_permute`. `packed` [T, K] gets each weight's bits with the expert's index above them."""
    tables = expert_counts, pick_to_row, row_to_token, tile_expert, tile_limit, num_rows, num_tiles
    tensors = logits, weights, ids, bias, packed, *tables, workspace
    _launch(
        *tensors,
        num_experts=num_experts,
        tile=tile,
        local_start=local_start,
        local_count=local_count,
        local_stride_log2=local_stride_log2,
        method=method,
        normalize=bool(normalize),
        groups=groups,
        top_groups=top_groups,
        scale=float(scale),
        biased_softmax=bool(biased_softmax),
    )


moe_route.workspace_bytes = WORKSPACE_BYTES  # type: ignore[attr-defined]
register(moe_route, changes=f"weights ids packed {PERMUTER_CHANGES}")
