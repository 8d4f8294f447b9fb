"""Faults in finding a head, a page or a row."""

import torch

from kvbench.core.misaddressing import aligned_down, as_if_dense, restrided, run_with_wrapped_offsets
from kvbench.core.mutants import Args, Kind, fault, graph_bakes_in, remembers
from kvbench.ops.paged_attention.mutants._host import OP

remembers(OP, "block_table")
graph_bakes_in(OP, "q")


def _run_on_heads(a: Args, order: torch.Tensor) -> None:
    """Each place of `order` has the query head that is taken to be there."""
    by_head = {name: getattr(a, name)[order] for name in ("alibi", "sinks") if getattr(a, name) is not None}
    outputs = {name: getattr(a, name)[:, order] for name in ("out", "lse") if getattr(a, name) is not None}
    a.run(q=a.q[:, order], **by_head, **outputs)
    for name, written in outputs.items():
        getattr(a, name)[:, order] = written


@fault(Kind.sizes, OP, hint="group=6")
def kv_head_by_a_shift(a: Args) -> None:
    heads, kv_heads = a.q.shape[1], a.k_cache.shape[2]
    head = torch.arange(heads, device=a.q.device)
    _run_on_heads(a, head.roll(1) if (heads // kv_heads).bit_count() > 1 else head)


@fault(Kind.sizes, OP, hint="group=24")
def groups_of_16_at_most(a: Args) -> None:
    head = torch.arange(a.q.shape[1], device=a.q.device)
    _run_on_heads(a, head[head % (len(head) // a.k_cache.shape[2]) < 16])


@fault(Kind.sizes, OP, hint="block_size=96")
def a_tile_of_64_stays_in_its_page(a: Args) -> None:
    """So the start of each odd page is read from the page before."""
    table = a.block_table.clone()
    if (page := a.k_cache.shape[1]) > 64 and page % 64 and table.shape[1] > 1:
        table[:, 1] = table[:, 0].where(table[:, 0] >= 0, table[:, 1]) % len(a.k_cache)
    a.run(block_table=table)


@fault(Kind.sizes, OP, hint="v_head_dim=320")
def values_of_256_at_most(a: Args) -> None:
    rest = a.out[..., 256:].clone()
    a.run()
    a.out[..., 256:] = rest


@fault(Kind.sizes, OP, hint="k_only lse")
def lse_of_a_whole_tile_of_heads(a: Args) -> None:
    a.run()
    if a.k_only and a.lse is not None and len(a.lse):
        a.lse.as_strided((1,), (1,), a.lse[-1, -1].storage_offset() + 1).zero_()


@fault(Kind.options, OP, hint="k_only v_head_dim=512")
def latent_values_from_the_rows_end(a: Args) -> None:
    if not a.k_only or a.quant != "none":
        return a.run()
    a.run(v_cache=a.k_cache[..., -a.out.shape[2] :], k_only=False)


@fault(Kind.strides, OP, hint="layout=mixed")
def reads_v_with_k_strides(a: Args) -> None:
    alike = not a.k_only and a.v_cache.shape == a.k_cache.shape and a.v_cache.stride(0) >= a.k_cache.stride(0)
    a.run(v_cache=restrided(a.v_cache, a.k_cache.stride()) if alike else a.v_cache)


@fault(Kind.strides, OP, hint="layout=interleaved")
def blocks_lie_side_by_side(a: Args) -> None:
    a.run(k_cache=restrided(a.k_cache, (a.k_cache[0].numel(), *a.k_cache.stride()[1:])))


@fault(Kind.strides, OP, hint="strides=fused")
def dense_q(a: Args) -> None:
    a.run(q=as_if_dense(a.q))


@fault(Kind.strides, OP, hint="strides=padded lse")
def dense_lse(a: Args) -> None:
    a.run(lse=None if a.lse is None else as_if_dense(a.lse))


@fault(Kind.strides, OP, hint="misalign")
def aligns_its_loads(a: Args) -> None:
    a.run(k_cache=aligned_down(a.k_cache))


@fault(Kind.strides, OP, hint="spare_len")
def table_as_wide_as_the_longest_request(a: Args) -> None:
    width = max(-(-max(a.kv_lens.tolist(), default=0) // a.k_cache.shape[1]), 1)
    a.run(block_table=restrided(a.block_table[:, :width], (width, 1)) % len(a.k_cache))


@fault(Kind.overflow, OP, hint="first_block")
def block_numbers_in_16_bits(a: Args) -> None:
    a.run(block_table=a.block_table & 0xFFFF)


@fault(Kind.overflow, OP, hint="far=cache")
def cache_offsets_wrap(a: Args) -> None:
    run_with_wrapped_offsets(a, "k_cache")


@fault(Kind.overflow, OP, hint="far=rows")
def output_offsets_wrap(a: Args) -> None:
    run_with_wrapped_offsets(a, "out")


@fault(Kind.launch, OP, hint="seqs=65537")
def grid_of_16_bits(a: Args) -> None:
    cut = {"kv_lens": 65535, "block_table": 65535, "tree": 65535, "cu_q_lens": 65536}
    a.run(**{name: getattr(a, name)[:end] for name, end in cut.items() if getattr(a, name) is not None})


@fault(Kind.padding, OP, hint="spare_rows")
def clears_the_spare_rows(a: Args) -> None:
    a.out.zero_()
    a.run()


@fault(Kind.empty, OP, hint="mixed")
def a_request_with_no_query_takes_a_row(a: Args) -> None:
    if a.cu_q_lens is None:
        return a.run()
    idle = (a.cu_q_lens.diff() == 0).cumsum(0)
    a.run(cu_q_lens=torch.cat([a.cu_q_lens[:1], a.cu_q_lens[1:] + idle]).clamp_max(a.cu_q_lens[-1]))
