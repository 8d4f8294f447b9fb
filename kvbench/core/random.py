"""Random data that is the same on every machine, device and release.

torch's generators promise none of that, so this is SplitMix64 on a counter, in exact integer arithmetic.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

CPU = torch.device("cpu")
# A value takes 16 bytes while it is drawn, so a large tensor is drawn in pieces.
_VALUES_A_PIECE = 1 << 26


def _signed(word: int) -> int:
    return word - (1 << 64) if word >> 63 else word


def _fold(words: Tensor, shift: int) -> Tensor:
    return words.bitwise_xor_((words >> shift).bitwise_and_((1 << (64 - shift)) - 1))


@dataclass(frozen=True)
class Random:
    """A named stream. It has no state: `random / "key"` is another stream, and each is drawn from once."""

    name: str

    def __truediv__(self, part: object) -> "Random":
        return Random(f"{self.name}/{part}")

    def _words(self, first: int, count: int, device: torch.device) -> Tensor:
        start = _signed(int.from_bytes(hashlib.sha256(self.name.encode()).digest()[:8], "little"))
        words = torch.arange(first, first + count, device=device).mul_(_signed(0x9E3779B97F4A7C15)).add_(start)
        _fold(words, 30).mul_(_signed(0xBF58476D1CE4E5B9))
        _fold(words, 27).mul_(_signed(0x94D049BB133111EB))
        return _fold(words, 31)

    def words(self, count: int, device: torch.device = CPU) -> Tensor:
        return self._words(0, count, device)

    def bytes(self, count: int, device: torch.device = CPU) -> Tensor:
        return self.words(count // 8 + 1, device).view(torch.uint8)[:count]

    def integers(self, bound: int, shape: Sequence[int], device: torch.device = CPU) -> Tensor:
        return (self.words(math.prod(shape), device) % bound).reshape(tuple(shape))

    def permutation(self, count: int) -> Tensor:
        return self.words(count).argsort(stable=True)

    def uniform(self, shape: Sequence[int], device: torch.device = CPU) -> Tensor:
        """fp32 in [0, 1)."""
        return self.integers(1 << 24, shape, device).float() * 2.0**-24

    def extremes(self, shape: Sequence[int], dtype: torch.dtype, device: torch.device = CPU) -> Tensor:
        """Of either sign: the largest finite number, half that, one, the least normal and subnormal ones, and zero."""
        info = torch.finfo(dtype)
        sizes = torch.tensor([info.max, info.max / 2, 1, info.tiny, info.tiny * info.eps, 0], dtype=torch.float64)
        values = torch.cat([sizes, -sizes]).to(dtype).to(device)
        return values[self.integers(len(values), shape, device)]

    def normal(self, shape: Sequence[int], device: torch.device = CPU) -> Tensor:
        """Bell-shaped fp32 with deviation 1, within ±3.5: the sum of four uniforms, which needs no libm."""
        values = torch.empty(math.prod(shape), dtype=torch.float32, device=device)
        for first in range(0, len(values), _VALUES_A_PIECE):
            piece = values[first : first + _VALUES_A_PIECE]
            parts = self._words(first, len(piece), device).view(torch.int16).view(-1, 4)
            piece.copy_(parts.sum(1, dtype=torch.int32) + 2)
        return values.mul_(3**0.5 / 65536).view(tuple(shape))
