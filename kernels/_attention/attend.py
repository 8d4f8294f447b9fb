"""One program's pass over its keys, with a running softmax."""

from typing import NamedTuple

import triton
import triton.language as tl

from .._specs import Pointer
from .cache import find_rows, read_planes, row_scales, shared_scale
from .planes import interleave
from .prefetch import prefetch_values
from .registers import await_product
from .results import LOG2_E, finite
from .trees import depth_of, sees


class Scoring(NamedTuple):
    scale: float
    window: int | None
    softcap: float | None
    alibi: Pointer | None


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    fade = tl.exp2(tl.abs(x) * (-2 * LOG2_E))
    return tl.where(x < 0, fade - 1, 1 - fade) / (1 + fade)


@triton.jit
def _products(q: tl.tuple, keys: tl.tuple, score: tl.tensor) -> tl.tensor:
    for plane in tl.static_range(len(keys)):
        score = tl.dot(q[plane], tl.trans(keys[plane]), score, input_precision="ieee")
    return score


@triton.jit
def _add_values(
    sums: tl.tuple, fade: tl.tensor, weights: tl.tensor, values: tl.tuple, scales: tl.tuple, PLAN: tl.constexpr
) -> tuple[tl.tensor, tl.tuple]:
    """`sums` are the weighted sums of the rows' zeros and of their planes. `scales` is None if rows have none."""
    zeros, output = sums
    DTYPE: tl.constexpr = values[0].dtype
    SCALES_ROWS: tl.constexpr = values[0].dtype == tl.float16  # which lacks the range for a weight times a scale
    if scales is not None and not SCALES_ROWS:
        scale, zero = scales[0][None, :], scales[1][None, :]
        scaled = (weights * scale).to(DTYPE)
        if PLAN.scaling == "minmax":
            # Where a row's zero may cancel its codes, both must get the same rounded weight.
            cancels = tl.abs(zero) < 4 * scale
            apart = weights * tl.where(cancels, 0.0, zero)
            shares = tl.fma(scaled.to(tl.float32), tl.where(cancels, zero / scale, 0.0), apart)
            zeros = tl.fma(zeros, fade, tl.sum(shares, 1))
        weights = scaled
    planes = ()
    for plane in tl.static_range(len(values)):
        rows = values[plane]
        if scales is not None and SCALES_ROWS:
            rows = tl.fma(rows.to(tl.float32), scales[0][:, None], scales[1][:, None]).to(DTYPE)
        faded = output[plane] * fade[:, None]
        summed = tl.dot(weights.to(DTYPE), rows, faded, input_precision="ieee")
        if PLAN.few_registers:
            await_product(summed)
        planes += (summed,)  # type: ignore[assignment]
    return zeros, planes


