"""Turns an implementation's name into a function."""

import importlib
import importlib.metadata
import importlib.util
import inspect
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache, reduce
from pathlib import Path
from typing import Any

import torch

from kvbench.core.declare import Unsupported
from kvbench.core.errors import Skipped, UsageError, suggestion
from kvbench.core.loading import TORCH_OPS, import_target, split_target
from kvbench.core.op import Op
from kvbench.core.op_info import OpInfo
from kvbench.core.reference import baseline_from_reference
from kvbench.engines import PAIRINGS, engines, peers
from kvbench.engines._pairing import pairing
from kvbench.run import global_state
from kvbench.run.cuda_function import NEEDS_A_GPU, cuda_function, version_of
from kvbench.run.fake_gpu import fake_gpu
from kvbench.run.implementation import Implementation, implementation_of
from kvbench.run.versions import digest, source_digest, users_digest

_Found = tuple[Callable[..., Any], str]  # with its version
# By what was imported: the global settings that this left.
_STATES: dict[str, global_state.State] = {}


def _torch_op(name: str, target: str) -> Callable[..., Any]:
    try:
        return reduce(getattr, name.removeprefix(TORCH_OPS).split("."), torch.ops)  # type: ignore[return-value]
    except AttributeError:
        if target:
            raise UsageError(f"{target} registers no op {name}") from None
        raise UsageError(f"{name} is not registered; name what registers it, as in --impl ops.py:{name}") from None


def _registered(name: str) -> _Found:
    """A package usually registers its ops under its own name."""
    namespace = name.removeprefix(TORCH_OPS).partition(".")[0]
    with suppress(UsageError):
        return _torch_op(name, ""), ""
    if not (importlib.util.find_spec(namespace) or Path(f"{namespace}.py").is_file() or Path(namespace).is_dir()):
        return _torch_op(name, ""), ""
    module = import_target(namespace)
    return _torch_op(name, ""), users_digest(module)


def _users(name: str) -> _Found:
    target, attribute = split_target(name)
    if not target:
        return _registered(name)
    if target.endswith(".so"):
        try:
            torch.ops.load_library(target)
        except OSError as error:
            raise UsageError(f"cannot load {target}: {error.__cause__ or error}") from None
        return _torch_op(attribute, target), digest([Path(target)])
    module = import_target(target)
    function = _torch_op(attribute, target) if attribute.startswith(TORCH_OPS) else getattr(module, attribute, None)
    if not callable(function):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        hint = suggestion(attribute, functions) if functions else "it has none"
        raise UsageError(f"{target} has no function {attribute!r}; {hint}")
    return function, users_digest(module)


def _engine(name: str, device: torch.device) -> tuple[object, str]:
    """Its adapter and its version."""
    engine = engines()[name]
    if importlib.util.find_spec(engine.package) is None:
        raise Skipped(f"{engine.package} is not installed")
    if device.type != "cuda" and engine.needs_gpu:
        raise Skipped(f"{name} needs a GPU")
    try:
        adapter = importlib.import_module(engine.adapter)
    except Exception as error:
        raise Skipped(f"{engine.package} cannot be imported: {type(error).__name__}: {error}") from error
    try:
        return adapter, f"{engine.distribution} {importlib.metadata.version(engine.distribution)}"
    except importlib.metadata.PackageNotFoundError:  # run from a source tree
        return adapter, engine.distribution


def _adapter(name: str, op: OpInfo, device: torch.device) -> _Found:
    adapters, versions = zip(*(_engine(part, device) for part in PAIRINGS.get(name, [name])), strict=True)
    adapter = pairing(*adapters) if name in PAIRINGS else adapters[0]
    if not hasattr(adapter, op.name):
        raise Unsupported(f"there is no {name} adapter for {op.name}")
    return getattr(adapter, op.name), " + ".join(versions)


def _kernel(op: OpInfo) -> _Found:
    if not op.has_kernel:
        raise UsageError(f"{op.name} has no built-in kernel; name yours, as in --impl mine.py:{op.name}")
    module = op.part("kernel") or importlib.import_module(f"kvbench.kernels.{op.name}")
    return getattr(module, op.name), source_digest(module)


def baseline_of(op: OpInfo) -> Callable[..., Any]:
    if module := op.part("baseline"):
        function: Callable[..., Any] = getattr(module, op.name)
        return function
    if type(op.definition).check is not Op.check:
        raise Unsupported(f"{op.name} has no baseline in plain torch")
    return baseline_from_reference(op.definition, op.terms(op.definition.Case()))


@cache
def find(name: str, op: OpInfo, device: torch.device) -> Implementation:
    target, attribute = split_target(name)
    with global_state.own(state := _STATES.setdefault(target or name, {})):
        if name == "triton":
            function, version = _kernel(op)
        elif name == "torch":
            function, version = baseline_of(op), f"torch {torch.__version__}"
        elif name in peers():
            function, version = _adapter(name, op, device)
        elif target.endswith(".cu"):
            if device.type != "cuda":
                raise Skipped(NEEDS_A_GPU)
            function, version = cuda_function(Path(target), attribute), version_of(Path(target))
        else:
            with nullcontext() if torch.cuda.is_available() else fake_gpu(claiming=False):
                function, version = _users(name)
    return replace(implementation_of(op, function, name, version), state=state)
