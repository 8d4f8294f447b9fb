"""What the adapters have in common.

An adapter declines only what its entry point documents as out of bounds, or has no argument for, and says where. All
else is passed on as it is: the engine's own checks become refusals, and what it does not check is judged.
"""

import importlib
import inspect
import re
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor

from kvbench.core.declare import Staged, Unsupported
from kvbench.core.errors import Skipped

# These mark an error that is no refusal of the arguments.
_LATE_ERRORS = (
    "cuda error",
    "not compiled with cuda",  # on a CPU, which is then tried with a fake GPU
    "[cuda]",
    "illegal",
    "misaligned address",
    "invalid configuration argument",
    "a gpu refuses",  # the interpreter, in its stead
    "invalid argument",
    "launch fail",
    "with error",
    "passmanager",
    "captur",
    "synchroniz",
)
_ROPE = 64


def decline_unless(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def with_refusals(entry_point: Callable[..., Any]) -> Callable[..., Any]:
    """The entry point, with its own argument checks turned into refusals. An error from the GPU stays a failure."""

    @wraps(entry_point)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return entry_point(*args, **kwargs)
        except (RuntimeError, ValueError, AssertionError) as error:
            message = re.sub(r"/\S*/", "", " ".join(str(error).split()))  # without the folders of its build
            if isinstance(error, torch.OutOfMemoryError) or any(mark in message.lower() for mark in _LATE_ERRORS):
                raise
            raise Unsupported(f"the engine refuses: {message[:160] or type(error).__name__}") from error

    return call


def refusing(entry_point: Callable[..., Any], *args: Any, **kwargs: Any) -> Callable[[], Any]:
    return partial(with_refusals(entry_point), *args, **kwargs)


def in_turn(*parts: Staged) -> Staged:
    """For an op that an engine does in several launches."""
    return Staged(
        lambda: [part.run() for part in parts],
        lambda: [part.before() for part in parts],
        lambda: [part.after() for part in parts],
    )


def rotated_parts(a: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """Of rope_write's Q and K, for an engine that rotates them in place, with no norm."""
    decline_unless(a["q_norm"] is None and a["k_norm"] is None, "has no norm beside a rotation by table")
    tokens, start = len(a["slots"]), a["rope_start"]
    part = slice(tokens), slice(None), slice(start, start + a["cos_sin"].shape[1])
    return a["q"][part], a["key"][part]


def write_of(kv_write: Callable[..., Staged], a: dict[str, Any]) -> Staged:
    """The last part of rope_write, by an adapter's own kv_write."""
    parameters = inspect.signature(kv_write).parameters
    given = a | {"packed_keys": False}
    if "features" in parameters:
        return kv_write(**given)
    return kv_write(**{name: given[name] for name in parameters})


def imported(module: str, name: str) -> Any:
    """For an entry point that brings in more of its engine than the others: they must not fail for want of it."""
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise Skipped(f"{name} cannot be imported: {error}") from error


def has_dense_rows(tensor: Tensor) -> bool:
    """Whether the heads of one token are side by side."""
    return tensor.shape[-2] == 1 or tensor.stride(-2) == tensor.shape[-1]


def latent_and_rope(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The two parts in which engines pass an MLA row. They are stored side by side, so any cut gives the same cache."""
    decline_unless(rows.shape[1] == 1, "K alone is an MLA row, which has no axis for heads")
    dim = rows.shape[2]
    cut = dim - _ROPE if dim > _ROPE else dim - dim // 2
    return rows[:, 0, :cut], rows[:, 0, cut:]
