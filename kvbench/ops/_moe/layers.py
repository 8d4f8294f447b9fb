"""Which of a model's layers have experts, and what their calls in a decoding step are."""

import re
from typing import Any

from kvbench.core.declare import Unsupported
from kvbench.core.model_layers import Layer
from kvbench.ops._moe import gates

_SHARED = (
    *("n_shared_experts", "num_shared_experts", "moe_num_shared_experts", "num_shared_expert"),
    *("shared_expert_intermediate_size", "shared_intermediate_size", "share_expert_dim"),
)
_ALWAYS_SHARED = ("hunyuan_v1_moe", "llama4_text")
_DENSE_AT_FIRST = ("first_k_dense_replace", "num_dense_layers", "num_dense_blocks", "moe_layer_start_index")
_PERIODS = ("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval")
# In a config that no class has read, any other such field may place the experts.
_MAY_PLACE_EXPERTS = re.compile(
    r"(moe|expert|dense|sparse)_(\w+_)?(layers?|every|freq|interval|period|step)|dense_\w*idx"
)
_UNDERSTOOD = (
    *(*_DENSE_AT_FIRST, *_PERIODS),
    *("moe_layer_freq", "moe_layer_end_index", "expert_layer_period", "expert_layer_offset"),
)


def _by_list(layer: Layer) -> bool | None:
    if layer.get("mlp_layer_types"):
        return layer.entry("mlp_layer_types") != "dense"
    if layer.family == "nemotron_h":  # each of its layers does one thing
        return layer.kind == "moe"
    if isinstance(layer.get("moe_layer_freq"), list):
        return bool(layer.entry("moe_layer_freq"))
    listing = next((name for name in ("moe_layers", "moe_layers_enum") if layer.get(name) is not None), "")
    return layer.is_listed_in(listing) if listing else None


def _by_rule(layer: Layer) -> bool:
    for name, value in layer.items() if not layer.is_complete else ():
        if value and name not in _UNDERSTOOD and _MAY_PLACE_EXPERTS.search(name):
            raise layer.refusal(f"kvbench cannot tell from its {name} which layers have experts; list mlp_layer_types")
    number = layer.number
    last = layer.count if layer.get("moe_layer_end_index") in (None, -1) else layer.size("moe_layer_end_index")
    # LongCat has one set of experts for two attentions.
    period = 2 if layer.family == "longcat_flash" else layer.size("expert_layer_period", "moe_layer_freq") or 1
    return (
        layer.size(*_DENSE_AT_FIRST) <= number <= last
        and (number + 1) % (layer.size(*_PERIODS) or 1) == 0
        and number % period == layer.size("expert_layer_offset")
        and not layer.is_listed_in("mlp_only_layers")
    )


def has_experts(layer: Layer) -> bool:
    try:
        picks = gates.experts_of(layer)
    except Unsupported:
        if not layer.size(*gates.EXPERTS) and layer.size(*gates.TOP_K) > 1:
            raise layer.refusal("it picks experts, but does not state its num_experts") from None
        return False
    if "top_k" not in picks and "top_k" not in layer.explicit:
        raise layer.refusal(f"it has experts, but does not state its {gates.TOP_K[0]}")
    if layer.family == "jetmoe":
        raise Unsupported("its model_type, jetmoe, has experts in its attention too")
    listed = _by_list(layer)
    return _by_rule(layer) if listed is None else listed


def has_shared_expert(layer: Layer) -> bool:
    return bool(layer.size(*_SHARED)) or layer.family in _ALWAYS_SHARED


def gate_in(layer: Layer) -> dict[str, Any]:
    try:
        gate = gates.whole_gate_of(layer)
    except Unsupported as error:
        raise Unsupported(f"{error}; --set method=... times another in its place") from None
    # Engines keep the logits of a gate with a bias in fp32.
    return gate.axes | gate.presets | {"dtype": "fp32" if gate.presets else "bf16"}
