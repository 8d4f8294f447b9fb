"""Reads a config through transformers' own class for it, which knows what the file leaves out.

The class is looked up by `model_type` among those that are installed, so a config's `auto_map` is never followed.
"""

import json
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from kvbench.core.errors import UsageError
from kvbench.core.model_config import HEADS, HIDDEN, KV_HEADS, ModelConfig
from kvbench.core.model_layers import LAYERS, MOST_LAYERS

_TEXT_PARTS = ("thinker_config", "text_config", "llm_config", "language_config", "decoder")
# Some classes work these out when asked, and do not save them.
_DERIVED = ("num_hidden_layers", "layer_types", "layers_block_type")


def _nesting(config: dict[str, Any]) -> list[dict[str, Any]]:
    """The config and the parts within it, down to the language model's."""
    parts = [config]
    for name in _TEXT_PARTS:
        if isinstance(parts[-1].get(name), dict):
            parts.append(parts[-1][name])
    return parts


def _flat(config: dict[str, Any]) -> dict[str, Any]:
    for name in ("attn_config", "ffn_config"):  # MPT and DBRX
        if isinstance(config.get(name), dict):
            config = config[name] | config
    return config


def _class_for(config: dict[str, Any]) -> Any:
    if not isinstance(family := config.get("model_type"), str):
        return None
    try:
        from transformers import CONFIG_MAPPING

        return CONFIG_MAPPING[family]
    except Exception:  # it is not installed, does not suit this torch, or is older than the model
        return None


@contextmanager
def _quiet() -> Iterator[None]:
    """Classes remark on fields that have nothing to do with shapes."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.set_verbosity(verbosity)


def _untagged(value: dict[str, Any]) -> Any:
    """transformers saves infinity as an object, which JSON allows."""
    return float(value["__float__"]) if value.keys() == {"__float__"} else value


def _fields_by(config_class: Any, config: dict[str, Any]) -> dict[str, Any]:
    with _quiet():
        made = config_class.from_dict(json.loads(json.dumps(config), object_hook=_untagged))
        for name in _TEXT_PARTS:
            if hasattr(getattr(made, name, None), "to_dict"):
                made = getattr(made, name)
        fields = _nesting(made.to_dict())[-1]
        derived = {name: getattr(made, name, None) for name in _DERIVED if name not in fields}
    # The usual names for a family's own. In a model with an encoder, some stand for the encoder's sizes.
    usual = {name: own for name, own in made.attribute_map.items() if own in fields and "encoder_" not in own}
    derived |= {name: fields[own] for name, own in usual.items()}
    return _flat({name: value for name, value in derived.items() if value is not None} | fields)


def _ignored_field(stated: ModelConfig, fields: dict[str, Any]) -> str:
    """A size that the class has passed over for a default, as it does where the file was written for other code."""
    by_class = ModelConfig(fields, stated.name, stated.tp)
    for names in HEADS, HIDDEN, KV_HEADS:
        if name := next((name for name in names if type(stated.get(name)) is int and stated[name] > 0), ""):
            first = (name,) if names is KV_HEADS else ()  # Falcon has two such fields, and they may differ
            if by_class.size(*first, *names) != stated[name]:
                return name
    return ""


def is_an_encoder(model: ModelConfig) -> bool:
    """Whether it is like BERT, which reads a whole text at once and keeps no cache."""
    if not model.is_complete or model.get("is_decoder") or model.get("is_encoder_decoder"):
        return False
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    return model.family in MODEL_FOR_MASKED_LM_MAPPING_NAMES


def _check_layers(part: dict[str, Any], name: str) -> None:
    """A class makes lists of that length."""
    for field in LAYERS:
        if type(part.get(field)) is int and part[field] > MOST_LAYERS:
            raise UsageError(f"--model {name}: its {field} is past the limit of {MOST_LAYERS}")


def language_model(config: dict[str, Any], name: str, tp: int, explicit: Collection[str]) -> tuple[ModelConfig, str]:
    """With why transformers could not read it, if it has a class for it. Then the fields are the file's alone."""
    parts, trouble = _nesting(config), ""
    stated = ModelConfig(_flat(parts[-1]), name, tp, explicit)
    for part in parts:
        _check_layers(part, name)
    for part in parts:
        if (config_class := _class_for(part)) is None:
            continue
        try:
            fields = _fields_by(config_class, part)
            ignored = _ignored_field(stated, fields)
        except Exception as error:
            trouble = f"transformers' {config_class.__name__} refuses it ({' '.join(str(error).split())[:200]})"
            continue
        if not ignored:
            return ModelConfig(fields, name, tp, explicit, stated=set(stated)), ""
        trouble = f"transformers' {config_class.__name__} would ignore its {ignored}"
    return stated, trouble
