"""Finds the one key whose loss, or addition, would explain a wrong output."""

import torch
from torch import Tensor

from kvbench.core.call import Call
from kvbench.ops.paged_attention.keys import read_keys, requests_of, sight_of
from kvbench.ops.paged_attention.reference import Rounding, expected, scores_of

# Keys on either side of those that the request sees, which a kernel may have let in.
_MARGIN = 16


def _keys_nearby(call: Call, request: int) -> Tensor:
    given, requests = call.before, requests_of(call.before)
    (blocks, page), table = given["k_cache"].shape[:2], given["block_table"][request]
    first, end = int(requests.first_seen[request]) - _MARGIN, int(requests.keys[request]) + _MARGIN
    key = torch.arange(max(first, 0), min(end, len(table) * page), device=table.device)
    return key[(table[key // page] >= 0) & (table[key // page] < blocks)]


def key_to_blame(call: Call, request: int, query: int, head: int, got: Tensor) -> str:
    """Words for it, if exactly one key accounts for all of that head's output, `got`."""
    given, answer, requests = call.before, call.once(expected), requests_of(call.before)
    row, key = int(requests.first_row[request]) + query, _keys_nearby(call, request)
    member, (kv_head, in_group) = (
        key.new_tensor([request]),
        divmod(head, given["q"].shape[1] // given["k_cache"].shape[2]),
    )
    k, v = read_keys(call, member, key[None])
    sight = sight_of(given, member, int(requests.queries[request]), key.new_tensor([query]), key[None])
    rounding = call.once(Rounding)
    scores, _ = scores_of(call, given["q"][None, row : row + 1].double(), k, sight, rounding)
    weight = (scores[0, kv_head, 0, in_group] - answer.lse[row, head]).exp()[:, None]
    visible, values = sight.visible[0, 0], v.values[0, kv_head]

    def explains(change: Tensor) -> Tensor:
        altered = (answer.out[row, head] + change * values) / (1 + change)
        slack = (answer.out_bound[row, head] + rounding.output * (change * values).abs()) / (1 + change)
        return ((got.double() - altered).abs() <= slack).all(1)

    lost, added = explains(-weight) & visible, explains(weight)
    if int(lost.sum() + added.sum()) != 1:
        return ""
    found = int((lost | added).nonzero())
    deed = "were left out" if lost[found] else "were counted twice" if visible[found] else "were visible"
    return f"as if key {int(key[found])} of {int(requests.keys[request])} {deed}"
