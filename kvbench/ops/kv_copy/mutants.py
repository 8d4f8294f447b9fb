"""Faults in copying blocks and tokens."""

from collections.abc import Callable

import torch
from torch import Tensor

from kvbench.core.declare import Unsupported
from kvbench.core.memory import bits_of
from kvbench.core.misaddressing import aligned_down, as_if_dense, restrided, run_with_wrapped_offsets
from kvbench.core.mutants import HOSTS, Args, Host, Kind, fault, graph_bakes_in, narrow, remembers, right
from kvbench.ops.kv_copy.baseline import kv_copy
from kvbench.ops.kv_copy.judge import live_pairs

_OP = "kv_copy"
HOSTS[_OP] = Host(kv_copy)
remembers(_OP, "pairs")
remembers(_OP, "count", hint="counted=some")
graph_bakes_in(_OP, "pairs")


def _run_on(a: Args, change: Callable[[Tensor], Tensor], ends: tuple[str, ...] = ("src", "dst")) -> None:
    names = [f"{end}_{side}" for end in ends for side in ("k" if a.k_only else "kv")]
    a.run(**{name: change(a.arguments[name]) for name in names})


def _run_pairs(a: Args, pairs: Tensor, **changes: object) -> None:
    a.run(pairs=pairs, count=None, **changes)


