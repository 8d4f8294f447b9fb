"""What a model's config says of its rotary embedding, and of the norms before it."""

from typing import Any

from kvbench.core.declare import Unsupported
from kvbench.core.model_config import ModelAxes, ModelConfig
from kvbench.core.model_layers import Layer, StepShare
from kvbench.ops._kv.layers import is_rotated, reuses_a_cache, rope_fields, states_rotation
from kvbench.ops._kv.op import cache_shape_of

# What configs leave to their family's code. A name stands for every model_type that begins with it.
_NORMED = (
    *("afmoe", "apertus", "beam", "deepseek_v4", "diffusion_gemma", "doge", "dots1", "ergo", "exaone4", "exaone_moe"),
    *("flint", "gemma3", "gemma4", "hunyuan_v", "hy_v3", "kolibri1", "laguna", "lara_mini", "lfm2", "lfm3", "mellum"),
    *("minimax_m3", "muse_", "nanochat", "qwen3", "qwen4", "step3p5"),
)
_NORMED_OTHERWISE = ("cohere", "minimax_m2")  # their use_qk_norm is no RMS norm of one head
_INTERLEAVED = (
    *("codegen", "cohere", "cohere2", "cohere2_moe", "deepseek_v4", "ergo", "ernie4_5", "ernie4_5_moe"),
    *("ernie4_5_vl_moe_text", "glm", "glm4", "glm4v_text", "glm_ocr_text", "gptj", "helium", "llama4_text"),
)


def _rotated(model: ModelConfig, head_dim: int) -> int:
    if stated := model.size("rotary_dim", "qk_rope_head_dim"):
        return stated
    fields = rope_fields(model) or model
    if fields.get("rope_type") == "proportional":  # its table spans the head, and turns some pairs by no angle
        return head_dim
    share = fields.get("partial_rotary_factor") or fields.get("rotary_pct") or 1
    if isinstance(model, Layer) and model.get("partial_rotary_factors"):
        share = model.entry("partial_rotary_factors")
    if type(share) not in (int, float) or not 0 < share <= 1:
        raise Unsupported("its partial_rotary_factor is no number from 0 to 1")
    return int(head_dim * share)


def _variant(model: ModelConfig) -> dict[str, Any]:
    stated = model.get("use_qk_norm") or model.get("qk_norm_type") == "qwen3"
    normed = (stated and model.family not in _NORMED_OTHERWISE) or model.family.startswith(_NORMED)
    latent = bool(model.size("kv_lora_rank"))
    interleaved = model.family in _INTERLEAVED or (latent and model.family != "minicpm3")
    return {
        "norm": "both" if normed and not latent else "none",  # MLA norms its latent, before it is a head
        "interleaved": bool(model.get("rope_interleave", interleaved)),
    }


def _axes(model: ModelConfig) -> ModelAxes:
    cache = cache_shape_of(model)
    head_dim = cache.axes["head_dim"]
    rotated = _rotated(model, head_dim)
    start = head_dim - rotated if cache.axes["k_only"] else 0  # a row that is also V is rotated at its end
    axes = {
        "group": model.share(model.attention_heads()) // cache.axes["heads"],
        "rope_start": start,
        "rotary": None if start + rotated == head_dim else rotated,
    }
    return ModelAxes(cache.axes | axes, _variant(model), cache.remark)


def rotation_of(model: ModelConfig) -> ModelAxes:
    if not states_rotation(model):
        raise Unsupported("it states no rotary embedding")
    return _axes(model)


def share_of(layer: Layer) -> StepShare | str | None:
    if not layer.attends:
        return None
    if reuses_a_cache(layer):
        return "the cache is an earlier layer's, so nothing is written, and any rotation of Q is left out"
    if not is_rotated(layer):
        return None
    taken = _axes(layer)
    remark = "" if states_rotation(layer) else "a rotary embedding is timed, though the config states no rope_theta"
    return StepShare(taken.axes | taken.presets, batch_axis="tokens", context_axis="context", remark=remark)
