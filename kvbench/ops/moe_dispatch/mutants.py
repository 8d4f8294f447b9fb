"""Faults in copying tokens to their rows."""

import torch

from kvbench.core.declare import Unsupported
from kvbench.core.misaddressing import aligned_down, as_if_dense, run_with_wrapped_offsets
from kvbench.core.mutants import HOSTS, Args, Host, Kind, fault, graph_bakes_in, narrow, remembers, right
from kvbench.ops.moe_dispatch.baseline import moe_dispatch

_OP = "moe_dispatch"
HOSTS[_OP] = Host(moe_dispatch)
remembers(_OP, "pick_to_row")
graph_bakes_in(_OP, "pick_to_row")


@fault(Kind.padding, _OP, hint="remote=some")
def a_skipped_pick_goes_to_the_last_row(a: Args) -> None:
    a.run()
    if a.quant == "none" and (a.pick_to_row < 0).any():
        a.rows[-1] = a.x[(a.pick_to_row < 0).any(1)][0]


@fault(Kind.padding, _OP, hint="remote=some")
def stops_at_a_skipped_pick(a: Args) -> None:
    a.run(pick_to_row=a.pick_to_row.where((a.pick_to_row >= 0).cumprod(1) > 0, -1))


@fault(Kind.sizes, _OP, hint="hidden=2880")
def whole_tiles_of_128(a: Args) -> None:
    width = a.x.shape[1] // 128 * 128 if a.quant == "none" else a.x.shape[1]
    a.run(x=a.x[:, :width], rows=a.rows[:, :width])


@fault(Kind.sizes, _OP, hint="top_k=22")
def sixteen_picks_at_most(a: Args) -> None:
    a.run(pick_to_row=a.pick_to_row[:, :16])


@fault(Kind.strides, _OP, hint="scales_by_column")
def scales_by_row(a: Args) -> None:
    a.run(row_scales=None if a.row_scales is None else as_if_dense(a.row_scales))


@fault(Kind.strides, _OP, hint="strided_tensor=x")
def dense_tokens(a: Args) -> None:
    a.run(x=as_if_dense(a.x))


@fault(Kind.strides, _OP, hint="misalign")
def aligns_its_loads(a: Args) -> None:
    a.run(x=aligned_down(a.x))


@fault(Kind.quant, _OP, hint="quant=fp8_group")
def scales_in_16_bits(a: Args) -> None:
    a.run()
    if a.row_scales is not None:
        a.row_scales.copy_(a.row_scales.bfloat16())


@fault(Kind.quant, _OP, hint="quant=fp8_group values=constant")
def a_group_of_zeros_gives_nan(a: Args) -> None:
    a.run()
    if a.row_scales is not None:
        empty = (a.row_scales < 2.0**-100).repeat_interleave(a.group, 1)[:, : a.x.shape[1]]
        a.rows.view(torch.uint8).masked_fill_(empty, 0x7F)


@fault(Kind.quant, _OP, hint="quant=fp8_group hidden=2880")
def no_scale_for_a_part_of_a_group(a: Args) -> None:
    whole = a.x.shape[1] // a.group
    rest = None if a.row_scales is None else a.row_scales[:, whole:].clone()
    a.run()
    if rest is not None:
        a.row_scales[:, whole:] = rest


@fault(Kind.overflow, _OP, hint="far_tensor=x")
def token_offsets_wrap(a: Args) -> None:
    run_with_wrapped_offsets(a, "x")


@fault(Kind.overflow, _OP, hint="far_tensor=rows")
def row_offsets_wrap(a: Args) -> None:
    run_with_wrapped_offsets(a, "rows")


@fault(Kind.launch, _OP, hint="tokens=65537")
def grid_of_16_bits(a: Args) -> None:
    a.run(x=a.x[:65535], pick_to_row=a.pick_to_row[:65535])


@right(_OP)
def multiplies_by_a_reciprocal_and_clears_the_padding(a: Args) -> None:
    if a.row_scales is None:
        return a.run()
    token, pick = (a.pick_to_row >= 0).nonzero().unbind(1)
    a.rows.view(torch.uint8).zero_()
    for number, values in enumerate(a.x[token].float().split(a.group, 1)):
        scale = (values.abs().amax(1, keepdim=True) * (1 / 448)).clamp_min(1e-10)
        codes = (values * (1 / scale)).clamp(-448, 448).to(a.rows.dtype).view(torch.uint8)
        a.rows.view(torch.uint8)[a.pick_to_row[token, pick], number * a.group : (number + 1) * a.group] = codes
        a.row_scales[a.pick_to_row[token, pick], number] = scale[:, 0]


@narrow(_OP, dtype=["fp16"], hidden=[768], quant=["none"])
def _one_width(a: Args) -> None:
    if a.x.dtype != torch.float16 or a.quant != "none" or a.x.shape[1] != 768:
        raise Unsupported("plain fp16 rows of 768 only")
