"""The cases of `kvbench step`, and the layers that each stands for."""

import json

import pytest
from helpers import arguments_of

from kvbench.core.errors import UsageError
from kvbench.core.formats import SCHEMES
from kvbench.sweep import step_flags
from kvbench.sweep.step import make_step_plan
from kvbench.sweep.step_flags import sizes_in

DENSE = {"model_type": "llama", "num_hidden_layers": 4, "hidden_size": 128, "num_attention_heads": 4}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2}
UNKNOWN = DENSE | {"model_type": "own", "rope_theta": 1e4}


@pytest.fixture
def plan(tmp_path):
    def make(model, batches=(2,), contexts=(1024,), **flags):
        if isinstance(model, dict):
            (tmp_path / "config.json").write_text(json.dumps(model))
            model = str(tmp_path)
        return make_step_plan(model, batches=batches, contexts=contexts, **flags)

    return make


def layers(plan):
    return {own["step_line"]: own["step_layers"] for own in plan.columns.values()}


def cache_bytes(plan):
    return {
        (own["step_kv_bytes"], own["step_kv_kept_bytes"]) for own in plan.columns.values() if "step_kv_bytes" in own
    }


def routing(count):
    return dict.fromkeys(["moe_route", "moe_dispatch", "moe_combine"], count)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("llama-3.1-8b", {"rope_write": 32, "paged_attention, full": 32}),
        ("deepseek-v3", {"rope_write": 61, "paged_attention, full": 61} | routing(58)),
        (
            "gpt-oss-120b",
            {"rope_write": 36, "paged_attention, windowed": 18, "paged_attention, full": 18} | routing(36),
        ),
        ({"model_type": "gpt2", "n_layer": 3}, {"kv_write": 3, "paged_attention, full": 3}),
        (
            {"model_type": "gemma3_text", "num_hidden_layers": 34},
            {"rope_write": 34, "paged_attention, windowed": 29, "paged_attention, full": 5},
        ),
        (
            {"model_type": "qwen3_next", "num_hidden_layers": 8},
            {"rope_write": 2, "paged_attention, full": 2} | routing(8),
        ),
    ],
)
def test_each_call_counts_for_the_layers_that_make_it(plan, model, expected):
    assert list(layers(plan(model)).items()) == list(expected.items())


@pytest.mark.parametrize(
    ("model", "flags", "whole", "kept"),
    [
        ("llama-3.1-8b", {}, 131_072, 131_072),
        ("llama-3.1-8b", {"tp": 4, "assignments": ["quant=fp8"]}, 16_384, 16_384),
        ("deepseek-v3", {"tp": 8}, 61 * 576 * 2, 61 * 576 * 2),  # every rank has the whole latent
        ("gpt-oss-120b", {}, 36 * 2048, 18 * 2048 + 18 * 2048 * 128 // 1024),
    ],
)
def test_the_caches_bytes_a_token(plan, model, flags, whole, kept):
    assert cache_bytes(plan(model, **flags)) == {(whole, kept)}


@pytest.mark.parametrize("quant", ["none", *SCHEMES])
def test_the_bytes_a_token_are_those_of_the_tensors(plan, quant):
    made = plan(DENSE, contexts=[20], ops=["paged_attention"], assignments=[f"quant={quant}"])
    [job] = made.jobs
    arguments, _ = arguments_of("paged_attention", **job.case.by_axis)
    pages = arguments["k_cache"].shape[:2]
    paged = [one for one in arguments.values() if getattr(one, "ndim", 0) > 2 and one.shape[:2] == pages]
    assert cache_bytes(made) == {(size := 4 * sum(one[0, 0].nbytes for one in paged), size)}


def test_a_case_that_steps_share_runs_once(plan):
    made = plan("gpt-oss-120b", contexts=[64, 256], assignments=["quant=none,fp8"])
    steps = {}
    for case, own in made.columns.items():
        steps.setdefault(case.op.name, []).append(len(own["steps"].split(" | ")))
    assert steps == {"rope_write": [1] * 4, "paged_attention": [1] * 8} | routing([4])
    attention = [job.case.axes for job in made.jobs if job.case.op.name == "paged_attention"]
    assert {(axes.seqs, axes.seq_len, axes.lengths) for axes in attention} == {(2, 64, "equal"), (2, 256, "equal")}


def test_what_cannot_be_timed_is_said_before_the_run(plan):
    made = plan(UNKNOWN | EXPERTS)
    assert "moe_route" not in layers(made) and "Not timed: moe_route in 4 layers" in made.notes[0]
    made = plan(UNKNOWN | EXPERTS, assignments=["method=softmax_topk"])
    assert layers(made)["moe_route"] == 4 and not made.notes
    assert plan(DENSE, ops=["rope_write"]).notes == ["Not timed: paged_attention, which --op leaves out."]


def test_each_op_gets_the_implementations_that_have_it(plan, monkeypatch, tmp_path):
    monkeypatch.setattr(step_flags, "installed_engines", lambda op: ["vllm"] if op == "rope_write" else [])
    assert [job.impls for job in plan(DENSE).jobs] == [("triton", "torch", "vllm"), ("triton", "torch")]
    (tmp_path / "mine.py").touch()
    mine = f"{tmp_path / 'mine.py'}:paged_attention"
    assert [job.impls for job in plan(DENSE, impls=["triton", mine]).jobs] == [("triton",), ("triton", mine)]
    with pytest.raises(UsageError, match="name the function after its op"):
        plan(DENSE, impls=[f"{mine}_v2"])


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        (DENSE, {"ops": ["kv_gather"]}, "--op kv_gather is no part of a step"),
        (DENSE, {"ops": ["moe_route"]}, "has no call of moe_route"),
        (DENSE, {"assignments": ["seq_len=9"]}, "from --batch and --context"),
        (DENSE, {"assignments": ["context=9"]}, "from --batch and --context"),
        (DENSE, {"assignments": ["quant=fp9"]}, "quant cannot be 'fp9'"),
        (DENSE, {"batches": range(1, 100), "contexts": range(1, 100)}, "more steps than the limit"),
        (DENSE | {"num_hidden_layers": 10**9}, {}, "num_hidden_layers is past the limit"),
        ({"model_type": "bert"}, {}, "bert, has no decoding step"),
        ({"model_type": "mamba2"}, {}, "no attention"),
        (UNKNOWN | {"num_hidden_layers": None}, {}, "does not state its num_hidden_layers"),
        (UNKNOWN | {"sliding_window": 64}, {}, "it has sliding_window, but no layer_types"),
        (UNKNOWN | {"layer_types": ["full_attention"]}, {}, "a type for each of its 4 layers"),
        (UNKNOWN | EXPERTS | {"moe_every_n": 2}, {}, "cannot tell from its moe_every_n"),
        (UNKNOWN | {"num_experts": 8}, {}, "does not state its num_experts_per_tok"),
    ],
)
def test_a_step_that_is_not_certain_is_refused(plan, model, flags, message):
    with pytest.raises(UsageError, match=message):
        plan(model, **flags)


@pytest.mark.parametrize("text", ["0", "1,,2", "4,096", "1.5", "many", str(2**31)])
def test_a_bad_size_is_refused(text):
    with pytest.raises(UsageError, match="--context"):
        sizes_in("--context", [text])
