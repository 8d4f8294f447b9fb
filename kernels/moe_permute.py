"""Group picks by expert, in whole tiles."""

from torch import Tensor

from ._custom_op import register
from ._moe.permutation import PERMUTER_CHANGES, Permuter, most_tiles
from ._moe.placing import WORKSPACE_BYTES
from ._plans import Launches, planned
from ._specs import Spec

__all__ = ["WORKSPACE_BYTES", "moe_permute", "most_tiles"]


@planned(tokens="ids pick_to_row", row_to_token="row_to_token", tile_expert="tile_expert", tile_limit="tile_limit")
def _launch(
    ids: Spec,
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
) -> Launches:
    tables = expert_counts, pick_to_row, row_to_token, tile_expert, tile_limit, num_rows, num_tiles
    local = local_start, local_count, local_stride_log2
    return Permuter(ids, tables, workspace, num_experts, tile, local).launches


def moe_permute(
    ids: Tensor,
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
    local_start: int = 0,
    local_count: int | None = None,
    local_stride_log2: int = 0,
) -> None:
    """Give each pick in `ids` [T, K] of a local expert a row, and describe the tiles of those rows.

    The tile tables need `most_tiles(T * K, local experts, tile)` entries, and `row_to_token` `tile` times as many.
    `workspace` is WORKSPACE_BYTES of uint8, zeroed before its first use and then left alone; one for each stream.
    """
    tables = expert_counts, pick_to_row, row_to_token, tile_expert, tile_limit, num_rows, num_tiles
    _launch(
        ids,
        *tables,
        workspace,
        num_experts=num_experts,
        tile=tile,
        local_start=local_start,
        local_count=local_count,
        local_stride_log2=local_stride_log2,
    )


moe_permute.workspace_bytes = WORKSPACE_BYTES  # type: ignore[attr-defined]
register(moe_permute, changes=PERMUTER_CHANGES)
