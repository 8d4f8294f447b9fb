"""Finds ops: the folders of `kvbench/ops`, those that packages register, and a user's own. Loads without torch."""

import importlib
import importlib.metadata
import inspect
import pkgutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import ModuleType

import kvbench.ops
from kvbench.core.errors import UsageError, suggestion
from kvbench.core.loading import import_target, split_target
from kvbench.core.op import Op
from kvbench.core.op_info import OpInfo

ENTRY_POINTS = "kvbench.ops"
_OUTSIDE_OPS: dict[tuple[type[Op], str], OpInfo] = {}


def _is_op(value: object) -> bool:
    return inspect.isclass(value) and issubclass(value, Op) and value is not Op


def _ops_in(module: ModuleType) -> Iterator[type[Op]]:
    return (value for value in vars(module).values() if _is_op(value) and value.__module__ == module.__name__)


@cache
def built_in_ops() -> dict[str, OpInfo]:
    """Folders that begin with an underscore hold what a family of ops shares."""
    folders = [found.name for found in pkgutil.iter_modules(kvbench.ops.__path__) if not found.name.startswith("_")]
    classes = [op for folder in folders for op in _ops_in(importlib.import_module(f"kvbench.ops.{folder}"))]
    return {op.name: OpInfo(op) for op in sorted(classes, key=lambda op: op.position)}


@cache
def _registered() -> dict[str, importlib.metadata.EntryPoint]:
    """Not loaded until one is asked for, so that a broken or slow package costs nobody else."""
    return {point.name.lower(): point for point in importlib.metadata.entry_points(group=ENTRY_POINTS)}


def op_names() -> list[str]:
    return list(dict.fromkeys([*built_in_ops(), *sorted(_registered())]))


def _info(definition: type[Op], source: str) -> OpInfo:
    if definition.__module__.startswith("kvbench.ops."):
        return built_in_ops()[definition.name]
    if (definition, source) not in _OUTSIDE_OPS:
        info = OpInfo(definition, source)
        if info.name in built_in_ops():
            raise info.mistake(info.where, f"a built-in op is called {info.name} too; choose another name")
        _OUTSIDE_OPS[definition, source] = info
    return _OUTSIDE_OPS[definition, source]


def info_of(definition: type[Op]) -> OpInfo:
    if not _is_op(definition):
        raise UsageError(f"{definition!r} is neither an op's name nor a subclass of kvbench.Op")
    return _info(definition, f"{inspect.getfile(definition)}:{definition.__name__}")


def _class_named(source: str) -> type[Op]:
    target, name = split_target(source)
    if target.endswith(".py") and not Path(target).is_file():
        raise UsageError(f"op {source}: there is no file {target}")
    module = import_target(target)
    if not _is_op(definition := getattr(module, name, None)):
        names = [key for key, value in vars(module).items() if _is_op(value)]
        raise UsageError(f"{target} has no op {name!r}; {suggestion(name, names) if names else 'it has none'}")
    found: type[Op] = definition  # type: ignore[assignment]
    return found


def op_named(name: str, folder: Path | None = None) -> OpInfo:
    """By its name, or as `file.py:Class` or `module:Class`. A file is looked for in `folder` first."""
    if name.lower() in built_in_ops():
        return built_in_ops()[name.lower()]
    if ":" in name:
        target, attribute = split_target(name)
        if folder and target.endswith(".py") and (folder / target).is_file():
            name = f"{folder / target}:{attribute}"
        return _info(_class_named(name), name)
    if point := _registered().get(name.lower()):
        info = _info(_class_named(f"{point.module}:{point.attr}"), "")
        if info.name != name.lower():
            raise info.mistake(info.where, f"its entry point is called {point.name}; give both one name")
        return info
    hint = f"write {name}:Class" if name.endswith(".py") else suggestion(name, op_names())
    raise UsageError(f"unknown op {name!r}; {hint}")
