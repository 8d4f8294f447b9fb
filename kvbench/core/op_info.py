"""An op as the harness holds it. Whatever goes wrong in the op's own code leaves here as an OpError."""

import importlib
import importlib.util
import inspect
import sys
import traceback
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin

from kvbench.core.axes import TENSOR_AXES, Axes, Axis
from kvbench.core.declare import Unsupported
from kvbench.core.errors import Mistake, OpError, Skipped, UsageError, out_of_memory, suggestion
from kvbench.core.op import Op
from kvbench.core.op_rules import check_arguments, check_class, check_method_name
from kvbench.core.tensors import FEWEST_FAR_ROWS, Operand, suits

LARGEST_WHOLE = 2**31 - 1
_LARGEST_REAL = 1e30
_KERNELS = Path(__file__).parents[1] / "kernels"


def place_of(member: Any) -> str:
    """Where a function or class is defined."""
    try:
        return f"{inspect.getsourcefile(member)}:{inspect.getsourcelines(member)[1]}"
    except (OSError, TypeError):
        return "an unknown file"


def value_type(axis: Axis) -> Any:
    """The annotation without its `| None`."""
    if get_origin(axis.annotation) in (Union, types.UnionType):
        return next(part for part in get_args(axis.annotation) if part is not type(None))
    return axis.annotation


def choices_of(axis: Axis) -> tuple[Any, ...]:
    return get_args(value_type(axis)) if get_origin(value_type(axis)) is Literal else ()


def _completed(axis: Axis) -> Axis:
    """With its probes, the default first, and with bounds."""
    kind = value_type(axis)
    probes = axis.probes if axis.probes is not None else (False, True) if kind is bool else choices_of(axis)
    if kind is float:  # 1 and 1.0 would give two ids for one case
        probes = tuple(float(probe) if type(probe) is int else probe for probe in probes)
    axis = replace(axis, probes=tuple(dict.fromkeys((axis.default, *probes))))
    if kind not in (int, float):
        return axis
    largest = LARGEST_WHOLE if kind is int else _LARGEST_REAL
    negative = any(isinstance(probe, int | float) and probe < 0 for probe in (axis.default, *probes))
    least = 0 if kind is int and not negative else -largest
    return replace(
        axis, least=least if axis.least is None else axis.least, most=largest if axis.most is None else axis.most
    )


