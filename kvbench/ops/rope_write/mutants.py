"""Faults in the norm, the rotation and what is done with them."""

import torch
from torch import Tensor

from kvbench.core.declare import Unsupported, departs
from kvbench.core.misaddressing import as_if_dense, restrided, run_with_wrapped_offsets
from kvbench.core.mutants import (
    HOSTS,
    Args,
    Host,
    Kind,
    Mutant,
    add,
    as_impl,
    fault,
    graph_bakes_in,
    narrow,
    remembers,
    right,
)
from kvbench.ops.kv_write.baseline import kv_write
from kvbench.ops.rope_write.baseline import normed, rope_write, rotate

_OP = "rope_write"
HOSTS[_OP] = Host(rope_write)
remembers(_OP, "positions")
graph_bakes_in(_OP, "positions")


def _cache(a: Args, keys: Tensor) -> None:
    kv_write(packed_keys=False, **dict(a.arguments, key=keys))


def _turned(a: Args, name: str, dtype: torch.dtype = torch.float32) -> Tensor:
    rows = normed(getattr(a, name)[: len(a.slots)], getattr(a, f"{name[0]}_norm"), a.eps).to(a.q.dtype)
    return rotate(rows.to(dtype), a.cos_sin[a.positions], a.rope_start, a.interleaved)


@fault(Kind.strides, _OP, hint="strides=k_fused")
def q_strides_for_k(a: Args) -> None:
    a.run(key=as_if_dense(a.key) if a.q.is_contiguous() else a.key)


@fault(Kind.strides, _OP, hint="layout=halves")
def cache_rows_are_a_head_apart(a: Args) -> None:
    block, row, head, _ = a.k_cache.stride()
    a.run(k_cache=restrided(a.k_cache, (block, a.k_cache.shape[3] if row < head else row, head, 1)))


@fault(Kind.strides, _OP, hint="strided_tensor=cos_sin")
def dense_table(a: Args) -> None:
    a.run(cos_sin=as_if_dense(a.cos_sin))


@fault(Kind.sizes, _OP, hint="strides=fused")
def rotates_a_head_past_the_last_of_k(a: Args) -> None:
    a.run()
    if not a.k_only and a.value.data_ptr() == a.key.data_ptr() + a.key[:1].numel() * a.key.itemsize:
        a.value[:, 0].neg_()


@fault(Kind.sizes, _OP, hint="rotary=64 norm=both")
def norms_only_what_it_rotates(a: Args) -> None:
    end = a.rope_start + a.cos_sin.shape[1]
    rest = a.q[..., end:].clone()
    a.run()
    a.q[..., end:] = rest


@fault(Kind.sizes, _OP, hint="rotary=64")
def caches_only_what_it_rotates(a: Args) -> None:
    key = a.key.clone()
    key[..., a.rope_start + a.cos_sin.shape[1] :] = 0
    a.run(key=key)


@fault(Kind.sizes, _OP, hint="tokens=1300")
def large_batches_take_a_power_of_two(a: Args) -> None:
    half = a.cos_sin.shape[1] // 2
    kept = 1 << half.bit_length() - 1 if len(a.slots) * a.q.shape[1] > 10_240 else half
    a.run(cos_sin=torch.cat([a.cos_sin[:, :kept], a.cos_sin[:, half : half + kept]], 1))


@fault(Kind.options, _OP, hint="rope_start=512")
def rotates_the_start_of_a_latent_row(a: Args) -> None:
    a.run(rope_start=0)


@fault(Kind.options, _OP, hint="interleaved")
def pairs_k_by_halves(a: Args) -> None:
    keys = a.key.clone()
    a.run()
    a.run(q=a.q.clone(), key=keys, interleaved=False)


@fault(Kind.options, _OP, hint="norm=both")
def caches_the_key_before_its_norm(a: Args) -> None:
    a.run(k_norm=None)


@fault(Kind.options, _OP, hint="norm=both")
def q_weights_for_k(a: Args) -> None:
    a.run(k_norm=a.k_norm if a.q_norm is None or a.k_norm is None else a.q_norm)


@fault(Kind.options, _OP, hint="norm=both eps")
def ignores_eps(a: Args) -> None:
    a.run(eps=1e-6)


@fault(Kind.values, _OP, hint="context=100003")
def positions_in_fp16(a: Args) -> None:
    a.run(positions=a.positions.clamp_max(65_000).half().long().clamp_max(len(a.cos_sin) - 1))


@fault(Kind.values, _OP, hint="norm=both wide_norm")
def fp32_weights_read_as_16_bits(a: Args) -> None:
    a.run(q_norm=None if a.q_norm is None else a.q_norm.clone().view(a.q.dtype)[: len(a.q_norm)])


@fault(Kind.values, _OP, hint="norm=both values=wide dtype=fp16")
def squares_in_16_bits(a: Args) -> None:
    if a.q_norm is not None:
        a.q.mul_(a.q.square().isfinite().all(2, keepdim=True))
    a.run()


def _in_the_rows_dtype(a: Args) -> None:
    queries, keys = (_turned(a, name, a.q.dtype) for name in ("q", "key"))
    a.q[: len(a.slots)] = queries
    _cache(a, keys)


@fault(Kind.values, _OP, hint="interleaved")
def neighbours_rotate_in_16_bits(a: Args) -> None:
    _in_the_rows_dtype(a) if a.interleaved else a.run()


@fault(Kind.quant, _OP, hint="quant=int8_token")
def scale_of_the_key_before_its_rotation(a: Args) -> None:
    keys = a.key.clone()
    a.run()
    if a.quant == "int8_token":
        _cache(Args(_OP, a.arguments | {"k_cache": a.k_cache.clone()}), keys)


@fault(Kind.quant, _OP, hint="quant=int8")
def k_codes_truncate(a: Args) -> None:
    a.run()
    if a.quant == "int8":
        _cache(a, (_turned(a, "key") / a.k_scale[:, None]).trunc() * a.k_scale[:, None])


@fault(Kind.padding, _OP, hint="padding=tail")
def padding_goes_to_slot_0(a: Args) -> None:
    a.run(slots=a.slots.clamp_min(0))


@fault(Kind.padding, _OP, hint="spare_rows")
def clears_the_rows_after_the_last_slot(a: Args) -> None:
    a.run()
    a.q[len(a.slots) :] = 0


@fault(Kind.overflow, _OP, hint="far=rows")
def q_offsets_wrap(a: Args) -> None:
    run_with_wrapped_offsets(a, "q")


@fault(Kind.launch, _OP, hint="tokens=65537")
def grid_of_16_bits(a: Args) -> None:
    a.run(slots=a.slots[:65535], positions=a.positions[:65535])


@right(_OP)
def rounds_the_norm_and_not_the_rotation(a: Args) -> None:
    """It also leaves the rotated key in `key`."""
    queries, keys = _turned(a, "q"), _turned(a, "key")
    a.q[: len(a.slots)], a.key[: len(a.slots)] = queries, keys
    _cache(a, keys.to(a.key.dtype) if a.quant == "none" else keys)


add(Mutant("declared_16_bit_rotation", _OP, departs("input_dtype_arithmetic")(as_impl(_OP, _in_the_rows_dtype))))


@narrow(_OP, dtype=["fp16"], head_dim=[96], quant=["none"], k_only=[False])
def _one_head_size(a: Args) -> None:
    if a.q.dtype != torch.float16 or a.quant != "none" or a.k_only:
        raise Unsupported("plain fp16 only")
    if a.q.shape[2] != 96:
        raise Unsupported("wrong head size")
