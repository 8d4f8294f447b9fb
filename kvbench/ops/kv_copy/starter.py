"""A kv_copy to start from."""

import torch
from torch import Tensor


def kv_copy(src_k: Tensor, src_v: Tensor, dst_k: Tensor, dst_v: Tensor, pairs: Tensor) -> None:
    """Copy block `pairs[i, 0]` of the sources to block `pairs[i, 1]` of the targets, in every layer, bit for bit.

    src_k, src_v  [layers, blocks, P, H, D], of any dtype; V may have its own D
    dst_k, dst_v  the same, with their own number of blocks; they may be the sources, or lie on the host
    pairs         [n, 2], int64 or int32, contiguous; targets are distinct, and within one pool none is a source

    Each pool has its own strides, and only the last axis is always dense.
    """
    for source, target in (src_k, dst_k), (src_v, dst_v):
        bits = {1: torch.uint8, 2: torch.int16, 4: torch.int32}[source.itemsize]
        blocks = source.view(bits)[:, pairs[:, 0].to(source.device)]
        target.view(bits)[:, pairs[:, 1].to(target.device)] = blocks.to(target.device)
