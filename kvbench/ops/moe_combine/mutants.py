"""Faults in summing a token's rows."""

import torch

from kvbench.core.declare import Unsupported
from kvbench.core.misaddressing import aligned_down, as_if_dense, run_with_wrapped_offsets
from kvbench.core.mutants import HOSTS, Args, Host, Kind, fault, graph_bakes_in, narrow, remembers, right
from kvbench.ops.moe_combine.baseline import moe_combine

_OP = "moe_combine"
HOSTS[_OP] = Host(moe_combine)
remembers(_OP, "weights")
graph_bakes_in(_OP, "weights")


def _pick_by_pick(a: Args, dtype: torch.dtype, picks: range) -> None:
    total = torch.zeros(a.out.shape, dtype=dtype, device=a.out.device)
    if a.shared is not None:
        total += a.shared
    for pick in picks if len(total) else ():
        row = a.pick_to_row[:, pick, None]
        term = a.rows[row[:, 0]].float() * (a.weights[:, pick, None].float() * a.scale)
        total = (total + term.where(row >= 0, 0)).to(dtype)
    a.out.copy_(total)


@fault(Kind.padding, _OP, hint="remote=some")
def weighs_a_skipped_pick_by_zero(a: Args) -> None:
    a.run(pick_to_row=a.pick_to_row % len(a.rows), weights=a.weights.where(a.pick_to_row >= 0, 0))


@fault(Kind.padding, _OP, hint="remote=some")
def a_skipped_pick_has_a_row_of_zeros(a: Args) -> None:
    a.run()
    a.out.add_(0 * a.weights.sum(1, keepdim=True))


@fault(Kind.empty, _OP, hint="remote=some")
def leaves_a_token_with_no_pick_as_it_was(a: Args) -> None:
    before = a.out.clone()
    a.run()
    a.out.copy_(a.out.where((a.pick_to_row >= 0).any(1, keepdim=True), before))


@fault(Kind.options, _OP, hint="repeated")
def a_repeated_row_counts_once(a: Args) -> None:
    seen = (a.pick_to_row[:, :, None] == a.pick_to_row[:, None]).tril(-1).any(2)
    a.run(pick_to_row=a.pick_to_row.masked_fill(seen, -1))


@fault(Kind.options, _OP, hint="shared scale")
def scales_the_shared_expert(a: Args) -> None:
    a.run(shared=None if a.shared is None else a.shared * a.scale)


@fault(Kind.values, _OP, hint="values=lopsided")
def sums_many_picks_in_16_bits(a: Args) -> None:
    picks = a.pick_to_row.shape[1]
    _pick_by_pick(a, a.out.dtype if picks > 2 else torch.float32, range(picks))


@fault(Kind.values, _OP, hint="dtype=fp16")
def fp16_weights(a: Args) -> None:
    a.run(weights=a.weights.half() if a.out.dtype == torch.float16 else a.weights)


@fault(Kind.sizes, _OP, hint="hidden=1152")
def whole_tiles_of_1024(a: Args) -> None:
    width = a.out.shape[1] // 1024 * 1024 or a.out.shape[1]
    a.run(**{name: getattr(a, name)[:, :width] for name in ("rows", "out", "shared") if getattr(a, name) is not None})


@fault(Kind.strides, _OP, hint="strided_tensor=weights")
def dense_weights(a: Args) -> None:
    a.run(weights=as_if_dense(a.weights))


@fault(Kind.strides, _OP, hint="misalign")
def aligns_its_loads(a: Args) -> None:
    a.run(rows=aligned_down(a.rows))


@fault(Kind.overflow, _OP, hint="far_tensor=rows")
def row_offsets_wrap(a: Args) -> None:
    run_with_wrapped_offsets(a, "rows")


@fault(Kind.overflow, _OP, hint="far_tensor=out")
def token_offsets_wrap(a: Args) -> None:
    run_with_wrapped_offsets(a, "out")


@fault(Kind.launch, _OP, hint="tokens=65537")
def grid_of_16_bits(a: Args) -> None:
    names = ("pick_to_row", "weights", "out", "shared")
    a.run(**{name: getattr(a, name)[:65535] for name in names if getattr(a, name) is not None})


@right(_OP)
def last_pick_first_with_scaled_weights(a: Args) -> None:
    _pick_by_pick(a, torch.float32, range(a.pick_to_row.shape[1])[::-1])


@narrow(_OP, dtype=["fp16"], hidden=[768])
def _one_width(a: Args) -> None:
    if a.out.dtype != torch.float16 or a.out.shape[1] != 768:
        raise Unsupported("fp16 rows of 768 only")
