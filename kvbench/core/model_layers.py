"""A model's layers, each as a config of its own, and an op's share of a decoding step in one of them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from kvbench.core.model_config import HEADS, ModelConfig

MOST_LAYERS = 4096
LAYERS = ("decoder_layers", "num_decoder_layers", "num_hidden_layers", "n_layer", "n_layers", "num_layers", "layers")
FULL, WINDOWED, CHUNKED = "full_attention", "sliding_attention", "chunked_attention"
RECURRENT, CONVOLUTION, CROSS = "linear_attention", "conv", "cross_attention"

_TYPE_LISTS = ("layer_types", "layers_block_type", "attention_layers")
_SAME_TYPES = {
    **dict.fromkeys(["attention", "global", "hybrid"], FULL),
    **dict.fromkeys(["local", "hybrid_sliding"], WINDOWED),
    **dict.fromkeys(["mamba", "recurrent"], RECURRENT),
}
_WITHOUT_A_CACHE = (RECURRENT, CONVOLUTION, CROSS, "moe", "mlp")
# Each family's class makes a list of layer types from such fields, by a rule of its own.
_PATTERNS = re.compile(
    r"_pattern$|every_n_layers|attention_interval|^attn_layer|attn_idxs|attn_type_list|^block_(types|configs)"
    r"|^(linear|mamba|ssm)_|attention_chunk_size|attention_types|layer_group_size|^index(er)?_|compress_rat"
    r"|sparse_attention"
)
_WINDOWED_THROUGHOUT = ("", "ministral3", "mistral", "mixtral", "phi3", "phimoe", "starcoder2")
_LOOPS = ("n_recurrent_loops", "loop_num_passes", "loop_num", "total_ut_steps")


class CacheUse(NamedTuple):
    token_bytes: int
    most_tokens: int | None  # that a request needs kept; None is all of them


@dataclass(frozen=True)
class StepShare:
    """One call of an op in one layer. The step gives the values of `batch_axis` and `context_axis`."""

    axes: dict[str, Any]
    batch_axis: str
    context_axis: str = ""
    label: str = ""  # tells it from the op's calls in other layers
    remark: str = ""  # how the layer's call differs from the case
    cache: Callable[[Any], CacheUse] | None = None  # of a case, where the layer has a KV cache of its own


class Layer(ModelConfig):
    """The model's fields, with those replaced that differ in this layer."""

    def __init__(self, model: ModelConfig, number: int, count: int, kind: str) -> None:
        super().__init__(model | _own_fields(model, number, kind), model.name, model.tp, model.explicit, model.stated)
        self.number, self.count, self.kind = number, count, kind
        if self.size("qk_rope_head_dim") and self.get("no_rope_layers") and not self.entry("no_rope_layers"):
            self["qk_rope_head_dim"] = 0  # it caches the latent alone

    @property
    def attends(self) -> bool:
        """Whether it attends to the request's earlier tokens."""
        return self.kind not in _WITHOUT_A_CACHE

    def _one_value(self, values: list[Any]) -> Any:
        return values[self.number] if len(values) >= self.count else super()._one_value(values)

    def entry(self, name: str) -> Any:
        """Its own, in a list with one for each layer. Some lists go on to the layers of a draft model."""
        values = self.get(name)
        if not isinstance(values, list) or len(values) < self.count:
            raise self.bad_field(name, f"a list with an entry for each of its {self.count} layers")
        return values[self.number]

    def is_listed_in(self, name: str) -> bool:
        return self.number in _numbers(self, name)


def _numbers(model: ModelConfig, name: str) -> list[int]:
    numbers = model.get(name) or []
    if isinstance(numbers, str) and re.fullmatch(r"\d{1,9}(, *\d{1,9})*", numbers):
        return [int(number) for number in numbers.split(",")]
    if not isinstance(numbers, list) or any(type(number) is not int for number in numbers):
        raise model.bad_field(name, "a list of layers' numbers")
    return numbers


