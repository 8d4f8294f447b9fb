"""Fills one round of a case's tensors."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from kvbench.core.formats import SCHEMES
from kvbench.core.lengths import running_totals
from kvbench.core.memory import bits_of
from kvbench.core.op import Round
from kvbench.core.quant import Quantizer
from kvbench.core.random import Random
from kvbench.ops._kv.side import chunks
from kvbench.ops._kv.storage import Storage, draw_given, given_scaling
from kvbench.ops._trees import draw_trees, write_trees
from kvbench.ops.paged_attention.batch import Batch
from kvbench.ops.paged_attention.pages import Pages
from kvbench.ops.paged_attention.patterns import draw_values


def _fill_cache(side: str, rows: Tensor, pages: Pages, tensors: Mapping[str, Tensor], round: Round) -> None:
    case, cache = pages.case, tensors[f"{side}_cache"]
    slot = torch.arange(len(rows)) if case.dead == "stale" else pages.between(pages.first, pages.end).nonzero()[:, 0]
    block, row = (index.to(cache.device) for index in (pages.blocks[slot // pages.page], slot % pages.page))
    rows = rows[slot].to(tensors["q"].dtype)
    if case.quant == "none":
        bits_of(cache)[block, row] = bits_of(rows)
        return
    draw_given(tensors, case, side, round.number)
    if case.values == "positions" and case.quant == "uint8_affine":
        tensors[f"{side}_zero"].zero_()  # zeros must be exact, or thousands of them would drown one key
    scheme = SCHEMES[case.quant]
    quantizer = Quantizer(scheme, rows.dtype, case.rounding, cache.device)
    for kind in scheme.stored:
        tensors[f"{side}_{kind}"].fill_(torch.nan)
    for part in chunks(rows):
        reals = rows[part].double()
        given = given_scaling({**tensors, "quant": case.quant}, side, len(reals), case.heads, cache.device)
        scaling = quantizer.scaling_for(reals, given)
        storage = Storage(scheme, side, f"{side}_cache", (block[part], row[part]), round.departures)
        storage.write_rows(tensors, quantizer.store(reals, scaling), scaling)


def _slopes(heads: int, longest: int, random: Random) -> Tensor:
    """From steep to so gentle that the farthest key still counts. They are no model's series, and in no order."""
    halvings = random.integers(max(longest, 2).bit_length(), (heads,))
    return (0.5 + (random / "within").uniform((heads,)) / 2) / (1 << halvings)


def fill(batch: Batch, tensors: Mapping[str, Tensor], round: Round) -> None:
    case, pages, device = batch.case, Pages(batch, round), tensors["q"].device
    tensors["block_table"].copy_(pages.table())
    tensors["kv_lens"].copy_(pages.lengths.keys)
    if case.q_len:
        tensors["cu_q_lens"].copy_(running_totals(pages.lengths.queries))
    if case.tree != "none":
        trees = draw_trees(case.tree, case.seqs, case.most_queries, round.random / "trees", device)
        write_trees(tensors["tree"], trees, pages.lengths.queries.to(device))
    if case.alibi:
        tensors["alibi"].copy_(_slopes(case.q_heads, case.most_seen, round.random / "alibi"))
    if case.sinks:  # up to about the weight of all keys together
        size = math.ceil(math.log(case.most_seen + 1)) + 2
        tensors["sinks"].copy_((round.random / "sinks").integers(16 * size, (case.q_heads,)) / 16 - 1)

    q, k, v = draw_values(pages, round, device)
    tensors["q"].fill_(torch.nan)[: batch.rows] = q.clamp(-6e4, 6e4).to(device)
    sides = {"k": k} if case.k_only else {"k": k, "v": v}
    for side in sides:  # K and V may be one tensor, so all of it is dead before any of it is live
        if (cache := tensors[f"{side}_cache"]).dtype.is_floating_point:
            cache.fill_(torch.nan)
    for side, rows in sides.items():
        _fill_cache(side, rows, pages, tensors, round)
