"""rope_write in plain PyTorch."""

from typing import Any

import torch
from torch import Tensor

from kvbench.ops.kv_write.baseline import kv_write


def normed(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    x = x.float()
    return x if weight is None else x * (x.square().mean(2, keepdim=True) + eps).rsqrt() * weight


def rotate(x: Tensor, angles: Tensor, start: int, interleaved: bool) -> Tensor:
    """`angles` has each row's cosines, and then its sines."""
    (cos, sin), end = angles[:, None].to(x.dtype).chunk(2, 2), start + angles.shape[1]
    axis, shape = (3, (cos.shape[2], 2)) if interleaved else (2, (2, cos.shape[2]))
    first, second = x[..., start:end].unflatten(2, shape).unbind(axis)
    turned = torch.stack([first * cos - second * sin, second * cos + first * sin], axis).flatten(2)
    return torch.cat([x[..., :start], turned, x[..., end:]], 2)


def rope_write(
    q: Tensor,
    key: Tensor,
    value: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slots: Tensor,
    positions: Tensor,
    cos_sin: Tensor,
    *,
    interleaved: bool,
    rope_start: int,
    q_norm: Tensor | None,
    k_norm: Tensor | None,
    eps: float,
    **features: Any,
) -> None:
    tokens, angles = len(slots), cos_sin[positions]
    q[:tokens] = rotate(normed(q[:tokens], q_norm, eps), angles, rope_start, interleaved)
    keys = rotate(normed(key[:tokens], k_norm, eps), angles, rope_start, interleaved).to(key.dtype)
    kv_write(keys, value, k_cache, v_cache, slots, packed_keys=False, **features)
