"""The host's half of the permutation: checks the arguments, and chooses the launches."""

from collections.abc import Sequence
from functools import partial

import torch

from .._checks import INT32, checked, require
from .._device import cdiv, chip_of, power_of_two
from .._launch import Launch
from .._specs import Spec
from .gate import MOST_EXPERTS, MOST_PICKS, Chooser
from .placing import BANK, WORKSPACE_BYTES, PermutePlan, Tables, count_picks, place_picks, route_alone
from .tiling import MOST_PAIRWISE, count_shape, place_shape

PERMUTER_CHANGES = " ".join([*Tables._fields, "workspace"])


def most_tiles(picks: int, experts: int, tile: int) -> int:
    opened = min(experts, picks)
    return opened + (picks - opened) // tile


class Permuter:
    def __init__(
        self,
        ids: Spec,
        tables: Sequence[Spec],
        workspace: Spec,
        experts: int,
        tile: int,
        local: tuple[int, int | None, int],
    ) -> None:
        """`tables` are in the order of `Tables`. `local` is start, count and stride."""
        tokens, picks = checked("ids", ids, ("tokens", "picks"), INT32, dense=True).shape
        device, (start, count, shift) = ids.device, local
        count = experts if count is None else count
        most_picks = min(MOST_PICKS, experts)
        require(1 <= experts <= MOST_EXPERTS, f"there are {experts} experts, but must be 1 to {MOST_EXPERTS}")
        require(1 <= picks <= most_picks, f"{picks} picks a token must be 1 to {most_picks}")
        require(tile >= 1, f"tile is {tile}, but must be positive")
        require(0 <= start < experts and count >= 1 and 0 <= shift <= 10, f"there are no local experts in {local}")
        exact = {"expert_counts": (experts,), "pick_to_row": (tokens, picks), "num_rows": (1,), "num_tiles": (1,)}
        for name, table in zip(Tables._fields, tables, strict=True):
            checked(name, table, exact.get(name, ("entries",)), INT32, device, dense=True)
        checked("workspace", workspace, ("bytes",), (torch.uint8,), device)
        require(len(workspace) >= WORKSPACE_BYTES, f"workspace has {len(workspace)} bytes, but needs {WORKSPACE_BYTES}")
        require(workspace.pointer.alignment in (0, 4, 8, 12), "workspace must start on a multiple of 4 bytes")

        self._device, self._picks, self._tile = device, picks, tile
        self._local_count = min(count, cdiv(experts - start, 1 << shift))
        self._ids, self._tables = ids.pointer, Tables(*(table.pointer for table in tables))
        self._words = workspace.pointer._replace(dtype=torch.int32)
        self._plan_with = partial(
            PermutePlan,
            experts=experts,
            expert_slots=power_of_two(experts),
            picks=picks,
            pick_slots=power_of_two(picks),
            tile=tile,
            local_start=start,
            local_count=self._local_count,
            local_shift=shift,
            most_pairwise=MOST_PAIRWISE,
        )

    def launches(
        self, tokens: int, row_to_token: int, tile_expert: int, tile_limit: int, chooser: Chooser | None = None
    ) -> list[Launch]:
        """For tables of these lengths. With `chooser`, the ids are an output."""
        device, chip, picks = self._device, chip_of(self._device), tokens * self._picks
        count, place = count_shape(picks, chooser is not None, chip), place_shape(picks, chip)
        if chooser and tokens:
            gate, (gate_plan, warps) = chooser.gate, chooser.plan(tokens, permutes=True)
            tile_tokens = gate_plan.tokens
        else:
            gate, gate_plan, warps = None, None, count.warps
            tile_tokens = min(power_of_two(tokens), count.picks // power_of_two(self._picks))
        self._check_room(picks, row_to_token=row_to_token, tile_expert=tile_expert, tile_limit=tile_limit)
        ids, tables = self._ids, self._tables
        plan = self._plan_with(tokens=tile_tokens, dependent=chip.dependent_launch)
        if tokens <= tile_tokens:
            alone = gate, ids, tables, tokens, gate_plan, plan
            return [Launch(route_alone, 1, device, *alone, overlaps=True, num_warps=warps)]
        shards = min(count.shards, BANK.value // plan.expert_slots)
        counting = gate, ids, self._words, tokens, shards, count.tallies, gate_plan, plan
        placing = ids, tables, self._words, picks, shards, place.picks, place.tallies, place.sorts, plan
        return [
            Launch(count_picks, 1 + cdiv(tokens, tile_tokens), device, *counting, overlaps=True, num_warps=warps),
            Launch(place_picks, cdiv(picks, place.picks), device, *placing, overlaps=True, num_warps=place.warps),
        ]

    def _check_room(self, picks: int, **lengths: int) -> None:
        tiles = most_tiles(picks, self._local_count, self._tile)
        rows = tiles * self._tile
        require(rows + self._tile < 2**31, f"{rows} rows are more than int32 can number")
        for name, length in lengths.items():
            least = rows if name == "row_to_token" else tiles
            require(length >= least, f"{name} has {length} entries, but may need {least}")
