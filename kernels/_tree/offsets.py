"""Where each request's tree mask begins: a running total of their sizes."""

from typing import NamedTuple

import triton
import triton.language as tl

from .._device import await_inputs
from .._prefetch import prefetch_share, prefetches_tables
from .._specs import Pointer


class Batch(NamedTuple):
    q_lens: Pointer
    kv_lens: Pointer
    first_sparse: Pointer
    offsets: Pointer
    aligned_first: Pointer
    total_words: Pointer | None


@triton.jit
def extent_of(lengths: tl.tuple, PLAN: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """How many spans of rows, and of keys, a request's mask covers."""
    q, keys, first = lengths
    # Unsigned, because that divides in one instruction and leaves room to round up.
    q_spans = tl.cdiv(q.to(tl.uint32) * PLAN.heads, PLAN.span_q)
    return q_spans, tl.cdiv(keys.to(tl.uint32), PLAN.span_kv) - first.to(tl.uint32) // PLAN.span_kv


@triton.jit
def lengths_of(batch: tl.tuple, request: tl.tensor, wanted: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    q, keys = tl.load(batch.q_lens + request, wanted, 0), tl.load(batch.kv_lens + request, wanted, 0)
    return q, keys, tl.load(batch.first_sparse + request, wanted, 0)


@triton.jit
def spans_of(lengths: tl.tuple, PLAN: tl.constexpr) -> tl.tensor:
    q_spans, kv_spans = extent_of(lengths, PLAN)
    return q_spans.to(tl.int64) * kv_spans.to(tl.int64)


@triton.jit
def spans_before(batch: tl.tuple, end: tl.tensor, STRIDE: tl.constexpr, PLAN: tl.constexpr) -> tl.tensor:
    request = tl.arange(0, STRIDE)
    spans = spans_of(lengths_of(batch, request, request < end), PLAN)
    for start in range(STRIDE, end, STRIDE):
        spans += spans_of(lengths_of(batch, start + request, start + request < end), PLAN)
    return tl.sum(spans)


@triton.jit
def prefetch_lengths(batch: tl.tuple, requests: tl.tensor) -> None:
    if prefetches_tables():
        prefetch_share(batch.q_lens, requests)
        prefetch_share(batch.kv_lens, requests)
        prefetch_share(batch.first_sparse, requests)


@triton.jit(do_not_specialize=["requests", "share"])
def scan(batch: tl.tuple, requests: tl.tensor, share: tl.tensor, PLAN: tl.constexpr) -> None:
    """A fixed number of programs each sums all requests before its share: linear time, and no waiting on each other."""
    STEP: tl.constexpr = PLAN.scan_step
    begin = tl.program_id(0) * (share // STEP) * STEP
    end = tl.minimum(begin + share, requests)
    if PLAN.inline_ptx:
        prefetch_lengths(batch, requests)
    await_inputs(PLAN.dependent)  # there is nothing to wait for, but `_expand` may now start
    request = begin + tl.arange(0, STEP)
    lengths = lengths_of(batch, request, request < end)
    total = spans_before(batch, begin, PLAN.scan_stride, PLAN)
    for _ in range(begin, end, STEP):
        spans = spans_of(lengths, PLAN)
        tl.store(batch.offsets + request, (total + tl.cumsum(spans, 0) - spans) * PLAN.span_words, request < end)
        total += tl.sum(spans)
        request += STEP
        lengths = lengths_of(batch, request, request < end)
    if batch.total_words is not None:
        tl.store(batch.total_words, total * PLAN.span_words, end == requests)
