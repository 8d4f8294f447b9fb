"""What `--model` may name, and what transformers' classes add to a config."""

import json
import sys
from types import SimpleNamespace

import huggingface_hub
import pytest
import transformers
from helpers import OPS
from huggingface_hub import errors

from kvbench.core.errors import UsageError
from kvbench.sweep.model import model_shapes, read_model
from kvbench.sweep.model_files import bundled_models, config_named
from kvbench.sweep.step import make_step_plan

# As published, it leaves its heads at the defaults of its class.
GEMMA_3_4B = {
    "model_type": "gemma3",
    "text_config": {"model_type": "gemma3_text", "hidden_size": 2560, "num_hidden_layers": 34, "sliding_window": 1024},
}


@pytest.fixture
def axes_for(tmp_path):
    def read(config, op):
        if isinstance(config, str):
            config = json.loads(transformers.CONFIG_MAPPING[config]().to_json_string())
        (tmp_path / "config.json").write_text(json.dumps(config))
        shapes, _ = model_shapes(read_model(tmp_path, 1, ())[0], [OPS[op]], [op])
        return {name: value for name, [value] in shapes[op].overrides.items()}

    return read


@pytest.mark.parametrize(
    ("config", "op", "expected"),
    [
        (GEMMA_3_4B, "paged_attention", {"heads": 4, "group": 2, "head_dim": 256}),
        ("deepseek_v4", "kv_write", {"heads": 1, "head_dim": 512, "k_only": True}),
        ("longcat_flash", "moe_route", {"experts": 768, "top_k": 12}),
        ("minimax_m3_vl", "moe_route", {"method": "sigmoid_topk", "normalize": True, "scale": 2.0}),
        ("step3p5", "moe_route", {"method": "sigmoid_topk", "experts": 288}),
    ],
)
def test_what_a_file_leaves_to_its_familys_code(axes_for, config, op, expected):
    assert axes_for(config, op).items() >= expected.items()


def test_without_transformers_a_missing_size_is_refused_by_name(axes_for, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UsageError, match="num_attention_heads, and no class of transformers gave a default"):
        axes_for(GEMMA_3_4B, "kv_write")


@pytest.mark.parametrize("name", bundled_models())
def test_a_bundled_model_needs_neither_transformers_nor_the_hub(monkeypatch, name):
    with_classes = make_step_plan(name, batches=[1], contexts=[64])
    for module in "transformers", "huggingface_hub":
        monkeypatch.setitem(sys.modules, module, None)
    assert make_step_plan(name, batches=[1], contexts=[64]) == with_classes


def test_a_repositorys_code_is_not_run(axes_for, tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass OwnConfig: ...")
    config = {"num_attention_heads": 4, "hidden_size": 64, "auto_map": {"AutoConfig": "own.OwnConfig"}}
    for family in "own", "llama":
        assert axes_for(config | {"model_type": family}, "kv_write")["head_dim"] == 16
    assert not (tmp_path / "ran").exists()


def test_a_size_that_the_class_would_ignore_is_kept(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", "n_head": 4, "n_embd": 64}))
    model, [note] = read_model(tmp_path, 1, ())
    assert model.attention_heads() == 4 and "would ignore its n_head" in note


def test_a_file_comes_before_a_bundled_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert config_named("Llama-3.1-8B")["model_type"] == "llama"
    (tmp_path / "llama-3.1-8b").write_text("{}")
    assert config_named("llama-3.1-8b") == {}


@pytest.mark.parametrize(("status", "words"), [(403, "answers with status 403"), (None, "is out of reach")])
def test_a_failed_download_says_why(monkeypatch, status, words):
    def download(name, file):
        assert (name, file) == ("org/name", "config.json")
        cause = OSError()
        cause.response = status and SimpleNamespace(status_code=status)
        raise errors.LocalEntryNotFoundError("check your connection") from cause

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(UsageError, match=f"the Hub {words}.*These are bundled: deepseek-v3, "):
        config_named("org/name")


def test_a_name_on_the_hub():
    try:
        model, _ = read_model("openai-community/gpt2", 1, ())
    except UsageError as error:
        if "cannot be downloaded" not in str(error):
            raise
        pytest.skip(str(error))
    assert (model.kv_share(), model.head_size(12)) == (12, 64)
