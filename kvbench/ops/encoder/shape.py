"""An encoder's architecture, read from a Hugging Face config, and the weights that it has."""

from dataclasses import dataclass
from typing import Any

from kvbench.core.errors import UsageError

_T5 = {
    "model_type": "t5",
    "d_model": 512,
    "d_kv": 64,
    "num_heads": 8,
    "d_ff": 2048,
    "num_layers": 6,
    "vocab_size": 32128,
}
_T5_TINY = _T5 | {"d_model": 48, "d_kv": 16, "num_heads": 4, "d_ff": 96, "num_layers": 2, "vocab_size": 99}
_BART = {"model_type": "bart", "d_model": 1024, "encoder_attention_heads": 16, "encoder_ffn_dim": 4096}
_BART |= {"encoder_layers": 12, "vocab_size": 50264, "max_position_embeddings": 1024}
_BART_TINY = _BART | {"d_model": 64, "encoder_attention_heads": 4, "encoder_ffn_dim": 96, "encoder_layers": 3}
_BART_TINY |= {"vocab_size": 99}
# Keys that most checkpoints leave at their defaults, so that an implementation may not read them.
_T5_ODD = {"relative_attention_num_buckets": 16, "relative_attention_max_distance": 20, "layer_norm_epsilon": 0.01}
SEEDED: dict[str, dict[str, Any]] = {
    "seeded:t5-tiny": _T5_TINY,
    "seeded:t5-gated-tiny": _T5_TINY | {"feed_forward_proj": "gated-gelu"},
    "seeded:t5-odd-tiny": _T5_TINY | _T5_ODD,
    "seeded:t5-loud-tiny": _T5_TINY,
    "seeded:t5-small": _T5,
    "seeded:bart-tiny": _BART_TINY,
    "seeded:bart-odd-tiny": _BART_TINY | {"scale_embedding": True, "activation_function": "relu"},
    "seeded:bart-loud-tiny": _BART_TINY,
    "seeded:bart-large": _BART,
}
BART_POSITION_OFFSET = 2
_MOST_LAYERS = 1024
# transformers has several names for one function.
_ACTIVATIONS = {
    "relu": "relu",
    **dict.fromkeys(["gelu", "gelu_python"], "gelu"),
    **dict.fromkeys(["gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_accurate"], "gelu_new"),
}


@dataclass(frozen=True)
class Shape:
    family: str  # t5 or bart
    vocabulary: int
    hidden: int
    heads: int
    head_dim: int
    inner: int
    layers: int
    activation: str
    gated: bool = False
    epsilon: float = 1e-5
    buckets: int = 0
    max_distance: int = 0
    positions: int = 0  # 0: no limit
    embedding_scale: float = 1.0

    def weights(self) -> dict[str, tuple[int, ...]]:
        """Every weight's shape, by its name under `encoder.`"""
        hidden, inner, width = self.hidden, self.inner, self.heads * self.head_dim
        found: dict[str, tuple[int, ...]] = {"embed_tokens.weight": (self.vocabulary, hidden)}
        if self.family == "t5":
            found["block.0.layer.0.SelfAttention.relative_attention_bias.weight"] = (self.buckets, self.heads)
            found["final_layer_norm.weight"] = (hidden,)
            parts: dict[str, tuple[int, ...]] = {f"0.SelfAttention.{name}": (width, hidden) for name in "qkv"}
            parts |= {
                f"1.DenseReluDense.{name}": (inner, hidden) for name in (("wi_0", "wi_1") if self.gated else ("wi",))
            }
            parts |= {"0.SelfAttention.o": (hidden, width), "1.DenseReluDense.wo": (hidden, inner)}
            parts |= {"0.layer_norm": (hidden,), "1.layer_norm": (hidden,)}
            return found | {
                f"block.{n}.layer.{part}.weight": size for n in range(self.layers) for part, size in parts.items()
            }
        found["embed_positions.weight"] = (self.positions + BART_POSITION_OFFSET, hidden)
        parts = {f"self_attn.{name}_proj": (hidden, hidden) for name in ("q", "k", "v", "out")}
        parts |= {
            "fc1": (inner, hidden),
            "fc2": (hidden, inner),
            "self_attn_layer_norm": (hidden,),
            "final_layer_norm": (hidden,),
        }
        modules = {f"layers.{n}.{part}": size for n in range(self.layers) for part, size in parts.items()}
        for module, size in (modules | {"layernorm_embedding": (hidden,)}).items():
            found |= {f"{module}.weight": size, f"{module}.bias": size[:1]}
        return found


def _size(config: dict[str, Any], key: str, default: int | None = None) -> int:
    value = config.get(key, default)
    if not isinstance(value, int) or value < 1:
        raise UsageError(f"{key} is {value!r}, but must be a positive whole number")
    return value


def _activation(config: dict[str, Any], key: str, default: str) -> str:
    name = config.get(key) or default
    if str(name) not in _ACTIVATIONS:
        raise UsageError(f"the activation is {name!r}, but {key} must be relu, gelu or gelu_new")
    return _ACTIVATIONS[name]


def shape_of(config: dict[str, Any]) -> Shape:
    family = config.get("model_type")
    if family not in ("t5", "bart"):
        raise UsageError(f"model_type is {family!r}, but must be t5 or bart")
    hidden = _size(config, "d_model")
    common = family, _size(config, "vocab_size"), hidden
    if family == "t5":
        projection = str(config.get("feed_forward_proj", "relu"))
        implied = "gelu_new" if projection == "gated-gelu" else projection.removeprefix("gated-")
        gated = config.get("is_gated_act")  # this and dense_act_fn win over feed_forward_proj, as in transformers
        shape = Shape(
            *common,
            heads=_size(config, "num_heads"),
            head_dim=_size(config, "d_kv"),
            inner=_size(config, "d_ff"),
            layers=_size(config, "num_layers"),
            activation=_activation(config, "dense_act_fn", implied),
            gated=projection.startswith("gated-") if gated is None else bool(gated),
            epsilon=config.get("layer_norm_epsilon", 1e-6),
            buckets=_size(config, "relative_attention_num_buckets", 32),
            max_distance=_size(config, "relative_attention_max_distance", 128),
        )
    else:
        shape = Shape(
            *common,
            heads=(heads := _size(config, "encoder_attention_heads")),
            head_dim=hidden // heads,
            inner=_size(config, "encoder_ffn_dim"),
            layers=_size(config, "encoder_layers"),
            activation=_activation(config, "activation_function", "gelu"),
            positions=_size(config, "max_position_embeddings"),
            embedding_scale=hidden**0.5 if config.get("scale_embedding") else 1.0,
        )
    if shape.layers > _MOST_LAYERS:
        raise UsageError(f"it has {shape.layers} layers, past the limit of {_MOST_LAYERS}")
    return shape
