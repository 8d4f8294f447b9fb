"""`--model`: reads a Hugging Face config, and asks each op what it takes from it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kvbench.core.declare import Unsupported
from kvbench.core.errors import UsageError
from kvbench.core.model_config import ModelAxes, ModelConfig
from kvbench.core.model_layers import Layer, layers_of
from kvbench.core.op_info import OpInfo, place_of
from kvbench.sweep.cases import spelled
from kvbench.sweep.matrix import Matrix, Values
from kvbench.sweep.model_classes import language_model
from kvbench.sweep.model_files import config_named
from kvbench.sweep.spelling import axis_value


@dataclass(frozen=True)
class Shape:
    overrides: Matrix = field(default_factory=dict)
    presets: Values = field(default_factory=dict)  # for cases that do not set these themselves


def read_model(given: str | Path, tp: int, explicit: Collection[str]) -> tuple[ModelConfig, list[str]]:
    """With what the user should know of how it was read."""
    model, trouble = language_model(config_named(str(given)), str(given), tp, explicit)
    return model, [f"--model: {trouble}, so only the fields in the file are read"] if trouble else []


def checked_axes(op: OpInfo, axes: Mapping[str, Any], model: ModelConfig) -> Values:
    """The axes that an op has taken from the model, read as a config's would be."""
    try:
        return {name: axis_value(op, name, spelled(value)) for name, value in axes.items()}
    except UsageError as error:
        raise UsageError(f"--model {model.name}, for {op.name}: {error}") from None


def _taken(op: OpInfo, model: ModelConfig) -> ModelAxes:
    """Its axes as text, without those that `--set` gives."""
    taken = op.from_model(model)
    taken = taken if isinstance(taken, ModelAxes) else ModelAxes(taken)
    if not isinstance(taken.axes, dict) or taken.axes.keys() - op.own_axes.keys():
        raise op.mistake(place_of(op.definition.from_model), "`from_model` must return a dict of the op's axes")
    texts = {name: spelled(value) for name, value in taken.axes.items() if name not in model.explicit}
    presets = {name: value for name, value in taken.presets.items() if name not in model.explicit}
    return ModelAxes(texts, presets, taken.remark)


def _layers_axes(op: OpInfo, layers: Sequence[Layer]) -> list[tuple[dict[str, str], int]]:
    """Each shape that some layers give the op, with how many do, the commonest first."""
    found = Counter[tuple[tuple[str, str], ...]]()
    for layer in layers:
        with suppress(Unsupported, UsageError):
            found[tuple(_taken(op, layer).axes.items())] += 1
    return [(dict(axes), count) for axes, count in found.most_common()]


def _shape_for(op: OpInfo, model: ModelConfig, layers: Sequence[Layer]) -> tuple[Shape, str]:
    """With the words for it. Where layers differ, the config's main values count, if any layer has them."""
    taken, by_layer = _taken(op, model), _layers_axes(op, layers)
    main = taken.axes if not by_layer or any(axes == taken.axes for axes, _ in by_layer) else by_layer[0][0]
    said = " ".join(f"{name}={value}" for name, value in main.items())
    words = [said or "nothing that --set does not replace", taken.remark]
    for axes, count in by_layer:
        if flags := [f"--set {name}={value}" for name, value in axes.items() if value != main.get(name)]:
            words.append(f"for {count} of its layers, add {' '.join(flags)}")
    overrides = {name: [value] for name, value in checked_axes(op, main, model).items()}
    return Shape(overrides, taken.presets), "; ".join(filter(None, words))


def model_shapes(
    model: ModelConfig, ops: Sequence[OpInfo], wanted: Collection[str]
) -> tuple[dict[str, Shape], list[str]]:
    """The shape of each op that the model has something for, and what the user should know of it."""
    shapes, lacks, layers = {}, [], []
    told: dict[str, list[str]] = {}
    with suppress(UsageError):  # one op's shapes do not depend on how many layers have them
        layers = [layer for layer in layers_of(model) if layer.attends]
    for op in ops:
        try:
            shapes[op.name], words = _shape_for(op, model, layers)
        except Unsupported as error:
            lacks.append(UsageError(f"--model {model.name} has nothing for {op.name}: {error}"))
            if op.name in wanted:
                raise lacks[-1] from None
            words = f"left out, as {error}"
        told.setdefault(words, []).append(op.name)
    if lacks and not shapes:
        raise lacks[0]
    return shapes, [f"--model, for {', '.join(names)}: {words}" for words, names in told.items()]
