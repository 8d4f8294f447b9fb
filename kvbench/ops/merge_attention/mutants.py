"""Faults in merging attention."""

import math

import torch

from kvbench.core.declare import Unsupported
from kvbench.core.misaddressing import aligned_down, as_if_dense, restrided, run_with_wrapped_offsets
from kvbench.core.mutants import HOSTS, Args, Host, Kind, fault, graph_bakes_in, narrow, remembers, right
from kvbench.ops.merge_attention.baseline import merge_attention

_OP = "merge_attention"
HOSTS[_OP] = Host(merge_attention)
remembers(_OP, "lse_b")
graph_bakes_in(_OP, "lse_b")


@fault(Kind.options, _OP, hint="lse")
def lse_in_base_2(a: Args) -> None:
    a.run()
    if a.lse is not None:
        a.lse.div_(math.log(2))


@fault(Kind.options, _OP, hint="lse")
def weighs_in_base_2_for_an_lse(a: Args) -> None:
    if a.lse is None:
        return a.run()
    a.run(lse_a=a.lse_a * math.log(2), lse_b=a.lse_b * math.log(2))
    a.lse.copy_(torch.logaddexp(a.lse_a, a.lse_b))


@fault(Kind.empty, _OP, hint="empty=one")
def weighs_an_empty_side_by_zero(a: Args) -> None:
    a.run()
    a.out.add_(0 * a.out_b)


@fault(Kind.empty, _OP, hint="empty=both")
def two_empty_sides_give_nan(a: Args) -> None:
    a.run()
    a.out.add_(0 * (a.lse_a - a.lse_b).sigmoid()[..., None])


@fault(Kind.empty, _OP, hint="empty=both lse")
def two_empty_sides_give_a_finite_lse(a: Args) -> None:
    a.run()
    if a.lse is not None:
        a.lse.clamp_(min=-1e38)


@fault(Kind.values, _OP, hint="values=large")
def exponentials_without_a_peak(a: Args) -> None:
    a.run()
    a.out.add_(0 * (a.lse_a.exp() + a.lse_b.exp())[..., None])


@fault(Kind.values, _OP, hint="values=negative")
def peak_is_at_least_minus_50000(a: Args) -> None:
    a.run()
    a.out.mul_(((torch.maximum(a.lse_a, a.lse_b) + 5e4).exp() > 0)[..., None])


@fault(Kind.values, _OP, hint="values=large")
def large_lses_in_16_bits(a: Args) -> None:
    a.run(**{name: (lse := getattr(a, name)).where(lse < 100, lse.half().float()) for name in ("lse_a", "lse_b")})


@fault(Kind.strides, _OP, hint="strides=sliced")
def one_head_stride_for_both(a: Args) -> None:
    a.run(out_b=restrided(a.out_b, (a.out_b.stride(0), min(a.out_a.stride(1), a.out_b.stride(1)), 1)))


@fault(Kind.strides, _OP, hint="strides=transposed")
def dense_lses(a: Args) -> None:
    a.run(lse_a=as_if_dense(a.lse_a), lse_b=as_if_dense(a.lse_b))


@fault(Kind.strides, _OP, hint="misalign")
def aligns_its_loads(a: Args) -> None:
    a.run(out_b=aligned_down(a.out_b))


@fault(Kind.options, _OP, hint="in_place")
def clears_its_output_first(a: Args) -> None:
    a.out.zero_()
    a.run()


@fault(Kind.sizes, _OP, hint="head_dim=192")
def heads_of_a_power_of_two(a: Args) -> None:
    dim = 1 << a.out.shape[2].bit_length() - 1
    a.run(**{name: getattr(a, name)[..., :dim] for name in ("out_a", "out_b", "out")})


@fault(Kind.overflow, _OP, hint="far_tensor=out_b")
def offsets_wrap(a: Args) -> None:
    run_with_wrapped_offsets(a, "out_b")


@fault(Kind.launch, _OP, hint="tokens=65537")
def grid_of_16_bits(a: Args) -> None:
    a.run(**{name: value[:65535] for name, value in a.arguments.items() if value is not None})


@right(_OP)
def in_base_2_from_the_joint_lse(a: Args) -> None:
    lses = torch.stack([a.lse_a, a.lse_b])[..., None] / math.log(2)
    joint = torch.logaddexp2(*lses)
    a.out.copy_(((lses - joint).exp2() * torch.stack([a.out_a, a.out_b])).where(lses > -math.inf, 0).sum(0))
    if a.lse is not None:
        a.lse.copy_(joint[..., 0] * math.log(2))


@right(_OP)
def divides_last(a: Args) -> None:
    lses = torch.stack([a.lse_a, a.lse_b])[..., None]
    peak = lses.amax(0).nan_to_num(neginf=0.0)
    weights = (lses - peak).exp()
    sums = (weights * torch.stack([a.out_a, a.out_b])).where(lses > -math.inf, 0).sum(0)
    a.out.copy_(sums / weights.sum(0).clamp_min(1))
    if a.lse is not None:
        a.lse.copy_((peak + weights.sum(0).log())[..., 0])


@narrow(_OP, dtype=["fp16"], head_dim=[96])
def _one_head_size(a: Args) -> None:
    if a.out.dtype != torch.float16 or a.out.shape[2] != 96:
        raise Unsupported("fp16 heads of 96 only")
