"""How a mask is cut into tiles, and its bits into words."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


class Lengths(NamedTuple):
    """Of each request."""

    q: Tensor
    keys: Tensor
    first: Tensor


@dataclass(frozen=True)
class Geometry:
    heads_per_kv: int
    tile_q: int
    tile_kv: int
    insts_q: int
    insts_kv: int

    @property
    def tile_keys(self) -> int:
        return (self.tile_kv + 31) // 32 * 32

    @property
    def span_q(self) -> int:
        return self.tile_q * self.insts_q

    @property
    def span_kv(self) -> int:
        return self.tile_keys * self.insts_kv

    def spans(self, lengths: Lengths) -> tuple[Tensor, Tensor]:
        """How many spans of rows, and of keys, each request's mask covers."""
        q_spans = -(-lengths.q * self.heads_per_kv // self.span_q)
        return q_spans, -(-lengths.keys // self.span_kv) - lengths.first // self.span_kv

    def words(self, lengths: Lengths) -> Tensor:
        q_spans, kv_spans = self.spans(lengths)
        return q_spans * kv_spans * (self.span_q * self.span_kv // 32)

    def tiled(self, matrices: Tensor) -> Tensor:
        """[requests, rows, keys] in the mask's order."""
        pieces = matrices.unflatten(2, (-1, self.insts_kv, self.tile_keys)).unflatten(
            1, (-1, self.insts_q, self.tile_q)
        )
        return pieces.permute(0, 1, 4, 2, 5, 3, 6).flatten(1)
