"""The gates of real models, and of a Hugging Face config."""

from typing import Any, NamedTuple

from kvbench.core.declare import Unsupported
from kvbench.core.model_config import ModelAxes, ModelConfig

_SIGMOID = {"method": "sigmoid_topk", "dtype": "fp32", "bias": "small", "normalize": True}
GATES: dict[str, dict[str, Any]] = {
    "DeepSeek-V3": {"experts": 256, "top_k": 8, **_SIGMOID, "groups": 8, "top_groups": 4, "scale": 2.5},
    "Kimi K2": {"experts": 384, "top_k": 8, **_SIGMOID, "scale": 2.827},
    "Qwen3-Next": {"experts": 512, "top_k": 10, "method": "softmax_topk", "normalize": True},
    "gpt-oss-120b": {"experts": 128, "top_k": 4},
}
EXPERTS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
TOP_K = (
    *("num_experts_per_tok", "num_experts_per_token", "experts_per_token"),
    *("moe_top_k", "moe_topk", "moe_k", "top_k_experts", "num_selected_experts"),
)
_SCORING = ("scoring_func", "score_function", "score_func", "moe_router_activation", "moe_router_activation_func")
_NORMALIZE = ("norm_topk_prob", "moe_renormalize", "route_norm", "norm_expert_weight")
_SCALE = (
    *("routed_scaling_factor", "route_scale", "router_scaling_factor"),
    *("moe_routed_scaling_factor", "moe_router_scaling_factor"),
)


class _Router(NamedTuple):
    method: str
    normalize: bool = False  # where the config does not say
    biased: bool = False
    grouped: bool = False  # by the sum of a group's best two, if the config has groups


# What configs leave to their family's code.
_ROUTERS = {
    family: router
    for router, families in (
        (
            _Router("topk_softmax"),
            "aria_text gpt_oss granitemoe granitemoe_swa granitemoehybrid granitemoeshared jetmoe",
        ),
        (_Router("topk_sigmoid"), "llama4_text"),
        (
            _Router("softmax_topk"),
            "deepseek_ocr2_text deepseek_v2 flex_olmo jamba olmoe qwen2_moe qwen3_moe unlimited_ocr_text",
        ),
        (
            _Router("softmax_topk", normalize=True),
            "dbrx diffusion_gemma_text gemma4_text hunyuan_v1_moe lara_mini mellum minimax mixtral qwen3_5_moe_text "
            "qwen3_next qwen3_omni_moe_text qwen3_vl_moe_text qwen4_exp_text qwen4_moe_text",
        ),
        (_Router("softmax_topk", normalize=True, grouped=True), "mistral4 mistral_large4_text"),
        (_Router("softmax_topk", biased=True), "longcat_flash"),
        (_Router("softmax_topk", normalize=True, biased=True), "ernie4_5_moe ernie4_5_vl_moe_text"),
        (_Router("sigmoid_topk", normalize=True), "flint"),
        (
            _Router("sigmoid_topk", normalize=True, biased=True, grouped=True),
            "afmoe axk1 axk2 bailing_hybrid beam deepseek_v3 deepseek_v32 dots1 dots3_note_text ergo exaone_moe "
            "glm4_moe glm4_moe_lite glm4v_moe_text glm5_next_text glm_moe_dsa hy_v3 hy_v4 hy_v4_vl_text "
            "inkling2_loop_text inkling2_text kimi_k2 kimi_linear laguna lfm2_moe mimo_v2_flash minicpm5_moe "
            "minimax_m2 minimax_m3_vl_text muse_spark_text nemotron_h param2moe sarvam_mla sarvam_moe solar_open "
            "step3p5",
        ),
    )
    for family in families.split()
}
# For a config that states its scoring function, where that is not its family's.
_BY_SCORING = {"softmax": _Router("softmax_topk"), "sigmoid": _Router("sigmoid_topk", biased=True, grouped=True)}
# These rank or weigh their experts in a way of their own, whatever scoring function they state.
_UNLIKE_ANY = ("doge", "inkling_text", "kolibri1", "kolibri1_1", "phimoe", "zaya")


