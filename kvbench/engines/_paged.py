"""The forms in which attention engines take a batch. They work these out once a step, so none of it is timed."""

from collections.abc import Callable

import torch
from torch import Tensor

from kvbench.engines._shared import decline_unless


def query_starts(cu_q_lens: Tensor | None, kv_lens: Tensor) -> Tensor:
    return torch.arange(len(kv_lens) + 1).to(kv_lens) if cu_q_lens is None else cu_q_lens


def running_total(counts: Tensor) -> Tensor:
    return torch.cat([counts.new_zeros(1), counts.cumsum(0, dtype=counts.dtype)])


def slots_between(block_table: Tensor, page: int, first: Tensor, end: Tensor) -> Tensor:
    """Of each request's keys from `first` to `end`, one request after another."""
    counts = (end - first).long()
    request = torch.repeat_interleave(counts)
    key = torch.arange(len(request), device=request.device) - (running_total(counts)[:-1] - first)[request]
    return block_table[request, key // page].long() * page + key % page


def page_lists(block_table: Tensor, kv_lens: Tensor, page: int) -> tuple[Tensor, Tensor, Tensor]:
    """Where each request's pages start in the list, the list, and the keys in each last page."""
    pages = (kv_lens + page - 1) // page
    used = torch.arange(block_table.shape[1], device=pages.device) < pages[:, None]
    return running_total(pages), block_table[used], ((kv_lens - 1) % page + 1) * (kv_lens > 0)


class HostScales:
    """K's and V's scales as floats. A graph would keep the first that it sees, so such an adapter declines replays."""

    def __init__(self, quant: str, k_scale: Tensor | None, v_scale: Tensor | None) -> None:
        decline_unless(quant in ("none", "fp8_e4m3", "fp8_e5m2"), f"has no {quant} cache")
        decline_unless(k_scale is None or len(k_scale) == 1, "takes one scale")
        self._tensors = k_scale, k_scale if v_scale is None else v_scale
        self.read()

    def read(self) -> None:
        self.k, self.v = (1.0 if scale is None else float(scale) for scale in self._tensors)


def fp8_queries(q: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Callable[[], None]]:
    """Codes, their scale, and the function that brings both up to date. The scale is 1 unless Q would saturate."""
    codes, scale = torch.empty(q.shape, dtype=dtype, device=q.device), torch.ones(1, device=q.device)

    def quantize() -> None:
        if q.numel():
            scale.copy_((q.float().abs().nan_to_num(0.0, 0.0).max() / torch.finfo(dtype).max).clamp_min(1))
            codes.copy_(q.float() / scale)

    return codes, scale, quantize
