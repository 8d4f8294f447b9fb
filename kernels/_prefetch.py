"""Brings small inputs into the L2 ahead of their use, on the chips that take inline PTX.

Every write goes through the L2, so nothing there can be stale, and a prefetch may precede `await_inputs`.
"""

import triton
import triton.language as tl

# 2 MiB of each table: a larger one is mostly unused entries.
_PROGRAMS = tl.constexpr(512)
_SECTORS = tl.constexpr(128)


@triton.jit
def prefetch_cells(cells: tl.tensor, wanted: tl.tensor) -> None:
    """The 32 bytes in which each lies."""
    tl.inline_asm_elementwise(
        "{ .reg .pred wanted; setp.ne.b32 wanted, $2, 0; @wanted prefetch.global.L2 [$1]; mov.b32 $0, 0; }",
        "=r,l,r",
        [cells, wanted.to(tl.int32)],
        tl.int32,
        is_pure=False,
        pack=1,
    )


@triton.jit
def prefetch(start: tl.tensor, count: tl.tensor, SECTORS: tl.constexpr) -> None:
    """The first `count` elements, as far as SECTORS pieces of 32 bytes reach."""
    entry = tl.arange(0, SECTORS) * (256 // start.dtype.element_ty.primitive_bitwidth)
    prefetch_cells(start + entry, entry < count)


@triton.jit
def prefetches_tables() -> tl.tensor:
    """The first programs share out the tables, so that no later one waits for memory to find its rows."""
    return tl.program_id(0) < _PROGRAMS


@triton.jit
def prefetch_share(table: tl.tensor, entries: tl.tensor) -> None:
    if table is not None:
        first = tl.program_id(0) * (_SECTORS * 256 // table.dtype.element_ty.primitive_bitwidth)
        prefetch(table + first, entries - first, _SECTORS)
