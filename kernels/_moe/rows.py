"""What dispatch and combine share. Tokens are cut into pieces, and a program takes some of those."""

from dataclasses import dataclass

import triton
import triton.language as tl

from .._checks import INT32, checked
from .._device import cdiv, chip_of, power_of_two
from .._specs import Spec


@dataclass(frozen=True)
class RowPlan:
    hidden: int
    picks: int
    piece: int
    width: int  # a piece, padded
    pieces: int  # a token
    tile: int  # pieces in a program
    native_fp8: bool
    code: str = "e4m3"
    scaling: str = "absmax"

    def programs(self, tokens: int) -> int:
        return cdiv(tokens * self.pieces, self.tile)


def plan_rows(tokens: Spec, pick_to_row: object, warps: int, piece: int | None = None) -> RowPlan:
    """`tokens` is [T, hidden]."""
    (count, hidden), chip = tokens.shape, chip_of(tokens.device)
    picks = checked("pick_to_row", pick_to_row, (count, "picks"), INT32, tokens.device, dense=True).shape[1]
    # One load a thread from each row. The interpreter pays by the program, not by the element.
    elements = 1 << 15 if chip.interpreted else warps * 512 // tokens.dtype.itemsize
    if piece is None:  # few lanes idle where it divides the row
        piece = min(max(hidden & -hidden, 256), 512, elements)
    piece = max(min(piece, hidden), 1)
    width = power_of_two(piece)
    tile = max(elements // width, 1)
    return RowPlan(hidden, picks, piece, width, cdiv(hidden, piece), tile, chip.native_fp8)


@triton.jit
def pieces_of_program(tokens: tl.tensor, PLAN: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Each piece's token and its number there, both [tile, 1], and its columns and which exist, [tile, width]."""
    index = tl.program_id(0).to(tl.int64) * PLAN.tile + tl.arange(0, PLAN.tile)[:, None]
    token, piece = index // PLAN.pieces, (index % PLAN.pieces).to(tl.int32)
    within = tl.arange(0, PLAN.width)[None, :]
    column = piece * PLAN.piece + within
    return token, piece, column, (token < tokens) & (within < PLAN.piece) & (column < PLAN.hidden)
