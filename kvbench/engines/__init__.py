"""One adapter an engine: a module with a function for each op that it has. This list loads without torch."""

import importlib.metadata
from functools import cache
from itertools import permutations
from typing import NamedTuple

ENTRY_POINTS = "kvbench.adapters"


class Engine(NamedTuple):
    adapter: str  # the module
    package: str
    distribution: str
    needs_gpu: bool = True  # not if it is plain torch, or Triton kernels whose launchers ask nothing of a GPU


_BUILT_IN = {
    name: Engine(f"{__name__}.{name}", package, distribution, needs_gpu)
    for name, package, distribution, needs_gpu in (
        ("vllm", "vllm", "vllm", True),
        ("vllm_triton", "vllm", "vllm", True),
        ("vllm_fa3", "vllm", "vllm", True),
        ("vllm_fa3_planned", "vllm", "vllm", True),
        ("flashmla", "vllm", "vllm", True),
        ("sglang", "sglang", "sglang", True),
        ("flashinfer", "flashinfer", "flashinfer-python", True),
        ("trtllm", "flashinfer", "flashinfer-python", True),
        ("xqa", "flashinfer", "flashinfer-python", True),
        ("lmdeploy", "lmdeploy", "lmdeploy", False),
        ("torch_varlen", "torch", "torch", True),
        ("torch_flex", "torch", "torch", False),
        ("transformers", "transformers", "transformers", False),
        ("conch", "conch", "conch-triton-kernels", False),
    )
}
# By name: the engine whose top-k comes first, and the one whose sort follows.
PAIRINGS = {"+".join(pair): pair for pair in permutations(("vllm", "sglang", "flashinfer"), 2)}


@cache
def engines() -> dict[str, Engine]:
    """The built-in adapters, and those that installed packages register."""
    found = dict(_BUILT_IN)
    for point in importlib.metadata.entry_points(group=ENTRY_POINTS):
        distribution = point.dist.name if point.dist else point.name
        found.setdefault(point.name.lower(), Engine(point.module, point.module.partition(".")[0], distribution, False))
    return found


def peers() -> tuple[str, ...]:
    """All that a kernel can be raced against."""
    return (*engines(), *PAIRINGS)
