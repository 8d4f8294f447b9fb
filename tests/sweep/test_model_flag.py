"""`--model` and `--tp`. The configs are those that transformers' own classes save."""

import json
from pathlib import Path

import pytest
import transformers
from helpers import OPS

from kvbench.core.errors import UsageError
from kvbench.sweep.bundled import bundled
from kvbench.sweep.plan import make_plan

LLAMA = {"model_type": "llama", "hidden_size": 8192, "num_attention_heads": 64, "num_key_value_heads": 8}
DEEPSEEK = "DeepseekV3Config"


@pytest.fixture
def plan(tmp_path):
    def make(config, *ops, suite=None, changes=None, **flags):
        if isinstance(config, str):
            getattr(transformers, config)(**changes or {}).save_pretrained(tmp_path)
        else:
            (tmp_path / "config.json").write_bytes(config if isinstance(config, bytes) else json.dumps(config).encode())
        (tmp_path / "c.yaml").write_text(json.dumps({"sweeps": [{"op": op} for op in OPS]}))
        return make_plan([bundled(suite) if suite else tmp_path / "c.yaml"], ops=ops, model=tmp_path, **flags)

    return make


def axes(plan, *names):
    return {tuple(getattr(job.case.axes, name) for name in names) for job in plan.jobs}


@pytest.mark.parametrize(
    ("config", "changes", "tp", "heads", "head_dim", "heads_per_kv"),
    [
        (LLAMA, {}, 1, 8, 128, 8),
        (LLAMA, {}, 4, 2, 128, 8),
        (LLAMA, {}, 16, 1, 128, 4),
        ("LlamaConfig", {}, 2, 16, 128, 1),
        ("MistralConfig", {"hidden_size": 5120, "head_dim": 128}, 1, 8, 128, 4),
        ("Qwen2Config", {"hidden_size": 896, "num_attention_heads": 14, "num_key_value_heads": 2}, 1, 2, 64, 7),
        ("GPT2Config", {}, 1, 12, 64, 1),
        ("GPTBigCodeConfig", {}, 2, 1, 64, 6),
        ("FalconConfig", {}, 1, 1, 64, 71),
        ("FalconConfig", {"new_decoder_architecture": True, "num_attention_heads": 8, "num_kv_heads": 4}, 1, 4, 568, 2),
        ("GptOssConfig", {}, 1, 8, 64, 8),
        ("T5Config", {"d_kv": 128}, 2, 4, 128, 1),
        ("BartConfig", {"decoder_attention_heads": 8}, 1, 8, 128, 1),
        ("Llama4Config", {}, 1, 8, 128, 5),
        ({"text_config": LLAMA | {"model_type": "gemma3_text"}}, {}, 1, 8, 256, 8),
        ({"d_model": 6144, "n_heads": 48, "attn_config": {"kv_n_heads": 8}}, {}, 1, 8, 128, 6),
        (DEEPSEEK, {}, 8, 1, 576, 16),
    ],
)  # fmt: skip
def test_a_rank_gets_its_share_of_the_cache(plan, config, changes, tp, heads, head_dim, heads_per_kv):
    made = plan(config, "kv_write", "kv_fill", "kv_gather", "kv_convert", changes=changes, tp=tp)
    assert axes(made, "heads", "head_dim", "k_only") == {(heads, head_dim, config == DEEPSEEK)}
    assert axes(plan(config, "tree_mask", changes=changes, tp=tp), "heads_per_kv") == {(heads_per_kv,)}


def test_what_a_config_leaves_open_is_said(plan):
    assert "it states no KV heads" in plan("GPT2Config", "kv_write").notes[0]
    assert "some layers may differ" in plan(LLAMA | {"global_head_dim": 512}, "kv_write").notes[0]


def test_encoder_attention_takes_the_encoders_heads(plan):
    made = plan("BartConfig", "encoder_attention", changes={"decoder_attention_heads": 8}, tp=4)
    assert axes(made, "heads", "head_dim") == {(4, 64)}


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("MixtralConfig", (8, 2, "softmax_topk", True, 1, 1, 1.0, "none")),
        ("Qwen2MoeConfig", (60, 4, "softmax_topk", False, 1, 1, 1.0, "none")),
        ("GptOssConfig", (128, 4, "topk_softmax", False, 1, 1, 1.0, "none")),
        ("Llama4Config", (16, 1, "topk_sigmoid", False, 1, 1, 1.0, "none")),
        (DEEPSEEK, (256, 8, "sigmoid_topk", True, 8, 4, 2.5, "small")),
        (
            {"num_experts": 64, "num_experts_per_tok": 6, "scoring_func": "sigmoid", "norm_topk_prob": True},
            (64, 6, "sigmoid_topk", True, 1, 1, 1.0, "small"),
        ),
    ],
)
def test_routing_is_the_familys(plan, config, expected):
    names = "experts", "top_k", "method", "normalize", "groups", "top_groups", "scale", "bias"
    assert axes(plan(config, "moe_topk", "moe_route"), *names) == {expected}
    assert axes(plan(config, "moe_permute"), "experts", "top_k") == {expected[:2]}


