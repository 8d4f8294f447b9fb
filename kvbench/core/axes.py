"""An op's axes: what its cases differ in. Loads without torch.

A default, once released, never changes: case ids and input data are derived from the axes that differ from theirs.
"""

import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

from kvbench.core.errors import UsageError

if TYPE_CHECKING:
    from kvbench.core.random import Random

Kind = Literal[
    "setting",  # what a model or an engine fixes
    "variant",  # a setting for which kernels have separate code
    "format",  # the variant that says how values are quantised
    "batch",  # how much work there is
    "hazard",  # a way to trip a kernel, off by default
    "judging",  # how strict the check is
    "file",  # a path, or a name that stands for one
]
Float = Literal["fp32", "fp16", "bf16"]


class BadFile(UsageError):
    """A file that an axis names is of no use, whatever the other axes are."""


@dataclass(frozen=True)
class Axis:
    default: Any
    description: str
    probes: tuple[Any, ...] | None
    kind: Kind
    least: float | None
    most: float | None
    parse: Callable[[str], Any] | None
    where: str  # file and line
    name: str = ""
    annotation: Any = None


def axis(
    default: Any,
    description: str = "",
    *,
    probes: Iterable[Any] | None = None,
    kind: Kind = "setting",
    least: float | None = None,
    most: float | None = None,
    parse: Callable[[str], Any] | None = None,
) -> Any:
    """Declare an axis. Suites try its default and its `probes`, which for a bool or a Literal are all its values.

    `least` and `most` bound a number. `parse` reads the axis from text, and raises ValueError with the cause.
    """
    caller = sys._getframe(1)
    if kind not in get_args(Kind):
        raise ValueError(f"kind is {kind!r}, but must be one of {', '.join(get_args(Kind))}")
    if probes is not None and (isinstance(probes, str) or not isinstance(probes, Iterable)):
        raise ValueError(f"probes is {probes!r}, but must be a list of values")
    listed = None if probes is None else tuple(probes)
    for value in (value for value in (default, *(listed or ())) if not isinstance(value, Hashable)):
        raise ValueError(f"an axis takes a number, a bool, text or None, and not {value!r}")
    return Axis(
        default, description, listed, kind, least, most, parse, f"{caller.f_code.co_filename}:{caller.f_lineno}"
    )


def demand(condition: object, message: str) -> None:
    """For `validate`: refuse a combination of axes."""
    if not condition:
        raise ValueError(message)


class Axes:
    """Subclass this as an op's `Case`, with an annotated `axis(...)` for each axis. An instance is one case."""

    _axes: ClassVar[dict[str, Axis]] = {}
    _defaults: ClassVar[dict[str, Any]] = {}
    _stream = ""

    def __init_subclass__(cls) -> None:
        annotations = inspect.get_annotations(cls, eval_str=True)
        own = {name: value for name, value in vars(cls).items() if isinstance(value, Axis)}
        for name, annotation in annotations.items():
            if name not in own and annotation in (int, float, bool, str) and name[0] != "_":
                raise ValueError(f"{name} is no axis; write {name}: {annotation.__name__} = axis(...)")
        for name, declared in own.items():
            if name.startswith("_") or name != name.lower() or hasattr(Axes, name):
                raise ValueError(f"an axis cannot be called {name!r}: it needs a lower-case name that Axes lacks")
            annotation = annotations.get(name, type(declared.default))
            setattr(cls, name, replace(declared, name=name, annotation=annotation))
        # A subclass fixes an inherited axis by giving it a plain value.
        members = dict(member for base in reversed(cls.__mro__) for member in vars(base).items())
        cls._axes = EVERY_OPS_AXES | {name: value for name, value in members.items() if isinstance(value, Axis)}
        cls._defaults = {name: declared.default for name, declared in cls._axes.items()}

    def __init__(self, **values: Any) -> None:
        vars(self).update(self._defaults, **values)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a case cannot be changed, so {name} cannot be set")

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((name, getattr(self, name)) for name in self._axes)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    @property
    def random(self) -> "Random":
        """For shapes that are drawn, such as ragged lengths. The same in `arguments`, `fill` and `cost`."""
        from kvbench.core.random import Random

        return Random(self._stream) / "shape"

    def validate(self) -> None:
        """Raise ValueError, with the cause, if the axes make no sense together."""

    def check_files(self) -> None:
        """Raise BadFile, or UsageError if a file that an axis names does not suit the other axes."""

    def is_empty(self) -> bool:
        """Whether there is no work though no tensor is empty, as when all is padding."""
        return False

    def idle_axes(self) -> Iterable[str]:
        """The axes whose values cannot matter in this case, such as a scale where nothing is quantised."""
        return ()

    if TYPE_CHECKING:
        misalign: bool
        replays: int
        repeats: int
        early_signal: bool
        strided_tensor: str
        misaligned_tensor: str
        far_tensor: str


def _hazard(name: str, default: Any, description: str, probes: Iterable[Any] | None = None) -> tuple[str, Axis]:
    return name, replace(axis(default, description, probes=probes, kind="hazard"), name=name, annotation=type(default))


# The harness applies these itself. The last three take the name of one of the op's tensors.
EVERY_OPS_AXES = dict(
    [
        _hazard("misalign", False, "every tensor starts one element past an aligned address"),
        _hazard("replays", 0, "replays of a captured CUDA graph, each on new data (GPU only)", [2]),
        _hazard("repeats", 0, "further calls on the same data, each of them judged, to show races (GPU only)", [5]),
        _hazard("early_signal", False, "a slow kernel writes the inputs after releasing its dependents (GPU only)"),
        _hazard("strided_tensor", "none", "this tensor alone has gaps on every axis, and rows of an odd pitch"),
        _hazard("misaligned_tensor", "none", "this tensor alone starts one element past an aligned address"),
        _hazard("far_tensor", "none", "this tensor alone is strided past 2^32 elements"),
    ]
)
GPU_AXES = ("replays", "repeats", "early_signal")
TENSOR_AXES = ("strided_tensor", "misaligned_tensor", "far_tensor")
