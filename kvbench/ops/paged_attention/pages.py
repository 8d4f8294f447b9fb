"""One round's table, and what each slot of the blocks in use is to the requests."""

import torch
from torch import Tensor

from kvbench.core.lengths import tokens_of
from kvbench.core.op import Round
from kvbench.ops._kv import tables
from kvbench.ops.paged_attention.batch import Batch


class Pages:
    """Slots are numbered through the blocks that hold anything: those in use, and then one that no query sees.

    A slot's *owner* is its request, or 0 where all requests share their blocks.
    """

    def __init__(self, batch: Batch, round: Round) -> None:
        case, page = batch.case, batch.block_size
        self.case, self.page, self.lengths = case, page, batch.lengths.in_round(round.number)
        self.first, self.end = self.lengths.seen(case.window)
        self._used = batch.entries_used(self.lengths)
        owned = self._used.any(0, keepdim=True) if case.shared_prefix else self._used
        owner, entry = torch.cat([owned.nonzero(), torch.tensor([[len(owned), 0]])]).unbind(1)
        self.owner = owner.repeat_interleave(page)
        self.position = (entry[:, None] * page + torch.arange(page)).flatten()
        self._numbers = (owned.flatten().cumsum(0) - 1).view_as(owned).expand_as(self._used)
        shuffled = tables.shuffled_with_ends(batch.blocks - case.first_block, round.number, round.random / "blocks")
        self.blocks = shuffled[: len(owner)] + case.first_block
        self.request_of_row, _ = tokens_of(self.lengths.queries)
        self.owner_of_row = self.request_of_row * (not case.shared_prefix)

    def table(self) -> Tensor:
        named = self.blocks[self._numbers[self._used]]
        if self.case.dead == "wild":
            return tables.deal_blocks(self._used, named)
        return self.blocks[-1].repeat(self._used.shape).masked_scatter(self._used, named)

    def slots_of(self, request: Tensor, position: Tensor) -> Tensor:
        """Of keys in blocks that those requests use."""
        return self._numbers[request, position // self.page] * self.page + position % self.page

    def between(self, first: Tensor, end: Tensor) -> Tensor:
        """Which slots hold one of these keys of some request. Those outside its blocks are left out."""
        first = first.maximum(self.first // self.page * self.page)
        end = end.minimum(-(-self.end // self.page) * self.page)
        request, step = tokens_of((end - first).clamp_min(0))
        marked = torch.zeros(len(self.owner), dtype=torch.bool)
        return marked.index_fill_(0, self.slots_of(request, first[request] + step), True)