def test_a_method_that_kvbench_lacks_is_not_passed_off_as_another(plan):
    changes = {"topk_method": "group_limited_greedy", "n_group": 8, "topk_group": 3, "num_experts_per_tok": 6}
    made = plan("DeepseekV2Config", suite="moe_topk", changes=changes)
    assert len(axes(made, "method")) == 4
    assert "its routing method is not one that kvbench knows" in made.notes[0]


def test_a_suite_keeps_what_the_model_does_not_fix(plan):
    made = plan(DEEPSEEK, suite="moe_route")
    assert axes(made, "experts", "groups") == {(256, 8)}
    assert axes(made, "bias") == {("none",), ("small",), ("positive",), ("negative",)}
    assert axes(plan(LLAMA, suite="kv_write"), "heads", "head_dim", "v_head_dim", "k_only") == {(8, 128, None, False)}


def test_set_wins(plan):
    made = plan(LLAMA, "kv_write", assignments=["heads=3,5"])
    assert axes(made, "heads", "head_dim") == {(3, 128), (5, 128)}
    assert made.notes == ["--model, for kv_write: head_dim=128 v_head_dim=none k_only=false"]
    made = plan(DEEPSEEK, "moe_route", assignments=["method=softmax_topk"])
    assert axes(made, "experts", "method", "groups") == {(256, "softmax_topk", 1)}


def test_ops_that_the_model_lacks_are_left_out_aloud(plan):
    made = plan(LLAMA, suite="quick")
    kept = {job.case.op.name for job in made.jobs}
    assert kept >= {"kv_write", "tree_mask"} and not kept & {"moe_topk", "moe_permute", "moe_route", "encoder"}
    routing = "moe_topk, moe_permute, moe_route, moe_dispatch, moe_combine"
    assert f"--model, for {routing}: left out, as it has no experts" in made.notes


@pytest.mark.parametrize(
    ("config", "ops", "flags", "message"),
    [
        (LLAMA, ["kv_write"], {"tp": 3}, "--tp 3 does not divide its 64 attention heads"),
        (LLAMA | {"num_attention_heads": 48}, ["kv_write"], {"tp": 6}, "--tp 6 neither divides its 8 KV heads"),
        (LLAMA, ["kv_write"], {"tp": 0}, "--tp cannot be 0"),
        (LLAMA, ["kv_write", "moe_route"], {}, "has nothing for moe_route: it has no experts"),
        (LLAMA, [], {"suite": "moe_route"}, "has nothing for moe_route"),
        (LLAMA, ["encoder"], {}, "--set model=FOLDER"),
        (LLAMA | {"num_key_value_heads": [4, 8]}, [], {}, r"num_key_value_heads is \[4, 8\]"),
        (LLAMA | {"hidden_size": 100}, [], {}, "no hidden_size that its 64 heads divide"),
        ({"num_experts": 2048}, ["moe_topk"], {}, "experts cannot be '2048'"),
        ({}, [], {}, "does not state its attention heads"),
        (b'{\n"a": }', [], {}, "config.json:2: not valid JSON"),
        pytest.param(b"[" * 100_000, [], {}, "nested too deeply", id="nested"),
        ([], [], {}, "not a Hugging Face config"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(plan, config, ops, flags, message):
    with pytest.raises(UsageError, match=message):
        plan(config, *ops, **flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"tp": 2}, "none is given"), ({"model": Path("no/such/folder")}, "takes a config.json or its folder")],
)
def test_a_missing_model_is_refused(flags, message):
    with pytest.raises(UsageError, match=message):
        make_plan([bundled("quick")], **flags)


@pytest.mark.parametrize(
    ("config", "tp", "attention", "merge"),
    [(LLAMA, 2, (4, 8, 128, None, False), (32, 128)), (DEEPSEEK, 8, (1, 16, 576, 512, True), (16, 128))],
)
def test_attention_takes_a_ranks_query_heads(plan, config, tp, attention, merge):
    names = "heads", "group", "head_dim", "v_head_dim", "k_only"
    assert axes(plan(config, "paged_attention", tp=tp), *names) == {attention}
    assert axes(plan(config, "merge_attention", tp=tp), "heads", "head_dim") == {merge}


def test_a_models_window_is_pointed_out(plan):
    assert "--set window=128" in plan("GptOssConfig", "paged_attention").notes[0]


@pytest.mark.parametrize(
    ("config", "tp", "expected"),
    [
        ("Qwen3Config", 2, (16, 1, None, 0, "both", False)),
        ("GPTNeoXConfig", 1, (64, 1, 24, 0, "none", False)),
        (DEEPSEEK, 8, (1, 16, None, 512, "none", True)),
    ],
)
def test_rope_write_takes_the_rotated_part_and_the_norms(plan, config, tp, expected):
    names = "heads", "group", "rotary", "rope_start", "norm", "interleaved"
    assert axes(plan(config, "rope_write", tp=tp), *names) == {expected}


def test_dispatch_and_combine_take_the_picks_and_the_hidden_size(plan):
    assert axes(plan(DEEPSEEK, "moe_dispatch", "moe_combine"), "top_k", "hidden") == {(8, 7168)}
