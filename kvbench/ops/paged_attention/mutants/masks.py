"""Faults in which keys a query sees."""

import math

import torch
from torch import Tensor

from kvbench.core.mutants import Args, Kind, fault
from kvbench.ops.paged_attention import baseline
from kvbench.ops.paged_attention.baseline import Problem
from kvbench.ops.paged_attention.mutants._host import OP, attend, changed, run_seeing, run_with


def _lengths(a: Args) -> Tensor:
    return a.kv_lens.view(-1, 1, 1, 1, 1)


@fault(Kind.mask, OP, hint="values=positions seq_len=100003")
def loses_key_77777(a: Args) -> None:
    run_seeing(a, lambda problem: problem.visible & (problem.key != 77_777))


@fault(Kind.mask, OP, hint="values=positions seq_len=100003")
def splits_share_key_65536(a: Args) -> None:
    def attending(problem: Problem) -> tuple[Tensor, Tensor]:
        return attend(a, problem, baseline.scores_of(a, problem) + (problem.key == 65_536) * math.log(2))

    run_with(a, attending)


@fault(Kind.mask, OP, hint="values=positions seq_len=100003")
def long_requests_have_a_key_too_many(a: Args) -> None:
    a.run(kv_lens=a.kv_lens + (a.kv_lens > 90_000), max_kv_len=a.max_kv_len + 1)


@fault(Kind.mask, OP, hint="values=positions seq_len=1025")
def equal_splits_drop_the_remainder(a: Args) -> None:
    whole = _lengths(a).where(_lengths(a) <= 1024, _lengths(a) // 8 * 8)
    run_seeing(a, lambda problem: problem.visible & (problem.key < whole))


@fault(Kind.mask, OP, hint="values=positions window=1000")
def wide_window_has_a_key_too_many(a: Args) -> None:
    if not a.window or a.window < 500:
        return a.run()
    a.run(window=a.window + 1, block_table=a.block_table % len(a.k_cache))


@fault(Kind.mask, OP, hint="values=positions window q_len")
def prompt_window_has_a_key_too_few(a: Args) -> None:
    a.run(window=max(a.window - 1, 1) if a.window and a.max_q_len > 1 else a.window)


@fault(Kind.mask, OP, hint="window=1")
def window_of_1_is_off(a: Args) -> None:
    a.run(window=None if a.window == 1 else a.window, block_table=a.block_table % len(a.k_cache))


@fault(Kind.mask, OP, hint="window q_len")
def window_of_the_first_query_for_all(a: Args) -> None:
    def visible(problem: Problem) -> Tensor:
        behind = (problem.distance <= -(a.window or 2**31)) & (problem.key < _lengths(a))
        return problem.visible | behind

    run_seeing(a, visible)


@fault(Kind.mask, OP, hint="q_len")
def causal_from_the_top(a: Args) -> None:
    query = torch.arange(a.max_q_len, device=a.q.device)[:, None]
    run_seeing(a, lambda problem: problem.visible & ((problem.key <= query) | (a.max_q_len == 1)))


@fault(Kind.mask, OP, hint="q_len k_only")
def latent_queries_see_each_other(a: Args) -> None:
    run_seeing(a, lambda problem: problem.visible | ((problem.distance > 0) & (problem.key < _lengths(a)) & a.k_only))


@fault(Kind.mask, OP, hint="q_len mixed")
def every_request_has_the_most_queries(a: Args) -> None:
    if a.cu_q_lens is None or not len(a.kv_lens):
        return a.run()
    missing = (a.cu_q_lens.diff().max() - a.cu_q_lens.diff()).view(-1, 1, 1, 1, 1)
    run_seeing(a, lambda problem: problem.visible & (problem.distance <= -missing))


@fault(Kind.mask, OP, hint="tree")
def tree_as_causal(a: Args) -> None:
    a.run(tree=None)


@fault(Kind.mask, OP, hint="tree q_len=33")
def trees_of_one_word(a: Args) -> None:
    a.run(tree=None if a.tree is None else a.tree[..., :1])


def _by_index(a: Args, problem: Problem) -> Tensor:
    return baseline.lay_out(changed(a, tree=None)).distance


@fault(Kind.mask, OP, hint="tree window")
def tree_window_by_index(a: Args) -> None:
    run_seeing(a, lambda problem: problem.visible & (_by_index(a, problem) > -(a.window or 2**31)))


@fault(Kind.mask, OP, hint="tree alibi")
def tree_alibi_by_index(a: Args) -> None:
    run_with(a, lambda problem: attend(a, problem._replace(distance=_by_index(a, problem))))


def _weigh_by_zero(a: Args, key: Tensor) -> None:
    """As if that key of each request had been loaded, where it lies in a block of the request's."""
    a.run()
    if a.cu_q_lens is None and a.quant == "none" and not a.k_only:
        page, requests = a.k_cache.shape[1], len(a.kv_lens)
        block = a.block_table.gather(1, (key[:, None] // page).clamp(0, a.block_table.shape[1] - 1).long())[:, 0]
        a.out[:requests] += 0 * a.v_cache[block % len(a.v_cache), key % page, :1]


@fault(Kind.padding, OP, hint="dead=nan")
def weighs_the_pages_tail_by_zero(a: Args) -> None:
    _weigh_by_zero(a, a.kv_lens - (a.kv_lens % a.k_cache.shape[1] == 0).int())


@fault(Kind.padding, OP, hint="dead=nan window")
def weighs_keys_behind_the_window_by_zero(a: Args) -> None:
    first = (a.kv_lens - (a.window or a.max_kv_len)).clamp_min(0)
    _weigh_by_zero(a, first // a.k_cache.shape[1] * a.k_cache.shape[1])


@fault(Kind.padding, OP, hint="dead=wild", dies_with="IndexError")
def follows_unused_entries(a: Args) -> None:
    a.k_cache.new_empty(len(a.k_cache), device="cpu")[a.block_table.cpu().long()]
    a.run()


@fault(Kind.empty, OP, hint="lengths=holes lse")
def no_key_gives_an_lse_of_plus_infinity(a: Args) -> None:
    def attending(problem: Problem) -> tuple[Tensor, Tensor]:
        out, lse = attend(a, problem)
        return out, lse.nan_to_num(math.nan, math.inf, math.inf)

    run_with(a, attending)


@fault(Kind.empty, OP, hint="lengths=holes lse")
def no_key_gives_nan(a: Args) -> None:
    def attending(problem: Problem) -> tuple[Tensor, Tensor]:
        out, lse = attend(a, problem)
        return out / (_lengths(a) > 0), lse

    run_with(a, attending)


@fault(Kind.empty, OP, hint="lengths=skewed")
def an_empty_split_gives_nan(a: Args) -> None:
    def attending(problem: Problem) -> tuple[Tensor, Tensor]:
        out, lse = attend(a, problem)
        return out.masked_fill((_lengths(a) < 16) & (a.max_kv_len > 1024), math.nan), lse

    run_with(a, attending)
