"""The check for a table of numbers that may lie in any order, such as an LSE for each token and head."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ._checks import checked
from ._specs import Pointer, Spec


def fp32_table(name: str, tensor: object, shape: Sequence[int], device: torch.device) -> tuple[Pointer, int, int]:
    """Its pointer and its two strides."""
    stand_in = replace(tensor, strides=(1,) * len(tensor.shape)) if isinstance(tensor, Spec) else tensor
    checked(name, stand_in, shape, (torch.float32,), device)
    assert isinstance(tensor, Spec)
    return tensor.pointer, tensor.strides[0], tensor.strides[1]
