"""Draft trees, as bits: for `tree_mask` and for attention."""

import torch
from torch import Tensor

from kvbench.core.random import Random


def packed(bits: Tensor) -> Tensor:
    """Bool [..., 32n] as int32 [..., n], lowest bit first."""
    weights = torch.arange(8, device=bits.device).byte()
    octets = (bits.unflatten(-1, (bits.shape[-1] // 8, 8)).view(torch.uint8) << weights).sum(-1, dtype=torch.uint8)
    return octets.flatten().clone().view(torch.int32).reshape(*bits.shape[:-1], bits.shape[-1] // 32)


def unpacked(words: Tensor) -> Tensor:
    return (words[..., None] >> torch.arange(32, dtype=torch.int32, device=words.device) & 1).bool().flatten(-2)


def draw_trees(shape: str, requests: int, nodes: int, random: Random, device: torch.device) -> Tensor:
    """Whether node i sees node j, as bool [requests, nodes, nodes]. Any leading square of a tree is a tree too."""
    if shape == "random":
        return random.bytes(requests * nodes * nodes, device).reshape(requests, nodes, nodes) > 127
    sees = torch.eye(nodes, dtype=torch.bool, device=device).repeat(requests, 1, 1)
    node, request = torch.arange(nodes, device=device), torch.arange(requests, device=device)
    # Parents are mostly recent nodes, which makes trees deep as well as wide.
    steps_back = {"chain": node * 0, "star": node}.get(shape, random.integers(6, (requests, nodes), device))
    parents = (node - 1 - steps_back).clamp_min(0).expand(requests, nodes)
    for child in range(1, nodes):
        sees[:, child] |= sees[request, parents[:, child]]
    return sees


def write_trees(target: Tensor, trees: Tensor, q_lens: Tensor) -> None:
    """Outside each request's own square, `target` keeps what it holds."""
    nodes = trees.shape[1]
    words = target[:, :nodes]
    own = torch.arange(32 * words.shape[2], device=words.device) < q_lens[:, None]
    square = packed(own)[:, None] * own[:, :nodes, None]
    bits = packed(torch.nn.functional.pad(trees, (0, own.shape[1] - nodes)))
    words.copy_(bits & square | words & ~square)
