"""Faults in paged attention, and kernels that are right in other ways than the baseline."""

from kvbench.ops.paged_attention.mutants import addressing, arithmetic, masks, right

__all__ = ["addressing", "arithmetic", "masks", "right"]
