"""Every decoder family in the installed transformers, held against the modules that transformers builds for it."""

import gc
import importlib
import inspect
import json
import re
from contextlib import suppress
from functools import cache

import pytest
import torch
import transformers
from helpers import OPS
from transformers.models.auto import modeling_auto

from kvbench.core.declare import Unsupported
from kvbench.core.errors import OpError, UsageError
from kvbench.core.model_layers import StepShare, layers_of
from kvbench.run.find import baseline_of
from kvbench.sweep.model import model_shapes
from kvbench.sweep.model_classes import language_model

CAUSAL = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
FAMILIES = list(CAUSAL | modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES)
# Enough for each family's pattern of layers to show.
LAYERS = 6
# Some classes have no default for a size that their model needs.
SIZES = {
    "head_dim": 64,
    "num_key_value_heads": 4,
    "num_experts_per_tok": 2,
    "top_k_experts": 2,
    "n_routed_experts": 16,
    "n_shared_experts": 1,
    "num_experts": 16,
}
CHANGES = {
    "dbrx": {"attn_config": {"kv_n_heads": 4, "rope_theta": 1e4}},
    "gemma3n_text": {"num_hidden_layers": 10, "num_kv_shared_layers": 3},
    "gemma4_text": {"enable_moe_block": True, "moe_intermediate_size": 8, "attention_k_eq_v": True},
    "glm4_moe": {"head_dim": 128},
    "glm4v_moe_text": {"head_dim": 128},
    "hunyuan_v1_moe": {"num_experts": 16, "moe_topk": 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * (LAYERS // 2)},
    "muse_spark_text": {"output_multiplier": 1.0},  # it scales the logits, before any gate
    "qwen3_omni_moe_text": {"head_dim": 128},
}
# HRM runs each of its layers several times, and the others are no language models.
NOT_BUILT = ("hrm_text", "pi0", "pi05")
O_PROJECTIONS = ("o_proj", "out_proj", "c_proj", "dense", "Wo")
FUSED_PROJECTIONS = ("qkv_proj", "query_key_value", "Wqkv", "c_attn")


def shortened(config):
    """With few layers, and with the sizes that it lacks."""
    lacking = {name: size for name, size in SIZES.items() if vars(config).get(name, size) is None}
    changes = lacking | CHANGES.get(config.model_type, {})
    for fields in {"num_hidden_layers": LAYERS} | changes, changes:
        with suppress(Exception):
            return type(config)(**fields)
    return config


def network_of(config):
    name = type(config).__module__.replace("configuration_", "modeling_")
    try:
        classes = [kind for kind in vars(importlib.import_module(name)).values() if inspect.isclass(kind)]
        classes = [kind for kind in classes if getattr(kind, "config_class", None) is type(config)]
        classes = [kind for kind in classes if "PreTrained" not in kind.__name__]
    except ModuleNotFoundError:  # it has another family's code
        classes = [getattr(transformers, CAUSAL[config.model_type])]
    with torch.device("meta"):
        return max(classes, key=lambda kind: bool(re.search("CausalLM|LMHead", kind.__name__)))(config)


def read(config):
    return language_model(json.loads(config.to_json_string()), config.model_type, 1, ())[0]


@pytest.fixture(scope="module", autouse=True)
def without_collecting():
    """Importing hundreds of modules sets off collections that find nothing."""
    gc.disable()
    yield
    gc.enable()


@cache
def configs():
    """Each family's whole config, at its defaults."""
    found = {}
    for family in FAMILIES:
        with suppress(Exception):  # a few cannot be made without arguments
            found[family] = transformers.CONFIG_MAPPING[family]()
    return found


@pytest.fixture(scope="module")
def built():
    """By family: its layers as kvbench reads them, and its network, without weights."""
    found = {}
    texts = (config.get_text_config(decoder=True) for config in configs().values() if not config.is_encoder_decoder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transformers.PreTrainedModel, "post_init", lambda _: None)
        for kind in torch.nn.Linear, torch.nn.Embedding, torch.nn.LayerNorm, torch.nn.Conv1d:
            patch.setattr(kind, "reset_parameters", lambda _: None)
        for family, config in {config.model_type: config for config in texts}.items():
            if family in NOT_BUILT or (getattr(config, "is_decoder", True) is False and "neox" not in family):
                continue
            config = shortened(config)
            try:
                network = network_of(config)
            except Exception:  # its defaults do not make a model
                continue
            with suppress(UsageError):
                found[family] = layers_of(read(config)), network
    return found


def calls(op, layers):
    """The axes of the op's calls in these layers; None if it says that it cannot tell them."""
    try:
        shares = [OPS[op].from_layer(layer) for layer in layers]
    except OpError:
        raise
    except (Unsupported, UsageError):
        return None
    return [share for share in shares if isinstance(share, StepShare)]


def part(module, *names):
    return next((found for name in names if (found := getattr(module, name, None)) is not None), None)


def attentions_in(network):
    named = dict(network.named_modules())
    own = (name for name in named if not re.search(r"cross|vision|audio|encoder|depth|index|adapter|resampler", name))
    return [
        named[name]
        for name in own
        if re.search("Attention$|MLA$", type(named[name]).__name__)
        and not re.search("Lightning|Delta|TextLinear", type(named[name]).__name__)
        and part(named[name], "q_proj", "k_proj", "q_a_proj", "q_b_proj", *FUSED_PROJECTIONS)
    ]


def outputs(projection):
    """GPT-2's have their matrix transposed, and some others hold more than a matrix."""
    return getattr(projection, "nf", None) or next(len(one) for one in projection.parameters() if one.ndim == 2)


def heads_width(attention):
    """Of all heads' outputs together."""
    return next(part(attention, *O_PROJECTIONS).parameters()).shape[1]


def cached_values(attention):
    """How many values of a token the layer keeps."""
    if joint := part(attention, "kv_a_proj_with_mqa", "kv_proj"):
        return outputs(joint)
    if fused := part(attention, *FUSED_PROJECTIONS):
        return outputs(fused) - heads_width(attention)
    keys = part(attention, "k_proj")
    return outputs(keys) + outputs(part(attention, "v_proj") or keys) if keys else 0


def routers_in(network):
    named = network.named_modules()
    return [
        one
        for name, one in named
        if re.search("Router$|Gating$|Mo[Ee]V?1?Gate$", type(one).__name__) and "vision" not in name
    ]


def differences(built, compare, least):
    """`compare` returns what kvbench says and what is true, or None if either is not to be had."""
    pairs = {family: pair for family, (layers, network) in built.items() if (pair := compare(layers, network))}
    assert len(pairs) >= least
    return {family: (said, true) for family, (said, true) in pairs.items() if said != true}


def test_every_family_gives_shapes_or_names_a_field():
    refused = {}
    for family, config in configs().items():
        try:
            model = read(config)
            assert model.is_complete, family
            model_shapes(model, [OPS["kv_write"], OPS["moe_route"]], ["kv_write"])
        except OpError:
            raise
        except UsageError as error:
            refused[family] = str(error)
    assert refused.keys() >= {"mamba2", "xlstm"} and len(refused) < len(configs()) // 10
    assert not {family: words for family, words in refused.items() if not re.search(r"\w_\w", words.partition(":")[2])}


def test_each_layer_caches_what_its_projections_make(built):
    def compare(layers, network):
        attending, true = [layer for layer in layers if layer.attends], attentions_in(network)
        if not true or (writes := calls("rope_write", attending)) is None:
            return None
        rows = [share.axes for share in writes + calls("kv_write", attending)]
        widths = [row["head_dim"] + (0 if row["k_only"] else row["v_head_dim"] or row["head_dim"]) for row in rows]
        said = [row["heads"] * width for row, width in zip(rows, widths, strict=True)]
        true = sorted(filter(None, map(cached_values, true)))
        return true and (sorted(said), true)

    assert differences(built, compare, least=130) == {}


def test_each_layer_attends_with_its_own_heads_window_and_sinks(built):
    def compare(layers, network):
        true, shares = attentions_in(network), calls("paged_attention", layers)
        if not true or shares is None:
            return None
        shares = [share.axes for share in shares]
        widths = [axes["v_head_dim"] or axes["head_dim"] for axes in shares]
        if shares and shares[0]["k_only"]:  # each head's output is widened from the latent
            widths = [attention.v_head_dim for attention in true]
        said = [
            (axes["heads"] * axes["group"] * width, axes["sinks"]) for axes, width in zip(shares, widths, strict=False)
        ]
        true = [(heads_width(one), part(one, "sinks") is not None) for one in true]
        cache = transformers.DynamicCache(config=network.config).layers
        windows = {layer.sliding_window for layer in cache if hasattr(layer, "sliding_window")}
        if hasattr(network.config, "window_size"):  # GPT-Neo masks its window, and caches all
            windows = {network.config.window_size}
        return (len(shares), said, {axes["window"] for axes in shares} - {None}), (len(true), true, windows)

    assert differences(built, compare, least=110) == {}


def test_the_rotated_part_is_as_wide_as_the_familys_table(built):
    def compare(layers, network):
        tables = {
            2 * len(one)
            for name, one in network.named_buffers()
            if re.fullmatch(r"(model\.)?rotary_emb\.\w*inv_freq", name)
        }
        if not tables or not (shares := calls("rope_write", layers)):
            return None
        said = {share.axes["rotary"] or share.axes["head_dim"] - share.axes["rope_start"] for share in shares}
        return said, tables

    # Its class has rotary_dim, as the published config has, and its code reads only partial_rotary_factor.
    assert differences(built, compare, least=100).keys() <= {"minimax_m3_vl_text"}


def test_q_and_k_are_normed_where_the_family_norms_each_head(built):
    def compare(layers, network):
        if not (shares := calls("rope_write", layers)) or not (true := attentions_in(network)):
            return None
        norm = part(true[0], "q_norm", "q_layernorm", "query_layernorm", "qk_norm", "q_b_norm")
        weight = part(norm, "weight")
        per_head = "RMS" in type(norm).__name__ or "L2" in type(norm).__name__
        per_head &= weight is None or weight.shape == (shares[0].axes["head_dim"],)
        return shares[0].axes["norm"] == "both", per_head

    assert differences(built, compare, least=100) == {}


def test_the_layers_with_experts_are_those_with_a_router(built):
    def compare(layers, network):
        if (shares := calls("moe_combine", layers)) is None:
            return None
        shared = any(re.search(r"shared?_(expert|mlp)", name) for name, _ in network.named_parameters())
        # In older releases, some families' routers are bare matrices.
        routers = routers_in(network) or [name for name, _ in network.named_modules() if name.endswith(".router")]
        return (len(shares), any(share.axes["shared"] for share in shares)), (len(routers), shared)

    assert differences(built, compare, least=150) == {}


def routed_by(router, logits, bias):
    """Each token's weight for each expert. The router's matrix is made to pass the logits through."""
    router.to_empty(device="cpu").float().eval()
    for name, tensor in (*router.named_parameters(), *router.named_buffers()):
        tensor.data.zero_()
        if tensor.ndim == 2 and "weight" in name:
            tensor.data.fill_diagonal_(1)
            tokens = torch.nn.functional.pad(logits, (0, tensor.shape[1] - logits.shape[1]))
            assert len(tensor) == logits.shape[1]
        elif "correction_bias" in name:
            tensor.data.copy_(bias)
    takes_the_bias = any("bias" in name for name in inspect.signature(router.forward).parameters)
    with torch.no_grad():
        results = router(tokens[None] if "Afmoe" in type(router).__name__ else tokens, *[bias][:takes_the_bias])
    picks = next((one for one in results if one.dtype == torch.int64), None)
    if picks is None:  # Llama 4 returns a weight for every expert
        return results[0]
    weights = next(one for one in results if one.is_floating_point() and one.shape == picks.shape)
    return torch.zeros_like(logits).scatter(1, picks.view(len(logits), -1), weights.view(len(logits), -1).float())


def test_the_gate_picks_and_weighs_as_the_familys_router_does(built):
    def compare(layers, network):
        if not (shares := calls("moe_route", layers)) or not (routers := routers_in(network)):
            return None
        if layers[0].family in ("dbrx", "gemma4_text"):  # one's router stops at the logits, and the other's norms
            return None
        axes, random = shares[0].axes, torch.Generator().manual_seed(0)
        logits, bias = torch.randn(9, axes["experts"], generator=random), torch.rand(axes["experts"], generator=random)
        weights, ids = torch.empty(9, axes["top_k"]), torch.empty(9, axes["top_k"], dtype=torch.int32)
        options = {name: axes[name] for name in ("method", "normalize", "groups", "top_groups")} | {"scale": 1.0}
        options["biased_softmax"] = axes["method"] == "softmax_topk"
        baseline_of(OPS["moe_topk"])(logits, weights, ids, bias=None if axes["bias"] == "none" else bias, **options)
        said, true = torch.zeros_like(logits).scatter(1, ids.long(), weights), routed_by(routers[0], logits, bias)
        # Some families scale the weights, and others the sum that these give.
        scales = {getattr(one, "routed_scaling_factor", 1.0) for one in network.modules()}
        is_right = torch.allclose(said * axes["scale"], true, atol=1e-4)
        return is_right or (torch.allclose(said, true, atol=1e-4) and axes["scale"] in scales), True

    assert differences(built, compare, least=45) == {}