def _listed_fields(model: ModelConfig, number: int) -> dict[str, Any]:
    """From transformers' own way of saying that layers differ."""
    listed = model.get("per_layer_config") or {}
    if not isinstance(listed, dict) or not all(key.isdigit() and isinstance(listed[key], dict) for key in listed):
        raise model.bad_field("per_layer_config", "the fields that differ, by layer number")
    fields: dict[str, Any] = next((listed[key] for key in listed if key.lstrip("0") == str(number).lstrip("0")), {})
    if fields.get("skip"):
        raise model.refusal(f"its per_layer_config skips a part of layer {number}, which kvbench cannot follow")
    return dict(fields)


def _own_fields(model: ModelConfig, number: int, kind: str) -> dict[str, Any]:
    own = {}
    if kind == WINDOWED:
        if model.family == "mimo_v2_flash":  # its code doubles them
            own["num_key_value_heads"] = 2 * model.size("num_key_value_heads")
        if isinstance(other := model.get("attention_other_setting"), dict):
            own |= other
        own |= {name.removeprefix("swa_"): value for name, value in model.items() if name.startswith("swa_") and value}
    elif kind == FULL:
        if model.get("global_head_dim"):
            own["head_dim"] = model["global_head_dim"]
        if model.get("num_global_key_value_heads") and model.get("attention_k_eq_v"):
            own["num_key_value_heads"] = model["num_global_key_value_heads"]
    if model.get("num_attention_heads_per_layer"):
        own[HEADS[0]] = model["num_attention_heads_per_layer"]
    return own | _listed_fields(model, number)


def _count(model: ModelConfig) -> int:
    # Each of LongCat's layers attends twice.
    count = 2 * model.size("num_layers") if model.family == "longcat_flash" else model.size(*LAYERS)
    if not count:
        raise model.refusal("it does not state its num_hidden_layers")
    if count > MOST_LAYERS:
        raise model.refusal(f"its num_hidden_layers is past the limit of {MOST_LAYERS}")
    for name in _LOOPS:
        if model.size(name) > 1:
            raise model.refusal(f"its {name} runs some layers more than once, which kvbench cannot count")
    return count


def _uniform_kind(model: ModelConfig) -> str:
    """Of a config that does not list its layers' types."""
    has_window = model.size("sliding_window") and model.get("use_sliding_window") is not False
    doubts = [name for name, value in model.items() if value and _PATTERNS.search(name)]
    doubts += [name for name in ("global_head_dim", "swa_head_dim", "swa_num_key_value_heads") if model.get(name)]
    if has_window and not model.is_complete and model.family not in _WINDOWED_THROUGHOUT:
        doubts.append("sliding_window")
    if doubts:
        raise model.refusal(f"it has {doubts[0]}, but no layer_types to say which layers that concerns")
    return WINDOWED if has_window else FULL


def _kinds(model: ModelConfig, count: int) -> list[str]:
    if name := next((name for name in _TYPE_LISTS if model.get(name)), ""):
        listed = model[name]
        if not isinstance(listed, list) or len(listed) < count or not all(isinstance(kind, str) for kind in listed):
            raise model.bad_field(name, f"a list with a type for each of its {count} layers")
        kinds = [_SAME_TYPES.get(kind) or str(kind) for kind in listed[:count]]
        if model.family == "recurrent_gemma":  # its "attention" always has a window
            kinds = [WINDOWED if kind == FULL else kind for kind in kinds]
    else:
        kinds = [_uniform_kind(model)] * count
    crossing = _numbers(model, "cross_attention_layers")
    return [CROSS if number in crossing else kind for number, kind in enumerate(kinds)]


def layers_of(model: ModelConfig) -> list[Layer]:
    """Raises UsageError, naming the field, if the config does not settle what each layer is."""
    count = _count(model)
    return [Layer(model, number, count, kind) for number, kind in enumerate(_kinds(model, count))]
