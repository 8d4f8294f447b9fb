"""What the nodes of a request's draft tree see. A tree is a pointer, its words a node, and its nodes in use."""

import triton
import triton.language as tl


@triton.jit
def _bits_set(word: tl.tensor) -> tl.tensor:
    word -= (word >> 1) & 0x55555555
    word = (word & 0x33333333) + ((word >> 2) & 0x33333333)
    return (((word + (word >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24


@triton.jit
def depth_of(tree: tl.tuple, node: tl.tensor) -> tl.tensor:
    """How many other nodes each sees. It is 0 for a number that is no node's."""
    bits, words, nodes = tree
    depth, real = tl.zeros_like(node), (node >= 0) & (node < nodes)
    for word in range((nodes + 31) // 32):
        in_use = (tl.full((), 1, tl.int64) << tl.minimum(nodes - 32 * word, 32)) - 1
        own = tl.where(node >> 5 == word, 1 << (node & 31), 0)
        depth += _bits_set(tl.load(bits + node.to(tl.int64) * words + word, real, 0) & in_use.to(tl.int32) & ~own)
    return depth


@triton.jit
def sees(tree: tl.tuple, query: tl.tensor, node: tl.tensor) -> tl.tensor:
    """[queries, keys]. A key that was cached before the tree has a negative number."""
    bits, words, nodes = tree
    query, node = query[:, None], node[None, :]
    real = (node >= 0) & (node < nodes) & (query < nodes)
    word = tl.load(bits + query.to(tl.int64) * words + (node >> 5), real, 0)
    return (node < 0) | (node == query) | ((word >> (node & 31)) & 1 != 0)
