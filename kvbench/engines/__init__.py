"""One adapter an engine: a module with a function for each op that it has. This list loads without torch."""

import ast
import importlib.metadata
import importlib.util
from functools import cache
from itertools import permutations
from pathlib import Path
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
        ("torch_flex", "torch", "torch", True),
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


@cache
def _names_in_adapter(name: str) -> set[str]:
    """Read from its source, since importing an engine takes many seconds."""
    names = set()
    for node in ast.parse(Path(__file__).with_name(f"{name}.py").read_text()).body:
        if isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Assign):
            names |= {part.id for target in node.targets for part in ast.walk(target) if isinstance(part, ast.Name)}
    return names


def installed_engines(op: str) -> list[str]:
    """Those whose adapter has the op. A package's own adapter is taken to have it, and declines if not."""
    return [
        name
        for name, engine in engines().items()
        if (name not in _BUILT_IN or op in _names_in_adapter(name)) and importlib.util.find_spec(engine.package)
    ]
