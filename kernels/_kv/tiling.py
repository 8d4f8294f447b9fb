"""Chooses how much of a KV transfer one program takes. The figures were tuned on an H200, and for RoPE on an H100."""

from typing import NamedTuple

from .._device import Chip, power_of_two
from .formats import GROUP, Format

_RESIDENT_THREADS = 2048
# A page of the usual size: a longer run of tokens would not be one piece of memory.
_TOKENS_IN_A_RUN = 16


class Work(NamedTuple):
    tokens: int
    heads: int
    width: int
    itemsize: int  # of the unquantised values
    form: Format
    decodes: bool
    head_major: bool  # a head's tokens lie together, and consecutive tokens are what moves
    scatters: bool  # the rows are in order, and go to slots
    transposes: bool  # a run of tokens is stored element by element
    rotates: bool


class Tiling(NamedTuple):
    tokens: int
    heads: int
    warps: int
    vector: int  # consecutive elements of a row that one thread holds
    one_wave: bool  # the chip runs all programs at once


def choose_tiling(work: Work, chip: Chip) -> Tiling:
    vector, warps = 16 // work.itemsize, 4
    one_wave = work.tokens * work.heads * work.width <= chip.multiprocessors * _RESIDENT_THREADS * vector // 2
    if chip.interpreted:  # it pays by the program, not by the element
        elements = 1 << 14
    elif work.transposes:
        elements = _TOKENS_IN_A_RUN * min(work.width, 256)
    elif one_wave and work.rotates:  # a thread has many loads, which are quickest when spread over multiprocessors
        elements, warps = 32 * vector, 1
    elif one_wave or (work.form.scaling == "none" and work.heads > 1):
        elements = 128 * vector  # one load a thread: many short programs keep the most bytes in flight
    elif work.decodes and work.heads > 1 and work.form.scaling != "group":
        elements, vector, warps = 256 * vector, 2 * vector, 2
    elif work.decodes or work.form.scaling == "none":
        elements = 256 * vector
        warps = 8 if work.scatters else 4  # with no table to wait for, one load a thread is best here too
    elif work.form.scaling in ("static", "affine"):
        elements, vector = 256 * vector, 2 * vector
        warps = 2 if work.form.code == "e4m3fnuz" else 4  # encoded in software, so instructions are what is short
    else:  # one warp stores its scales without a barrier
        elements, warps = 128 * vector, 1
        vector = GROUP.value if work.form.scaling == "group" else 2 * vector * work.form.per_byte
    warps = min(warps * max(work.width // elements, 1), 16)
    rows = min(max(elements // work.width, 1), 1024)
    along_tokens = work.head_major and (work.decodes or work.form.scaling in ("none", "static", "affine"))
    tile_heads = min(power_of_two(work.heads), max(rows // _TOKENS_IN_A_RUN, 1) if along_tokens else rows)
    return Tiling(rows // tile_heads, tile_heads, warps, vector, one_wave)