class OpInfo:
    def __init__(self, definition: type[Op], source: str = "") -> None:
        """`source` is `file.py:Class` or `module:Class`, for an op that is not found by its name."""
        self.source, self._class = source, definition
        self.file = Path(sys.modules[definition.__module__].__file__ or "")
        self.name: str = getattr(definition, "name", "")
        self.summary = (definition.__doc__ or "").strip().partition("\n")[0]
        with self.own_code(definition):
            self.definition = definition()
            check_class(self.definition)
        for name, method in vars(definition).items():
            if inspect.isfunction(method):
                with self.own_code(method):
                    check_method_name(self.definition, name, method)
        self.features, self.defaults = dict(definition.features), self.definition.Case._defaults
        # A suite's generator asks up to three times in a row, for each of 50,000 cases.
        vars(self.definition)["outline"] = lru_cache(maxsize=1)(self.definition.outline)

    @property
    def built_in(self) -> bool:
        return self._class.__module__.startswith("kvbench.ops.")

    @property
    def key(self) -> str:
        """How `--op` names it."""
        return self.source or self.name

    @property
    def where(self) -> str:
        return place_of(self._class)

    @contextmanager
    def own_code(self, member: Any) -> Iterator[None]:
        """Run the op's `member`. An exception is put on the op's deepest line, or else on the member's first."""
        try:
            yield
        except (UsageError, Skipped):
            raise
        except (Exception, SystemExit) as error:
            if out_of_memory(error):
                raise
            files = {str(self.file), place_of(member).rpartition(":")[0]} - {inspect.getfile(Op)}
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
            where = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else place_of(member)
            if where.startswith(inspect.getfile(Op)):  # a default, which works from what the op declares
                where = place_of(getattr(self.definition, "reference", type(self.definition)))
            cause = str(error) if isinstance(error, Mistake) else f"{type(error).__name__}: {error}"
            raise self.mistake(where, cause) from error

    def mistake(self, where: str, cause: str) -> OpError:
        return OpError(f"{where}: a mistake in the op {self.name or 'there'}: {' '.join(cause.split())}")

    @cached_property
    def own_axes(self) -> dict[str, Axis]:
        """Enough to read and write a case, without a call of the op's code."""
        return {name: _completed(axis) for name, axis in self.definition.Case._axes.items()}

    @cached_property
    def samples(self) -> list[Axes]:
        """The default case, the models, and every valid case that differs from the default in one probe."""
        changes = [{name: probe} for name, axis in self.own_axes.items() for probe in (axis.probes or ())[1:]]
        found = []
        for values in ({}, *self.definition.models.values(), *changes):
            with suppress(ValueError):
                found.append(self.valid_axes(values))
        return found

    @cached_property
    def axes(self) -> dict[str, Axis]:
        """`own_axes`, where TENSOR_AXES have the op's tensors as their choices."""
        axes, outlines = dict(self.own_axes), [self.outline(sample) for sample in self.samples]
        for name in TENSOR_AXES:
            suited = (tensor for outline in outlines for tensor, operand in outline.items() if suits(name, operand))
            choices = tuple(dict.fromkeys(("none", *suited)))
            axes[name] = replace(axes[name], annotation=Literal[choices], probes=choices)
        return axes

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        if self.definition.parameters:
            return tuple(self.definition.parameters)
        names = (name for sample in self.samples for name in self._arguments(sample))
        return tuple(name for name in dict.fromkeys(names) if name not in self.features)

    @property
    def signature(self) -> str:
        features = [f"{name}={default!r}" for name, default in self.features.items()]
        words = [*self.parameters, "*", *features] if features else self.parameters
        return f"{self.name}({', '.join(words)})"

    def valid_axes(self, values: Mapping[str, Any]) -> Axes:
        """Raises ValueError if the values do not go together."""
        case: Axes = self.definition.Case(**values)
        try:
            if case.validate() is not None:  # type: ignore[func-returns-value]
                raise Mistake("`validate` must raise ValueError for a case that makes no sense, and return nothing")
        except ValueError:
            raise
        except Exception:
            with self.own_code(case.validate):
                raise
        for axis in TENSOR_AXES:
            if (name := values.get(axis, "none")) != "none":
                operand = self.outline(case).get(name)
                if operand is None:
                    raise ValueError(f"{axis} is {name}, but this case has no such tensor")
                if not suits(axis, operand):
                    raise ValueError(f"{axis} needs a strided tensor, and far_tensor {FEWEST_FAR_ROWS} rows or more")
        return case

    def outline(self, case: Axes) -> dict[str, Operand]:
        try:
            return self.definition.outline(case)
        except Exception:  # a `with` around every call would slow the generation of suites
            self._arguments(case)
            with self.own_code(self.definition.arguments):
                raise

    def effort(self, case: Axes) -> float:
        try:
            return float(self.definition.effort(case))
        except Exception:
            with self.own_code(self.definition.effort):
                raise

    def idle_axes(self, case: Axes) -> set[str]:
        try:
            return set(case.idle_axes())
        except Exception:
            with self.own_code(case.idle_axes):
                raise

    def has_work(self, case: Axes) -> bool:
        try:
            empty = case.is_empty()
        except Exception:
            with self.own_code(case.is_empty):
                raise
        return not empty and all(0 not in operand.shape for operand in self.outline(case).values())

    def terms(self, case: Axes) -> dict[str, Any]:
        """The axes that a check may know."""
        return {name: getattr(case, name) for name, axis in self.own_axes.items() if axis.kind in ("judging", "file")}

    def part(self, name: str) -> types.ModuleType | None:
        """The module `baseline`, `kernel`, `starter` or `mutants` of an op that is a package, if it has that."""
        package = sys.modules[type(self.definition).__module__]
        if not hasattr(package, "__path__") or importlib.util.find_spec(f"{package.__name__}.{name}") is None:
            return None
        return importlib.import_module(f"{package.__name__}.{name}")

    @property
    def has_kernel(self) -> bool:
        """Whether there is one for `--impl triton`: in the op's own folder, or else in `kernels/`."""
        return bool(self.part_file("kernel.py")) or (not self.source and (_KERNELS / f"{self.name}.py").is_file())

    def part_file(self, name: str) -> Path | None:
        """A file of an op that is a package, such as its `quick.yaml`."""
        file = self.file.with_name(name)
        return file if self.file.name == "__init__.py" and file.is_file() else None

    def _arguments(self, case: Axes) -> dict[str, Any]:
        with self.own_code(self.definition.arguments):
            arguments = self.definition.arguments(case)
            check_arguments(arguments)
        return arguments

    def arguments(self, case: Axes) -> dict[str, Any]:
        """All of them, with None or its default for one that the case leaves out."""
        everything, given = dict.fromkeys(self.parameters) | self.features, self._arguments(case)
        for name in given.keys() - everything.keys():
            cause = (
                f"{name} is an argument of some cases only, so list it in `features`; {suggestion(name, everything)}"
            )
            raise self.mistake(place_of(self.definition.arguments), cause)
        if not any(isinstance(value, Operand) and value.written for value in given.values()):
            raise self.mistake(place_of(self.definition.arguments), 'no tensor has the role "output" or "inout"')
        return everything | given

    def _asked(self, method: Any, config: Any) -> Any:
        with self.own_code(method):
            try:
                return method(config)
            except Unsupported as error:
                nothing = error
        raise nothing

    def from_model(self, model: Any) -> Any:
        """Raises Unsupported if the model has nothing for the op."""
        return self._asked(self.definition.from_model, model)

    def from_layer(self, layer: Any) -> Any:
        """Raises Unsupported if no case of the op is like the layer's call."""
        return self._asked(self.definition.from_layer, layer)
