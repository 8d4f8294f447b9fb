"""The configs that ship with kvbench."""

import os
from collections.abc import Sequence
from pathlib import Path

from kvbench.core.errors import UsageError, suggestion
from kvbench.core.op_info import OpInfo
from kvbench.registry import built_in_ops
from kvbench.sweep.config import read_config
from kvbench.sweep.matrix import Sweep

_FOLDER = Path(__file__).parents[1] / "configs"
# These have every op: from the op's own file of that name if theirs lacks it, and else its default case.
_FOR_EVERY_OP = ("defaults", "quick", "headline", "sweep")


def bundled_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def bundled(name: str) -> Path:
    return _FOLDER / f"{name}.yaml"


def config_path(name: str) -> Path:
    if os.path.exists(name) and not os.path.isdir(name):
        return Path(name)
    if (stem := name.lower().removesuffix(".yaml")) in bundled_names():
        return bundled(stem)
    raise UsageError(f"{name} is neither a file nor a bundled config; {suggestion(name, bundled_names())}")


def default_sweep(op: OpInfo) -> Sweep:
    return Sweep(op.name, op, seed=0, impls=("triton",), cache="cold", matrix={}, include=[], exclude=[])


def own_sweeps(op: OpInfo, name: str) -> list[Sweep]:
    """Those of the op's file `name`.yaml, or else its default case."""
    file = op.part_file(f"{name}.yaml")
    return read_config(file) if file else [default_sweep(op)]


def regression_sweeps(op: OpInfo) -> list[Sweep]:
    """The cases that are listed by hand, beside those that are generated."""
    file = bundled(op.name) if op.name in built_in_ops() else op.part_file("suite.yaml")
    return read_config(file) if file and file.is_file() else []


def sweeps_in(path: Path, wanted: Sequence[OpInfo]) -> list[Sweep]:
    """Those of the `wanted` ops, or all if none is."""
    sweeps = read_config(path)
    if path.parent == _FOLDER and path.stem in _FOR_EVERY_OP:
        listed = {sweep.op.name for sweep in sweeps}
        others = (op for op in wanted or built_in_ops().values() if op.name not in listed)
        sweeps += [sweep for op in others for sweep in own_sweeps(op, path.stem)]
    return [sweep for sweep in sweeps if not wanted or sweep.op.name in {op.name for op in wanted}]
