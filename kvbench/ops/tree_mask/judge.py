"""The reference builds each request's matrix of who sees whom, then cuts it into tiles."""

from collections.abc import Iterator

import torch
from torch import Tensor

from kvbench.core.call import Call
from kvbench.core.faults import Fault, FaultKind
from kvbench.core.lengths import running_totals
from kvbench.core.strays import first_true
from kvbench.ops._trees import packed, unpacked
from kvbench.ops.tree_mask import GEOMETRY
from kvbench.ops.tree_mask.geometry import Geometry, Lengths

_BITS_AT_A_TIME = 1 << 27


class _Masks:
    def __init__(self, call: Call) -> None:
        self.call, self.geometry = call, Geometry(*(call.before[name] for name in GEOMETRY))
        self.lengths = Lengths(*(call.before[name].long() for name in ("q_lens", "kv_lens", "first_sparse")))
        self.offsets = running_totals(self.geometry.words(self.lengths))

    def _sees(self, members: Tensor, q_spans: int, kv_spans: int) -> Tensor:
        """[members, rows, keys from the aligned start], for requests whose masks have one size."""
        span_q, span_kv, device = self.geometry.span_q, self.geometry.span_kv, members.device
        q, keys, first = (column[members][:, None, None] for column in self.lengths)
        nodes = int(q.max())
        trees = unpacked(self.call.before["tree"][members, :nodes, : -(-nodes // 32)])
        key = first // span_kv * span_kv + torch.arange(kv_spans * span_kv, device=device)
        node = (key - first).clamp(0, nodes - 1).expand(-1, nodes, -1)
        in_tree = trees.gather(2, node) & (key < torch.minimum(keys, first + q))
        by_token = ((key < first) | in_tree) & (torch.arange(nodes, device=device)[:, None] < q)
        rows = by_token.repeat_interleave(self.geometry.heads_per_kv, 1)[:, : q_spans * span_q]
        return torch.nn.functional.pad(rows, (0, 0, 0, q_spans * span_q - rows.shape[1]))

    def _alike(self) -> Iterator[tuple[Tensor, int, int]]:
        sizes = torch.stack(self.geometry.spans(self.lengths), 1)
        for size in sizes[sizes.prod(1) > 0].unique(dim=0):
            q_spans, kv_spans = size.tolist()
            step = max(_BITS_AT_A_TIME // (q_spans * self.geometry.span_q * kv_spans * self.geometry.span_kv), 1)
            for members in (sizes == size).all(1).nonzero()[:, 0].split(step):
                yield members, q_spans, kv_spans

    def _first_wrong_bit(self, request: int, words: Tensor) -> dict[str, object]:
        """A fault's fields, in the terms of attention."""
        spans = (int(count[request]) for count in self.geometry.spans(self.lengths))
        wanted = self._sees(self.offsets.new_tensor([request]), *spans)
        cell = self.geometry.tiled(torch.arange(wanted.numel(), device=words.device).view_as(wanted))[0]
        got = torch.empty_like(wanted).flatten().scatter_(0, cell, unpacked(words)).view_as(wanted)
        _, row, column = at = first_true(got != wanted)
        q, keys, first = (int(lengths[request]) for lengths in self.lengths)
        token, head = divmod(row, self.geometry.heads_per_kv)
        key = first - first % self.geometry.span_kv + column
        if token >= q or key >= min(keys, first + q):
            part = "padding"
        else:
            part = "the prefix" if key < first else f"tree node {key - first}"
        position = {"request": request, "query token": token, "head": head, "key": key}
        return {"position": position, "got": int(got[at]), "wanted": int(wanted[at]), "about": f"for {part}"}

    def judge(self, total: int) -> Iterator[Fault]:
        got = self.call.take("mask", slice(total))
        wanted = torch.empty_like(got)
        for members, q_spans, kv_spans in self._alike():
            words = packed(self.geometry.tiled(self._sees(members, q_spans, kv_spans)))
            wanted[self.offsets[members, None] + torch.arange(words.shape[1], device=got.device)] = words
        if (wrong := got != wanted).any():
            request = int(torch.searchsorted(self.offsets, first_true(wrong)[0], right=True)) - 1
            bit = self._first_wrong_bit(request, got[self.offsets[request] : self.offsets[request + 1]])
            written = self.call.kind_of("mask", wrong, slice(total)) != FaultKind.never_written
            if written and (got == wanted | self.call.before["mask"][:total]).all():
                bit["notes"] = ["sets bits but never clears them"]
            yield self.call.fault("mask", wrong, index=slice(total), unit="words", **bit)


def judge_masks(call: Call) -> Iterator[Fault]:
    masks = _Masks(call)
    offsets, first = masks.offsets, masks.lengths.first
    if len(call.before["mask"]) < offsets[-1]:
        call.take("mask")  # the caller learns from the total that none of it can be used
    else:
        yield from masks.judge(int(offsets[-1]))
    yield from call.compare("offsets", offsets[:-1])
    yield from call.compare("aligned_first", first - first % masks.geometry.span_kv)
    if "total_words" in call.outputs:
        yield from call.compare("total_words", offsets[-1:])
