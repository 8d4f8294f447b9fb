"""Which of a model's layers rotate their keys, and which have a cache of their own."""

from typing import Any

from kvbench.core.model_config import ModelConfig
from kvbench.core.model_layers import WINDOWED, Layer

_ROTARY_FIELDS = ("rope_theta", "rope_parameters", "rotary_emb_base", "rotary_dim")
# Their configs may state a rotary embedding that their code does not use.
_NEVER_ROTATED = ("jamba", "kimi_linear", "nemotron_h")
_FIXED_POSITIONS = ("bart", "bloom", "gpt2", "gpt_bigcode", "gpt_neo", "mpt", "opt", "t5")
# In a model with windowed layers, the others have no positions.
_ROTATED_IN_WINDOWS_ALONE = (
    *("afmoe", "cohere2", "cohere2_moe", "exaone4", "exaone_moe"),
    *("flint", "kolibri1", "kolibri1_1", "lara_mini"),
)


def has_alibi(model: ModelConfig) -> bool:
    return bool(model.get("alibi")) or model.family == "bloom"


def _turns_rotation_off(model: ModelConfig) -> bool:
    nested = model.get("rope_parameters")
    return (
        model.family in _NEVER_ROTATED
        or has_alibi(model)
        or model.get("use_mem_rope") is False
        or model.get("qk_rope_head_dim") == 0
        or model.get("position_embedding_type", "rope") in (None, "nope", "absolute")
        or (isinstance(nested, dict) and nested.get("rope_theta", True) is None)
    )


def states_rotation(model: ModelConfig) -> bool:
    return any(map(model.get, _ROTARY_FIELDS)) and not _turns_rotation_off(model)


def rope_fields(model: ModelConfig) -> dict[str, Any] | None:
    """The config with its rope_parameters, which may be listed by layer type. None for a type that has none."""
    nested = model.get("rope_parameters")
    if not isinstance(nested, dict):
        return model
    by_type = {name: value for name, value in nested.items() if isinstance(value, dict)}
    if not by_type:
        return model | nested
    own = next(iter(by_type.values()))
    if isinstance(model, Layer) and model.get("layer_types"):
        own = nested.get(model.entry("layer_types"), own)
    return model | own if isinstance(own, dict) else None


def _is_without_positions(layer: Layer) -> bool:
    if any(layer.get(name) and not layer.entry(name) for name in ("no_rope_layers", "layer_rope_theta")):
        return True
    if layer.get("prefix_dense_sliding_window_pattern") == 1 and layer.entry("mlp_layer_types") == "dense":
        return False  # Cohere's dense layers are full, and rotated all the same
    return layer.family in _ROTATED_IN_WINDOWS_ALONE and layer.kind != WINDOWED and bool(layer.get("sliding_window"))


def is_rotated(layer: Layer) -> bool:
    """A config that no class has completed may leave the embedding to its code, and rotating is the dearer guess."""
    if _turns_rotation_off(layer) or _is_without_positions(layer) or rope_fields(layer) is None:
        return False
    return states_rotation(layer) or not (layer.is_complete or layer.family in _FIXED_POSITIONS)


def reuses_a_cache(layer: Layer) -> bool:
    """Whether it reads an earlier layer's K and V, and keeps none."""
    if layer.get("kv_source_layers"):
        return layer.entry("kv_source_layers") != layer.number
    if layer.get("use_cla"):
        return layer.number % (layer.size("cla_share_factor") or 1) > 0
    return layer.number >= layer.count - layer.size("num_kv_shared_layers")
