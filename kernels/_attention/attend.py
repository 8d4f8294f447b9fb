"""One program's pass over its keys, with a running softmax."""

from typing import NamedTuple

import triton
import triton.language as tl

from .._specs import Pointer
from .cache import load_columns, read_rows, shared_scale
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
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Take the keys from `start` on into the state. `end` is None if every query sees all of them."""
    peak, total, output = state
    q, q_rest, factor, offset = queries
    k, v, table, page, head = cache
    cached, query, position, slope = sight

    key = tl.maximum(start + tl.arange(0, PLAN.keys), 0)  # a dividend known not to be negative needs fewer instructions
    live = tl.full(key.shape, True, tl.int1) if end is None else key < end
    cells = (tl.load(table + key // page, live, 0), key % page, head)
    keys = read_rows(k, cells, live, 0, PLAN.k_dim, PLAN.k_width, PLAN)
    score = tl.dot(q, tl.trans(keys), input_precision="ieee")
    if PLAN.rest_width > 0:
        rest = read_rows(k, cells, live, PLAN.k_width, PLAN.k_dim, PLAN.rest_width, PLAN)
        score = tl.dot(q_rest, tl.trans(rest), score, input_precision="ieee")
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
    values = keys if PLAN.v_is_k else read_rows(v, cells, live, 0, PLAN.v_dim, PLAN.v_width, PLAN)
    output = tl.dot(weights.to(q.dtype), values, output * fade[:, None], input_precision="ieee")
    return top, total * fade + tl.sum(weights, 1), output


@triton.jit
def _load_queries(
    starts: tl.tensor, live: tl.tensor, k: tl.tuple, head: tl.tensor, scoring: tl.tuple, PLAN: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Q's two pieces, what multiplies their products with K, and what is then added."""
    q = load_columns(starts, live, 0, PLAN.k_dim, PLAN.k_width)
    q_rest, offset = q, 0.0
    if PLAN.rest_width > 0:
        q_rest = load_columns(starts, live, PLAN.k_width, PLAN.k_dim, PLAN.rest_width)
    factor = scoring.scale * LOG2_E if scoring.softcap is None else scoring.scale / scoring.softcap
    if PLAN.scaling == "affine":
        offset = tl.sum(q.to(tl.float32), 1)
        if PLAN.rest_width > 0:
            offset += tl.sum(q_rest.to(tl.float32), 1)
        offset *= factor * tl.load(k.zero.data)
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
    first, common_first = 0, 0
    if scoring.window is not None:
        first, common_first = tl.maximum(earliest + 1 - scoring.window, 0), latest + 1 - scoring.window
    steps = tl.cdiv(tl.maximum(latest + 1 - first, 0), PLAN.keys).to(tl.int64)
    end = tl.minimum(first + steps * (split + 1) // splits * PLAN.keys, latest + 1).to(tl.int32)
    first = (first + steps * split // splits * PLAN.keys).to(tl.int32)

    sight = (cached, query, position, slope)
    peak, total = tl.full((PLAN.rows,), float("-inf"), tl.float32), tl.full((PLAN.rows,), 0.0, tl.float32)
    output = tl.full((PLAN.rows, PLAN.v_width), 0.0, tl.float32)
    if PLAN.masks_apart:
        clear_first = first + tl.cdiv(tl.maximum(common_first - first, 0), PLAN.keys) * PLAN.keys
        clear = tl.maximum(tl.minimum(common_end, end) - clear_first, 0) // PLAN.keys * PLAN.keys
        for start in range(clear_first, clear_first + clear, PLAN.keys):
            peak, total, output = _step((peak, total, output), loaded, cache, sight, None, scoring, start, None, PLAN)
        for start in tl.range(first, end - clear, PLAN.keys, num_stages=1):  # too few steps to gain from a pipeline
            edge = tl.where(start < clear_first, start, start + clear)
            peak, total, output = _step((peak, total, output), loaded, cache, sight, tree, scoring, edge, end, PLAN)
    else:
        for start in range(first, end, PLAN.keys):
            peak, total, output = _step((peak, total, output), loaded, cache, sight, None, scoring, start, end, PLAN)

    output *= shared_scale(v, head, PLAN)
    if PLAN.scaling == "affine":
        output += total[:, None] * tl.load(v.zero.data)
    return peak, total, output