@fault(Kind.sizes, _OP, hint="dst_block_size")
def one_block_size_for_both_ends(a: Args) -> None:
    (sources, slots), page, own = live_pairs(a.arguments).unbind(1), a.src_k.shape[2], a.dst_k.shape[2]
    wrong = (slots // page * own + slots % page) % (a.dst_k.shape[1] * own)
    _run_pairs(a, torch.stack([sources, wrong if a.by_slot else slots], 1))


@fault(Kind.sizes, _OP, hint="by_slot order=run")
def a_run_of_tokens_starts_at_its_blocks_start(a: Args) -> None:
    pairs = live_pairs(a.arguments).clone()
    if a.by_slot and len(pairs) > 1 and (pairs.diff(dim=0) == 1).all():
        pairs[:, 0] -= pairs[0, 0] % a.src_k.shape[2]
    _run_pairs(a, pairs)


@fault(Kind.strides, _OP, hint="by_slot layout=hnd")
def a_token_is_one_piece_of_its_page(a: Args) -> None:
    def by_token(pool: Tensor) -> Tensor:
        heads, dim = pool.shape[3:]
        return restrided(pool, (*pool.stride()[:2], heads * dim, dim, 1)) if a.by_slot else pool

    _run_on(a, by_token)


@fault(Kind.strides, _OP, hint="dst_layout=hnd")
def copies_a_page_as_it_lies(a: Args) -> None:
    _run_on(a, lambda pool: restrided(pool, (*pool.stride()[:2], *as_if_dense(pool).stride()[2:])))


@fault(Kind.strides, _OP, hint="layout=padded")
def a_blocks_stride_is_its_size(a: Args) -> None:
    _run_on(a, lambda pool: restrided(pool, (pool.stride(0), pool[0, 0].numel(), *pool.stride()[2:])))


@fault(Kind.strides, _OP, hint="layout=odd_pitch")
def copies_the_gaps_too(a: Args) -> None:
    def with_gaps(pool: Tensor) -> Tensor:
        return pool.as_strided((*pool.shape[:4], pool.shape[4] + 1), pool.stride(), pool.storage_offset())

    gap = a.src_k.stride(3) - a.src_k.shape[4]
    _run_on(a, with_gaps if 0 < gap <= 4 else lambda pool: pool)


@fault(Kind.strides, _OP, hint="layout=cross_layer")
def layers_lie_one_after_another(a: Args) -> None:
    _run_on(a, lambda pool: as_if_dense(pool) if pool.stride(0) < pool.stride(1) < 2**24 else pool, ("src",))


@fault(Kind.strides, _OP, hint="misalign")
def aligns_its_loads(a: Args) -> None:
    _run_on(a, aligned_down, ("src",))


@fault(Kind.sizes, _OP, hint="head_dim=584")
def whole_vectors_of_16_bytes(a: Args) -> None:
    _run_on(a, lambda pool: pool[..., : pool.shape[4] * pool.itemsize // 16 * 16 // pool.itemsize])


@fault(Kind.sizes, _OP, hint="v_head_dim=257")
def v_is_as_wide_as_k(a: Args) -> None:
    _run_on(a, lambda pool: pool[..., : a.src_k.shape[4]])


@fault(Kind.values, _OP, hint="dtype=fp32")
def nans_lose_their_payload(a: Args) -> None:
    if a.src_k.dtype == torch.float32:
        return _run_on(a, lambda pool: pool.where(~pool.isnan(), torch.nan), ("src",))
    a.run()


@fault(Kind.padding, _OP, hint="counted=some")
def ignores_the_count(a: Args) -> None:
    a.run(count=a.count if (a.pairs < 0).any() else None)


@fault(Kind.empty, _OP, hint="counted=zero")
def makes_at_least_one_move(a: Args) -> None:
    a.run(count=None if a.count is None else a.count.clamp_min(1))


@fault(Kind.options, _OP, hint="order=fan_out")
def one_target_for_each_source(a: Args) -> None:
    moves = dict(live_pairs(a.arguments).tolist())
    _run_pairs(a, a.pairs.new_tensor(list(moves.items())).view(-1, 2))


@fault(Kind.options, _OP, hint="ends=one_pool")
def takes_one_pool_to_need_no_copy(a: Args) -> None:
    if a.src_k.data_ptr() != a.dst_k.data_ptr():
        a.run()


@fault(Kind.overflow, _OP, hint="first_block=65535")
def block_numbers_in_16_bits(a: Args) -> None:
    _run_pairs(a, live_pairs(a.arguments) if a.by_slot else live_pairs(a.arguments) & 0xFFFF)


@fault(Kind.overflow, _OP, hint="far=src")
def block_offsets_wrap(a: Args) -> None:
    _run_on(a, lambda pool: torch.stack(_wrapped_blocks(pool), 1), ("src",))


def _wrapped_blocks(pool: Tensor) -> list[Tensor]:
    first = pool[:, 0]
    if (pool.shape[1] - 1) * pool.stride(1) < 2**32:
        return list(pool.unbind(1))
    return [restrided(first, first.stride(), block * pool.stride(1) % 2**32) for block in range(pool.shape[1])]


@fault(Kind.overflow, _OP, hint="far_tensor=dst_k")
def layer_offsets_wrap(a: Args) -> None:
    run_with_wrapped_offsets(a, "dst_k")


@fault(Kind.launch, _OP, hint="moves=65537")
def grid_of_16_bits(a: Args) -> None:
    _run_pairs(a, live_pairs(a.arguments)[:65535])


@fault(Kind.launch, _OP, hint="moves=1025")
def one_program_of_1024_moves(a: Args) -> None:
    _run_pairs(a, live_pairs(a.arguments)[:1024])


@right(_OP)
def layer_by_layer_from_the_last_pair(a: Args) -> None:
    for layer in range(len(a.src_k)):
        pools = {name: bits_of(pool[layer : layer + 1]) for name, pool in a.arguments.items() if _is_pool(pool)}
        _run_pairs(a, live_pairs(a.arguments).flip(0), **pools)


def _is_pool(value: object) -> bool:
    return isinstance(value, Tensor) and value.ndim == 5


@narrow(_OP, dtype=["fp16"], block_size=[32], by_slot=[False])
def _one_page_size(a: Args) -> None:
    if a.src_k.dtype != torch.float16 or a.by_slot or a.src_k.shape[2] != 32:
        raise Unsupported("fp16 blocks of 32 tokens only")
