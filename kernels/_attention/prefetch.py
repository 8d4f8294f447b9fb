"""Shortens a call of a few µs, in which a program waits for the lengths, Q, the table, K and V, one after another."""

import triton
import triton.language as tl

from .._prefetch import prefetch, prefetch_cells
from .cache import row_starts
from .results import owners_of, starts_of

_ENTRIES = tl.constexpr(256)  # of the table, for each lane


@triton.jit
def _prefetch_rows(starts: tl.tensor, live: tl.tensor, LENGTH: tl.constexpr, WIDTH: tl.constexpr) -> None:
    """LENGTH elements from each start. WIDTH is a power of two that is no less."""
    SECTOR: tl.constexpr = 256 // starts.dtype.element_ty.primitive_bitwidth
    column = tl.arange(0, (WIDTH + SECTOR - 1) // SECTOR)[None, :] * SECTOR
    prefetch_cells(starts[:, None] + column, live[:, None] & (column < LENGTH))


@triton.jit
def prefetch_request(
    q: tl.tuple, k: tl.tuple, v: tl.tuple, table: tl.tensor, seq: tl.tensor, width: tl.tensor, PLAN: tl.constexpr
) -> None:
    """This lane's share of what a request of one query needs before its keys."""
    lane = tl.program_id(0) % PLAN.lanes
    prefetch(table + seq.to(tl.int64) * width + lane * _ENTRIES, width - lane * _ENTRIES, _ENTRIES // 8)
    _, q_head, live = owners_of(tl.arange(0, PLAN.rows), 1, PLAN)
    _prefetch_rows(starts_of(q, seq, q_head), live, PLAN.k_dim, PLAN.k_width * (2 if PLAN.rest_width else 1))
    if PLAN.scaling == "static" or PLAN.scaling == "affine":
        head, wanted = lane // PLAN.lanes_a_head, tl.full((), True, tl.int1)
        prefetch_cells(k.scale.data + head * k.scale.head, wanted)
        prefetch_cells(v.scale.data + head * v.scale.head, wanted)


@triton.jit
def prefetch_values(v: tl.tuple, cells: tl.tuple, live: tl.tensor, PLAN: tl.constexpr) -> None:
    _prefetch_rows(row_starts(v.src, cells), live, PLAN.v_dim // PLAN.planes, PLAN.v_width // PLAN.planes)