@triton.jit
def _step(
    state: tl.tuple,
    queries: tl.tuple,
    cache: tl.tuple,
    sight: tl.tuple,
    tree: tl.tuple,
    scoring: tl.tuple,
    start: tl.tensor,
    end: tl.tensor,
    PLAN: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tuple]:
    """Take the keys from `start` on into the state. `end` is None if every query sees all of them."""
    peak, total, sums = state
    q, q_rest, factor, offset = queries
    k, v, table, page, head = cache
    cached, query, position, slope, first_seen = sight
    BY_ROW: tl.constexpr = PLAN.scaling == "absmax" or PLAN.scaling == "minmax"

    key = start + tl.arange(0, PLAN.keys)
    live = tl.full(key.shape, True, tl.int1) if end is None else tl.arange(0, PLAN.keys) < end - start
    if end is not None and scoring.window is not None:
        live &= key >= first_seen
    blocks, rows = find_rows(table, page, start, end, live, PLAN)
    cells = (blocks, rows, head)
    keys = read_planes(k, cells, live, 0, PLAN.k_dim, PLAN.k_width, PLAN)
    if PLAN.prefetches_values:
        prefetch_values(v, cells, live, PLAN)
    zeros = tl.full((PLAN.rows, PLAN.keys), 0.0, tl.float32)
    score = _products(q, keys, zeros)
    if PLAN.rest_width > 0:
        rest = read_planes(k, cells, live, PLAN.k_width, PLAN.k_dim, PLAN.rest_width, PLAN)
        if PLAN.shares_keys:
            score = tl.fma(score, 1.0, _products(q_rest, rest, zeros))  # a plain sum would chain the two
        else:
            score = _products(q_rest, rest, score)
    # Triton gives each warp whole rows of a product that feeds another, so spare warps would repeat the work. It does
    # not follow a value out of a branch, even one that is never taken.
    if PLAN.shares_keys:  # noqa: SIM102
        if start < 0:
            score = -score
    if BY_ROW:
        scale, zero = row_scales(k, cells, live, PLAN)
        score *= (scale * factor)[None, :]
        if PLAN.scaling == "minmax":
            score = tl.fma(offset[:, None], zero[None, :], score)
    else:
        score *= factor
        if PLAN.scaling == "affine":
            score += offset[:, None]
    if scoring.softcap is not None:
        score = _tanh(score) * (scoring.softcap * LOG2_E)

    key_position = key
    if tree is not None and (scoring.window is not None or scoring.alibi is not None):
        key_position = tl.where(key < cached, key, cached + depth_of(tree, key - cached))
    distance = key_position[None, :] - position[:, None]
    if scoring.alibi is not None:
        score += slope[:, None] * distance
    if end is not None:
        visible = live[None, :]
        if tree is not None:
            visible &= sees(tree, query, key - cached)
        elif PLAN.tile_queries > 1:
            visible &= distance <= 0
        if scoring.window is not None:
            visible &= distance > -scoring.window
        score = tl.where(visible, score, float("-inf"))

    top = tl.maximum(peak, tl.max(score, 1))
    base = top if end is None else finite(top)
    weights, fade = tl.exp2(score - base[:, None]), tl.exp2(peak - base)
    values = keys if PLAN.v_is_k else read_planes(v, cells, live, 0, PLAN.v_dim, PLAN.v_width, PLAN)
    sums = _add_values(sums, fade, weights, values, row_scales(v, cells, live, PLAN) if BY_ROW else None, PLAN)
    total = tl.fma(total, fade[:, None], weights) if PLAN.sums_late else tl.fma(total, fade, tl.sum(weights, 1))
    return top, total, sums


