"""What a model's config says of its attention, and of the cache that this reads."""

from typing import Any

from kvbench.core.declare import Unsupported
from kvbench.core.formats import GROUP, SCHEMES
from kvbench.core.model_config import KV_HEADS, ModelAxes, ModelConfig
from kvbench.core.model_layers import (
    CHUNKED,
    CONVOLUTION,
    CROSS,
    FULL,
    RECURRENT,
    WINDOWED,
    CacheUse,
    Layer,
    StepShare,
)
from kvbench.core.tensors import DTYPES
from kvbench.ops._kv.layers import has_alibi, reuses_a_cache
from kvbench.ops._kv.op import cache_shape_of
from kvbench.ops.paged_attention.axes import PagedAxes

_LABELS = {FULL: "full", WINDOWED: "windowed", CHUNKED: "chunked"}
_WINDOWS = {
    WINDOWED: ("sliding_window", "sliding_window_size", "window_size"),
    CHUNKED: ("attention_chunk_size",),
}
_IN_PLACE_OF_ATTENTION = {
    RECURRENT: "a recurrent state takes the place of attention; its time and memory are left out",
    CONVOLUTION: "a convolution takes the place of attention; its time and memory are left out",
    CROSS: "attention is to another input; its time and memory are left out",
}
_WITH_SINKS = ("deepseek_v4", "flint", "gpt_oss", "granite_swa", "granitemoe_swa", "hy_v4", "hy_v4_vl_text")
# They attend twice, to keys that they choose, or with terms that depend on the query.
_UNLIKE_THE_OP = (
    *("big_bird", "diffllama", "doge", "inkling2_loop_text", "inkling2_text", "inkling_text"),
    *("reformer", "xlnet"),
)


def _shape(model: ModelConfig) -> ModelAxes:
    cache = cache_shape_of(model)
    axes = cache.axes | {"group": model.share(model.attention_heads()) // cache.axes["heads"]}
    if latent := model.size("kv_lora_rank"):
        axes["v_head_dim"] = latent
    return ModelAxes(axes, remark=cache.remark)


def attention_of(model: ModelConfig) -> ModelAxes:
    shape, window = _shape(model), model.size("sliding_window")
    if not window or model.get("use_sliding_window") is False:
        return shape
    remarks = shape.remark, f"for its windowed layers, add --set window={window}"
    return ModelAxes(shape.axes, remark="; ".join(filter(None, remarks)))


def _cache_use(case: PagedAxes) -> CacheUse:
    rows = [case.head_dim] if case.k_only else [case.head_dim, case.v_dim]
    if case.quant == "none":
        head_bytes = sum(rows) * DTYPES[case.dtype][1]
    else:
        scheme = SCHEMES[case.quant]
        scales = sum(rows) // GROUP if scheme.rule == "group" else 4 * len(scheme.stored) * len(rows)
        head_bytes = sum(rows) // scheme.per_byte + scales
    return CacheUse(case.heads * head_bytes, case.window)


def _scoring(layer: Layer, head_dim: int) -> dict[str, Any]:
    window = None
    if layer.kind in _WINDOWS and not (window := layer.size(*_WINDOWS[layer.kind])):
        raise layer.refusal(f"it has {layer.kind} layers, but no {_WINDOWS[layer.kind][0]}")
    windowed_sinks = layer.family == "mimo_v2_flash" and layer.kind == WINDOWED
    return {
        "window": window,
        "scale": round(head_dim**-0.5, 4),
        "softcap": layer.get("attn_logit_softcapping") or None,
        "sinks": layer.family in _WITH_SINKS or windowed_sinks,
        "alibi": has_alibi(layer),
    }


def _remark(layer: Layer) -> str:
    if layer.kind == CHUNKED:
        return "chunked attention is timed at the end of a chunk, where it costs most"
    if layer.get("is_encoder_decoder") or layer.get("add_cross_attention"):
        return "attention to the encoder's output is left out, and so is its cache"
    if not layer.size(*KV_HEADS) and layer.kv_share() > 1 and not layer.is_complete:
        return "each attention head has its own K and V, as the config states no num_key_value_heads"
    return ""


def share_of(layer: Layer) -> StepShare | str | None:
    if not layer.attends:
        return _IN_PLACE_OF_ATTENTION.get(layer.kind)
    if layer.kind not in _LABELS:
        raise Unsupported(f"its layer_types has {layer.kind[:60]}, which that op does not compute")
    if layer.family in _UNLIKE_THE_OP:
        raise Unsupported(f"its model_type, {layer.family}, attends in a way that that op does not compute")
    axes = _shape(layer).axes
    return StepShare(
        axes | _scoring(layer, axes["head_dim"]) | {"lengths": "equal"},
        batch_axis="seqs",
        context_axis="seq_len",
        label=_LABELS[layer.kind],
        remark=_remark(layer),
        cache=None if reuses_a_cache(layer) else _cache_use,
    )
