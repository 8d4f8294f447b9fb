"""Copy each token to its experts' rows, as it is or in fp8."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._any_strides import fp32_table
from ._checks import FLOATS, checked, require
from ._custom_op import register
from ._device import cdiv, chip_of
from ._kv.formats import quantize
from ._launch import Launch
from ._moe.rows import pieces_of_program, plan_rows
from ._plans import Launches, planned
from ._prefetch import prefetch_cells
from ._specs import Spec

__all__ = ["moe_dispatch"]

_WIDEST_GROUP = 4096
_WARPS = 4
# Reads amid a stream of writes slow the memory. So in a large batch, a few programs of each period fetch for all.
_LARGE_BYTES = 32 << 20
_PERIOD = tl.constexpr(4096)
_SHARES_FETCHED = tl.constexpr(16)


@triton.jit
def _prefetch_period(x: tl.tensor, x_stride: tl.tensor, tokens: tl.tensor, PLAN: tl.constexpr) -> None:
    SECTOR: tl.constexpr = min(256 // x.dtype.element_ty.primitive_bitwidth, PLAN.width)
    turn = tl.program_id(0) % _PERIOD
    if turn < _PERIOD // _SHARES_FETCHED:
        for share in range(0, _SHARES_FETCHED, 2):
            first = (tl.program_id(0) + turn * (_SHARES_FETCHED - 1) + share).to(tl.int64) * PLAN.tile
            index = first + tl.arange(0, 2 * PLAN.tile)[:, None]
            token, piece = index // PLAN.pieces, (index % PLAN.pieces).to(tl.int32)
            column = piece * PLAN.piece + tl.arange(0, PLAN.width // SECTOR)[None, :] * SECTOR
            prefetch_cells(x + token * x_stride + column, (token < tokens) & (column < PLAN.hidden))


@triton.jit(do_not_specialize=["tokens"])
def _moe_dispatch(
    x: tl.tensor,
    x_stride: tl.tensor,
    pick_to_row: tl.tensor,
    rows: tl.tensor,
    row_stride: tl.tensor,
    scales: tl.tuple,
    tokens: tl.tensor,
    PREFETCHES: tl.constexpr,
    PLAN: tl.constexpr,
) -> None:
    EVICTION: tl.constexpr = "evict_first" if PREFETCHES else ""  # or the rows would push out what was fetched
    if PREFETCHES:
        _prefetch_period(x, x_stride, tokens, PLAN)
    token, piece, column, present = pieces_of_program(tokens, PLAN)
    values = tl.load(x + token * x_stride + column, present, 0)
    targets = ()  # all are loaded before any store, which the compiler would not move them past
    for pick in tl.static_range(tl.constexpr(PLAN.picks)):
        targets += (tl.load(pick_to_row + token * PLAN.picks + pick, token < tokens, -1),)  # type: ignore[assignment]
    if scales is not None:
        values, scale, _ = quantize(values.to(tl.float32), 0.0, 0.0, PLAN.piece, PLAN)
    for pick in tl.static_range(tl.constexpr(PLAN.picks)):
        row = targets[pick].to(tl.int64)  # type: ignore[var-annotated]
        cells = rows + row * row_stride + column
        tl.store(cells, values.to(rows.dtype.element_ty), (row >= 0) & present, eviction_policy=EVICTION)
        if scales is not None:
            tl.store(scales[0] + row * scales[1] + piece.to(tl.int64) * scales[2], scale, row >= 0)


@planned(tokens="x pick_to_row", _="rows row_scales")
def _launch(x: Spec, pick_to_row: Spec, rows: Spec, row_scales: Spec | None, *, quant: str, group: int) -> Launches:
    hidden = checked("x", x, ("tokens", "hidden"), FLOATS).shape[1]
    require(quant in ("none", "fp8_group"), f"quant is {quant!r}, but must be none or fp8_group")
    checked("rows", rows, ("rows", hidden), (x.dtype if quant == "none" else torch.float8_e4m3fn,), x.device)
    if quant == "none":  # as integers, which keeps every NaN's payload
        require(row_scales is None, "quant 'none' takes no row_scales")
        x, rows = (tensor.view(torch.int16 if x.dtype.itemsize == 2 else torch.int32) for tensor in (x, rows))
        plan, scales = plan_rows(x, pick_to_row, _WARPS), None
    else:
        require(
            group > 0 and min(group, hidden) <= _WIDEST_GROUP, f"group is {group}, but must be 1 to {_WIDEST_GROUP}"
        )
        scales = fp32_table("row_scales", row_scales, (len(rows), cdiv(hidden, group)), x.device)
        plan, rows = plan_rows(x, pick_to_row, _WARPS, group), rows.view(torch.uint8)
    arguments = x.pointer, x.strides[0], pick_to_row.pointer, rows.pointer, rows.strides[0], scales

    def launches(tokens: int, _: int) -> list[Launch]:
        prefetches = chip_of(x.device).inline_ptx and tokens * hidden * x.dtype.itemsize >= _LARGE_BYTES
        # Rows that end within a piece, such as those of 2,880, move 2% faster with half a load a thread.
        warps = 2 * _WARPS if prefetches and scales is None and hidden % plan.piece else _WARPS
        # Without fusion, the interpreter and every chip round at the same points.
        options: dict[str, Any] = {"num_warps": warps, "enable_fp_fusion": False}
        return [Launch(_moe_dispatch, plan.programs(tokens), x.device, *arguments, tokens, prefetches, plan, **options)]

    return launches


def moe_dispatch(
    x: Tensor,
    pick_to_row: Tensor,
    rows: Tensor,
    *,
    quant: str = "none",
    row_scales: Tensor | None = None,
    group: int = 128,
) -> None:
    """Copy `x[t]` of [T, hidden] to `rows[pick_to_row[t, k]]`, for each pick that is not -1.

    With `quant="fp8_group"`, `rows` gets e4m3 codes, and `row_scales` a scale for each `group` values.
    """
    _launch(x, pick_to_row, rows, row_scales, quant=quant, group=group)


register(moe_dispatch, changes="rows row_scales")