@triton.jit
def _query_planes(
    starts: tl.tensor, live: tl.tensor, FIRST: tl.constexpr, WIDTH: tl.constexpr, PLAN: tl.constexpr
) -> tuple[tl.tuple, tl.tensor]:
    """The columns of Q that meet each plane of K, and each row's sum."""
    PLANES: tl.constexpr = PLAN.planes
    planes, total = (), 0.0
    for plane in tl.static_range(PLANES):
        column = FIRST + tl.arange(0, WIDTH // PLANES)[None, :] * PLANES + plane
        q = tl.load(starts[:, None] + column, live[:, None] & (column < PLAN.k_dim), 0.0)
        planes += (q,)  # type: ignore[assignment]
        total += tl.sum(q.to(tl.float32), 1)
    return planes, total


@triton.jit
def _load_queries(
    starts: tl.tensor, live: tl.tensor, k: tl.tuple, head: tl.tensor, scoring: tl.tuple, PLAN: tl.constexpr
) -> tuple[tl.tuple, tl.tuple, tl.tensor, tl.tensor]:
    """Q's two pieces, what multiplies their products with K, and what K's zero adds: a row's, for each unit."""
    q, offset = _query_planes(starts, live, 0, PLAN.k_width, PLAN)
    q_rest = q
    if PLAN.rest_width > 0:
        q_rest, more = _query_planes(starts, live, PLAN.k_width, PLAN.rest_width, PLAN)
        offset += more
    factor = scoring.scale * LOG2_E if scoring.softcap is None else scoring.scale / scoring.softcap
    offset *= factor * tl.load(k.zero.data) if PLAN.scaling == "affine" else factor
    return q, q_rest, factor * shared_scale(k, head, PLAN), offset


@triton.jit
def attend(
    q_starts: tl.tensor,
    rows: tl.tuple,
    work: tl.tuple,
    cache: tl.tuple,
    tree: tl.tuple,
    scoring: tl.tuple,
    PLAN: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The state of a tile's rows after one split of their keys."""
    query, q_head, live = rows
    cached, first_query, queries, split, splits = work
    k, v, _, _, head = cache
    v_scale = shared_scale(v, head, PLAN)  # after the loop, nothing would hide the wait for it
    loaded = _load_queries(q_starts, live, k, head, scoring, PLAN)
    slope = 0.0 if scoring.alibi is None else tl.load(scoring.alibi + q_head, live, 0.0) * LOG2_E

    # The least and greatest positions that the tile's queries may have, and the end of the keys that all of them see.
    if tree is None:
        position, earliest, latest = cached + query, cached + first_query, cached + first_query + queries - 1
        common_end = earliest + 1
    else:
        position, earliest, latest, common_end = cached + query, cached, cached + tree[2] - 1, cached
        if scoring.window is not None or scoring.alibi is not None:
            position = cached + depth_of(tree, query)
    first_seen, common_first = 0, 0
    if scoring.window is not None:
        first_seen, common_first = tl.maximum(earliest + 1 - scoring.window, 0), latest + 1 - scoring.window
    first = first_seen // PLAN.keys * PLAN.keys
    steps = tl.cdiv(tl.maximum(latest + 1 - first, 0), PLAN.keys)
    each, longer = (steps // splits).to(tl.int64), steps % splits
    end = tl.minimum(first + (each * (split + 1) + tl.minimum(split + 1, longer)) * PLAN.keys, latest + 1).to(tl.int32)
    first = (first + (each * split + tl.minimum(split, longer)) * PLAN.keys).to(tl.int32)

    sight = (cached, query, position, slope, first_seen)
    peak, total = tl.full((PLAN.rows,), float("-inf"), tl.float32), tl.full((PLAN.rows,), 0.0, tl.float32)
    planes = ()
    for _plane in tl.static_range(tl.constexpr(PLAN.planes)):
        planes += (tl.full((PLAN.rows, PLAN.v_width // PLAN.planes), 0.0, tl.float32),)  # type: ignore[assignment]
    sums = (total, planes)
    if PLAN.sums_late:
        total = tl.full((PLAN.rows, PLAN.keys), 0.0, tl.float32)
    if PLAN.masks_apart:
        clear_first = first + tl.cdiv(tl.maximum(common_first - first, 0), PLAN.keys) * PLAN.keys
        clear = tl.maximum(tl.minimum(common_end, end) - clear_first, 0) // PLAN.keys * PLAN.keys
        for start in range(clear_first, clear_first + clear, PLAN.keys):
            peak, total, sums = _step((peak, total, sums), loaded, cache, sight, None, scoring, start, None, PLAN)
        EDGE: tl.constexpr = PLAN.at_the_edge
        for start in tl.range(first, end - clear, EDGE.keys, num_stages=1):  # too few steps to gain from a pipeline
            edge = tl.where(start < clear_first, start, start + clear)
            peak, total, sums = _step((peak, total, sums), loaded, cache, sight, tree, scoring, edge, end, EDGE)
    else:
        for start in range(first, end, PLAN.keys):
            peak, total, sums = _step((peak, total, sums), loaded, cache, sight, None, scoring, start, end, PLAN)

    if PLAN.sums_late:
        total = tl.sum(total, 1)
    output = interleave(sums[1]) * v_scale
    if PLAN.scaling == "minmax":
        output += sums[0][:, None]
    elif PLAN.scaling == "affine":
        output += total[:, None] * tl.load(v.zero.data)
    return peak, total, output