def _first(model: ModelConfig, names: tuple[str, ...]) -> str:
    return next((name for name in names if model.get(name) is not None), "")


def experts_of(model: ModelConfig) -> dict[str, Any]:
    """The router's outputs and picks."""
    if (experts := model.size(*EXPERTS)) < 2 or False in (model.get("enable_moe_block"), model.get("is_moe")):
        raise Unsupported("it has no experts")
    # A router may also pick an expert that does nothing: LongCat has many of those, and Zaya one.
    experts += 1 if model.family == "zaya" else model.size("zero_expert_num")
    top_k = model.size(*TOP_K)
    return {"experts": experts, "top_k": top_k} if top_k else {"experts": experts}


def _groups(model: ModelConfig, router: _Router) -> int:
    """DeepSeek-V2 ranks a group by its best expert alone, which is no method of the op's."""
    groups = model.size("n_group", "num_expert_group") or 1
    if router.grouped or groups == 1:
        return groups
    if model.get("topk_method") == "greedy":
        return 1
    raise _unknown(model, "topk_method" if model.get("topk_method") else "n_group")


def _unknown(model: ModelConfig, name: str) -> Unsupported:
    said = f"{name} is {str(model[name])[:60]}" if model.get(name) else f"it has no {name}"
    return Unsupported(f"its routing method is not one that kvbench knows ({said})")


def _router(model: ModelConfig) -> _Router:
    router = _ROUTERS.get(model.family)
    if name := _first(model, _SCORING):
        scoring = str(model[name])
        if scoring not in _BY_SCORING:
            raise _unknown(model, name)
        if router is None or router.method != f"{scoring}_topk":
            router = _BY_SCORING[scoring]._replace(normalize=bool(router and router.normalize))
    elif model.get("expert_selection_fn") in ("softmax", "sigmoid"):  # Cohere's, which follows the choice
        router = _Router(f"topk_{model['expert_selection_fn']}")
    if router is None or model.family in _UNLIKE_ANY:
        raise _unknown(model, "model_type" if model.family else _SCORING[0])
    if model.get("moe_router_logit_softcapping"):
        raise _unknown(model, "moe_router_logit_softcapping")
    if "moe_normalize_expert_weights" in model:  # DBRX divides by this norm of the weights
        if model["moe_normalize_expert_weights"] not in (None, 1):
            raise _unknown(model, "moe_normalize_expert_weights")
        router = router._replace(normalize=model["moe_normalize_expert_weights"] == 1)
    if name := _first(model, _NORMALIZE):
        router = router._replace(normalize=model[name] or False)
    return router._replace(biased=router.biased and model.get("use_expert_bias") is not False)


def whole_gate_of(model: ModelConfig) -> ModelAxes:
    """Raises Unsupported if the method is not known. If `--set` gives one, the rest of the gate would not suit it."""
    axes = experts_of(model)
    if "method" in model.explicit:
        return ModelAxes(axes)
    router = _router(model)
    groups = _groups(model, router)
    axes |= {"method": router.method, "normalize": router.normalize and router.method != "topk_softmax"}
    axes |= {"scale": model.get(_first(model, _SCALE)) or 1.0, "groups": groups}
    axes |= {"top_groups": 1 if groups == 1 else model.size("topk_group") or groups}
    # How large a bias is, is the case's business: the suites find faults with large ones.
    return ModelAxes(axes, presets={"bias": "small"}) if router.biased else ModelAxes(axes | {"bias": "none"})


def gate_of(model: ModelConfig) -> ModelAxes:
    """Where the method is not known, the experts alone."""
    axes = experts_of(model)
    try:
        return whole_gate_of(model)
    except Unsupported as error:
        return ModelAxes(axes, remark=f"{error}, so the sweep's own stay")
