"""Chooses the tiles of paged attention. They were tuned on an H100, for heads of 128 and for MLA."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import torch
import triton

from .._device import Chip, cdiv, chip_of, power_of_two
from .._kv.formats import Format

_SMALLEST_DOT = 16
_MOST_PAGES = 8
# Of the keys and values that are in flight, as (steps ahead, keys a step), from the best to the least.
_PIPELINES = [(2, 64), (2, 32), (1, 32), (1, 16), (0, 16)]

# A light batch has at most one short step for each program that the chip can run. A heavy one has many for each warp.
Load = Literal["light", "medium", "heavy"]


class Problem(NamedTuple):
    device: torch.device
    form: Format
    dtype: torch.dtype  # of Q
    in_words: bool  # the codes can be read two bytes at a time
    page: int
    heads: int  # of the cache
    group: int
    k_dim: int
    v_dim: int
    k_only: bool
    tree: bool
    most_queries: int
    most_keys: int  # that one tile of queries sees


@dataclass(frozen=True)
class Plan:
    """Everything that the kernels are compiled for.

    A *tile* is some of a request's queries. A *lane* is some of one KV head's query heads. A program has one of each.
    """

    code: str
    scaling: str
    per_byte: int
    planes: int
    integers: bool
    offset: float  # the integer that stands for the zero
    native_fp8: bool
    packed_arithmetic: bool
    dependent: bool
    group: int
    lanes: int
    lanes_a_head: int
    tile_heads: int
    tile_queries: int
    rows: int  # tile_queries * tile_heads, padded
    keys: int  # a step
    pages: int  # that a step lies in; 0 if each key looks up its own
    k_dim: int
    k_width: int
    rest_width: int  # a row such as MLA's 576 is read as 512 and 64; 0 if it is read in one piece
    v_dim: int
    v_width: int
    v_is_k: bool
    shares_keys: bool  # there are more warps than rows for them, so two share each row's keys
    masks_apart: bool  # the steps that need no mask have a loop of their own
    sums_late: bool  # each row's weights are added up after the last step, which spares the warps a barrier in each
    few_registers: bool
    prefetches_request: bool  # a heavy batch gains little by it, and its one warp has no register to spare
    prefetches_values: bool  # while the keys are multiplied, in place of a pipeline

    @property
    def at_the_edge(self) -> "Plan":
        """For the steps with a mask, which take more registers."""
        if not self.few_registers or self.keys == _SMALLEST_DOT:
            return self
        return replace(self, keys=self.keys // 2, pages=cdiv(self.pages, 2))


class Tiling(NamedTuple):
    plan: Plan
    warps: int
    stages: int
    resident: int  # programs that the whole chip runs at once
    registers: int | None  # the most for a thread, if they are held down


class _Team(NamedTuple):
    """The warps of one program."""

    warps: int
    pipelines: list[tuple[int, int]]
    fit: int  # programs in a multiprocessor's registers
    registers: int | None = None


# A light batch gives a program one step, for which a pipeline only adds instructions.
_ONE_STEP = _Team(4, [(0, 64)], 4)


def load_of(problem: Problem, seqs: int) -> Load:
    keys, multiprocessors = seqs * problem.heads * problem.most_keys, chip_of(problem.device).multiprocessors
    if keys <= 128 * multiprocessors:
        return "light"
    return "medium" if keys <= 2048 * multiprocessors else "heavy"


def _widths(problem: Problem, least: int) -> tuple[int, int, int]:
    """Of K's two pieces, and of V."""
    whole = max(power_of_two(problem.k_dim), least)
    rest = max(power_of_two(problem.k_dim - whole // 2), least)
    pieces = (whole // 2, rest) if rest < whole // 2 else (whole, 0)
    return *pieces, max(power_of_two(problem.v_dim), least)


def _shared_memory(device: torch.device) -> int:
    return int(triton.runtime.driver.active.utils.get_device_properties(device.index or 0)["max_shared_mem"])


def _most_rows(problem: Problem, k_width: int, v_width: int, chip: Chip) -> int:
    if chip.interpreted:  # it pays by the program, not by the element
        return 128
    if problem.dtype.itemsize == 4 or v_width > 512:  # fp32 has no tensor cores, and the output must fit in registers
        return _SMALLEST_DOT
    rows = 128 if v_width <= 128 else 64
    while rows > _SMALLEST_DOT and 3 * rows * k_width * problem.dtype.itemsize > _shared_memory(problem.device):
        rows //= 2
    return rows


def _decoding_team(problem: Problem, load: Load) -> _Team:
    """Few warps share little. With scales for each row, each warp would load them all."""
    form = problem.form
    if load == "light":
        wide_steps = form.scaling in ("none", "static", "affine") and problem.most_keys >= 512
        return _ONE_STEP if wide_steps and chip_of(problem.device).inline_ptx else _Team(2, [(1, 32)], 4)
    if form.scaling == "none":
        return _Team(2, [(1, 64)], 4)
    if load == "medium":
        return _Team(4 if form.scaling in ("static", "affine") else 2, [(1, 64)], 4)
    if form.per_byte == 2:
        return _Team(1, [(1, 64)], 8)
    return _Team(1, [(2 if form.scaling == "minmax" else 1, 32)], 8)


def _team(problem: Problem, load: Load, rows: int, k_width: int, v_width: int) -> _Team:
    warps, narrow = 8 if rows == 128 or v_width >= 512 else 4, max(k_width, v_width) <= 128
    if problem.dtype.itemsize == 4:
        return _Team(warps, _PIPELINES[2:], 12 // warps)
    if rows == _SMALLEST_DOT and narrow:
        return _decoding_team(problem, load)
    if rows == _SMALLEST_DOT and v_width == 512 and load != "heavy":
        return _Team(4, _PIPELINES[1:], 2)
    plain_prompt = rows == 128 and narrow and problem.form.scaling == "none" and not problem.tree
    if plain_prompt and chip_of(problem.device).inline_ptx:  # one program's softmax runs beside another's products
        return _Team(warps, [(1, 64), *_PIPELINES[2:]], 2, registers=128)
    return _Team(warps, _PIPELINES, 12 // warps)


def _pipeline(problem: Problem, team: _Team, rows: int, k_width: int, v_width: int) -> tuple[int, int, int]:
    """The first that fits, and the shared memory that it takes. `v_width` is 0 if V is part of K's row."""
    plain, width = problem.form.scaling == "none", k_width + v_width
    for ahead, keys in team.pipelines:
        decoded = keys * width * problem.dtype.itemsize
        stored = decoded if plain else keys * width // problem.form.per_byte
        # Large tiles multiply straight from shared memory, which keeps one more buffer busy. Few warps decode in place.
        in_use = decoded if rows >= 64 or not ahead or not (plain or team.warps <= 2) else 0
        needs = ahead * stored + in_use + rows * (k_width + 2 * keys) * problem.dtype.itemsize + 2048
        if needs <= _shared_memory(problem.device):
            break
    return ahead, keys, needs


def choose_tiling(problem: Problem, load: Load) -> Tiling:
    chip, form = chip_of(problem.device), problem.form
    planes = form.per_byte * (2 if problem.in_words else 1)
    wanted = max(power_of_two(problem.group * problem.most_queries), _SMALLEST_DOT)
    widths = _widths(problem, planes * _SMALLEST_DOT)
    if wanted >= 64 and problem.dtype.itemsize == 2 and len(set(widths) - {0}) > 1:
        # Large tiles of under 128 bytes a row lie otherwise in shared memory, and ptxas 12.8 can miscompile a mixture.
        widths = _widths(problem, planes * 64)
    k_width, rest_width, v_width = widths
    v_is_k = problem.k_only and v_width == k_width
    rows = min(wanted, _most_rows(problem, k_width + rest_width, v_width, chip))
    lanes_a_head = cdiv(problem.group, rows)
    tile_heads = cdiv(problem.group, lanes_a_head)
    tile_queries = min(rows // tile_heads, problem.most_queries)
    team = _team(problem, load, rows, k_width + rest_width, v_width)
    one_step = team is _ONE_STEP
    if chip.interpreted:  # a few steps and splits, whatever the length
        ahead, keys = 0, min(max(problem.most_keys // 4, 32), 2**19 // max(k_width, v_width, rows))
        resident = 3 * problem.heads * lanes_a_head
    else:
        ahead, keys, needs = _pipeline(problem, team, rows, k_width + rest_width, 0 if v_is_k else v_width)
        resident = chip.multiprocessors * min(max(_shared_memory(problem.device) // needs, 1), team.fit)
    pages = 1 if problem.page % keys == 0 else keys // problem.page if keys % problem.page == 0 else 0
    plan = Plan(
        code=form.code,
        scaling=form.scaling,
        per_byte=form.per_byte,
        planes=planes,
        integers="int" in form.code,
        offset=128.0 if form.scaling == "affine" else 0.0,
        native_fp8=chip.native_fp8,
        packed_arithmetic=chip.inline_ptx and problem.in_words and problem.dtype == torch.bfloat16,
        dependent=chip.dependent_launch,
        group=problem.group,
        lanes=problem.heads * lanes_a_head,
        lanes_a_head=lanes_a_head,
        tile_heads=tile_heads,
        tile_queries=tile_queries,
        rows=rows,
        keys=keys,
        pages=pages if pages <= _MOST_PAGES else 0,
        k_dim=problem.k_dim,
        k_width=k_width,
        rest_width=rest_width,
        v_dim=problem.v_dim,
        v_width=v_width,
        v_is_k=v_is_k,
        shares_keys=rows == 64 and team.warps == 8 and planes == 1,
        masks_apart=problem.tree or (rows >= 64 and tile_queries > 1),
        sums_late=rows == _SMALLEST_DOT and v_width <= 128 and (one_step or form.scaling in ("static", "affine")),
        few_registers=team.registers is not None,
        prefetches_request=chip.inline_ptx and rows == _SMALLEST_DOT and load != "heavy",
        prefetches_values=one_step and not v_is_k,
    )
    # Triton shares the stages between the table's loads and the loads that wait for those.
    return Tiling(plan, team.warps, 2 * ahead + 1, resident, team.registers)
