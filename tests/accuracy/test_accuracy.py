"""`accuracy`, on tiny seeded models whose tokens are bytes."""

import inspect
import math
import re
import shutil
from importlib.metadata import PackageNotFoundError

import pytest
import torch
from helpers import ROOT, invoke, read_rows, run

from kvbench.core.formats import SCHEMES

transformers = pytest.importorskip("transformers", minversion="5")
tokenizers = pytest.importorskip("tokenizers")

from kvbench.accuracy import corpus, request  # noqa: E402
from kvbench.accuracy.decoder import Decoder  # noqa: E402
from kvbench.accuracy.measuring import bytes_a_token, calibrate, measure, refusal  # noqa: E402

LAYERS, KV_HEADS, HEAD_SIZE, TOKENS = 2, 2, 16, 128
SIZES = {"vocab_size": 256, "hidden_size": 64, "num_hidden_layers": LAYERS, "num_attention_heads": 4}
PIECE = list(range(40, 72))


def seeded(family, **fields):
    config = transformers.AutoConfig.for_model(family, **SIZES | {"initializer_range": 0.1} | fields)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def llama(**fields):
    return seeded("llama", intermediate_size=32, num_key_value_heads=KV_HEADS, **fields).requires_grad_(False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("accuracy") / "=[red]model"
    llama().save_pretrained(path)
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({letter: n for n, letter in enumerate(letters)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=core).save_pretrained(path)
    (path / "other.txt").write_text(corpus.CALIBRATION.read_text()[:TOKENS])
    return path


def accuracy(model, *flags):
    return invoke("accuracy", "--model", model, "--tokens", TOKENS, "--device", "cpu", *flags)


@pytest.fixture(scope="module")
def measured(folder):
    """The table as printed, and the file's rows by format and layer."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder.parent)
        result = accuracy(folder.name, "--calibration", folder / "other.txt", "--out", "figures.csv")
    assert result.exit_code == 0, result.output
    return result.stdout, {(row["format"], row["layer"]): row for row in read_rows(folder.parent / "figures.csv")}


def ids_of(folder, path):
    return torch.tensor([transformers.AutoTokenizer.from_pretrained(folder).encode(path.read_text()[:TOKENS])])


def decibels(exact, changed):
    return 10 * math.log10(exact.square().sum() / (changed - exact).square().sum())


def test_every_format_has_a_line_and_the_models_name_stays_text(measured):
    printed, rows = measured
    assert printed.startswith("=[red]model") and rows["none", "all"]["model"] == "'=[red]model"
    for name in SCHEMES:
        errors = [float(rows[name, str(layer)]["attention_error_pct"]) for layer in range(LAYERS)]
        assert re.search(rf"^{name} .* {max(errors):.2f} in {errors.index(max(errors))} ", printed, re.MULTILINE)
    moved = [float(rows[name, "all"]["kl_nats"]) for name in ("int8_token", "fp8_e4m3", "fp8_e5m2", "int4_token")]
    assert 0 < moved[0] < moved[1] < min(moved[2:])


@pytest.mark.parametrize("name", ["int8", "int8_token", "int4_token", "nvfp4"])
def test_a_token_takes_the_bytes_that_the_cache_ops_give_it(measured, name):
    written = run("kv_write", "torch", quant=name, heads=KV_HEADS, head_dim=HEAD_SIZE, tokens=1)
    assert int(measured[1][name, "all"]["bytes_per_token"]) == LAYERS * written.columns["bytes_per_token"]


def test_the_figures_of_int8_equal_those_worked_out_by_hand(folder, measured):
    """The scales come from the other text, and the keys from transformers' own cache, after the rotation."""
    model, rows, ids = llama(), measured[1], ids_of(folder, corpus.MEASURED)
    argument = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    others, kept = transformers.DynamicCache(), transformers.DynamicCache()
    model(ids_of(folder, folder / "other.txt"), **{argument: others})

    def stored(layer, side, values):
        scale = getattr(others.layers[layer], side).abs().max() / 127
        return (values / scale).round().clamp(-128, 127) * scale

    class Int8Cache(transformers.DynamicCache):
        def update(self, keys, values, layer, *_, **__):
            return super().update(stored(layer, "keys", keys), stored(layer, "values", values), layer)

    outputs = []
    model.model.layers[0].self_attn.o_proj.register_forward_pre_hook(lambda _, inputs: outputs.append(inputs[0]))
    exact, changed = (model(ids, labels=ids, **{argument: cache}) for cache in (kept, Int8Cache()))
    assert len(kept.layers) == LAYERS
    for number, layer in enumerate(kept.layers):
        for column, side, values in ("k_snr_db", "keys", layer.keys), ("v_snr_db", "values", layer.values):
            wanted = decibels(values, stored(number, side, values))
            assert float(rows["int8", str(number)][column]) == pytest.approx(wanted, abs=0.01)
    error = 100 * float((outputs[1] - outputs[0]).norm() / outputs[0].norm())
    assert float(rows["int8", "0"]["attention_error_pct"]) == pytest.approx(error, rel=0.01)
    assert float(rows["none", "all"]["perplexity"]) == pytest.approx(math.exp(exact.loss), rel=1e-4)
    change = 100 * math.expm1(changed.loss - exact.loss)
    assert float(rows["int8", "all"]["perplexity_change_pct"]) == pytest.approx(change, abs=0.01)
    before, after = (result.logits[0, :-1].double().log_softmax(-1) for result in (exact, changed))
    divergence = float((before.exp() * (before - after)).sum(-1).mean())
    assert float(rows["int8", "all"]["kl_nats"]) == pytest.approx(divergence, rel=0.02)


def figures_of(model, *names):
    decoder = Decoder(model)
    decoder.check(PIECE)
    layers = calibrate(decoder, [PIECE])
    return layers, measure(decoder, [PIECE], layers, names, lambda: None)[1]


def test_an_outlier_channel_in_the_keys_reverses_the_4_bit_formats():
    model = llama(head_dim=64)
    _, plain = figures_of(model, "int4_token", "nvfp4")
    for layer in model.model.layers:
        layer.self_attn.k_proj.weight[31::64] *= 12
    _, spiked = figures_of(model, "int4_token", "nvfp4")
    assert plain["int4_token"].error.k < plain["nvfp4"].error.k
    assert spiked["int4_token"].error.k > 2 * spiked["nvfp4"].error.k


def test_mla_is_measured_on_its_one_latent_row():
    ranks = {"kv_lora_rank": 24, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "v_head_dim": 16}
    layers, figures = figures_of(seeded("deepseek_v3", intermediate_size=32, num_key_value_heads=4, **ranks), "int8")
    assert [bytes_a_token(sides, "int8") for sides in layers.values()] == [24 + 8] * LAYERS
    assert math.isnan(figures["int8"].error.v) and 0 < figures["int8"].error.attention < 0.01


def test_a_format_that_cannot_hold_the_rows_is_declined():
    layers = calibrate(Decoder(llama(head_dim=24)), [PIECE])
    assert {name: reason for name in SCHEMES if (reason := refusal(layers, name))} == {
        "nvfp4": "head size 24 is not a multiple of 16"
    }


def test_pieces_hold_each_token_once_after_the_opening():
    assert corpus.Corpus([1, 2, 3, 4, 5], [0], True).pieces(3) == [[0, 1, 2], [0, 3, 4], [0, 5]]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--set", "quant=int9"], "did you mean 'int8'"),
        (["--set", "heads=2"], "takes only quant="),
        (["--context", 5000], "more than the model's 2,048 positions"),
        (["--text", "absent.txt"], "absent.txt"),
        (["--text", "short.txt"], "too short"),
        (["--text", corpus.CALIBRATION], "overlap"),
        (["--out", "short.txt"], "exists"),
        (["--text", "short.txt", "--out", "short.txt", "--overwrite"], "one of the texts"),
        (["--model", "./absent"], "no folder"),
    ],
)
def test_mistakes_are_named(folder, tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "short.txt").write_text("A few words.")
    result = accuracy(folder, *flags)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.output


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('{"model_type": "t5"}', "only decoder-only"),
        ('{"model_type": "llama", "quantization_config": {"bits": 4}}', "quantised weights"),
        ('{"model_type": "theirs", "auto_map": {"AutoConfig": "theirs.Config"}}', "never runs"),
        (None, "of a language model's weights"),
    ],
)
def test_a_model_that_cannot_be_measured_is_refused(folder, tmp_path, config, cause):
    model = shutil.copytree(folder, tmp_path / "model")
    (model / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    deeper = (model / "config.json").read_text().replace('"num_hidden_layers": 2', '"num_hidden_layers": 3')
    (model / "config.json").write_text(config or deeper)
    result = accuracy(model)
    assert (result.exit_code, cause in result.stderr, (tmp_path / "ran").exists()) == (2, True, False), result.output


def test_without_transformers_it_says_how_to_get_it(folder, monkeypatch):
    def absent(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(request, "version", absent)
    result = accuracy(folder)
    assert (result.exit_code, "pip install 'transformers>=5'" in result.stderr) == (2, True)


@pytest.mark.parametrize("name", ["smollm2-135m", "gpt2"])
def test_the_manual_has_the_published_figures(name):
    page = (ROOT / "docs/accuracy.md").read_text()
    rows = [row for row in read_rows(ROOT / f"results/accuracy/{name}.csv") if row["worst_layer"]]
    assert [row["format"] for row in rows] == list(SCHEMES)
    for row in rows:
        k, v, error = (float(row[column]) for column in ("k_snr_db", "v_snr_db", "attention_error_pct"))
        assert f"| `{row['format']}` | {int(row['bytes_per_token']):,} | {k:.1f} | {v:.1f} | {error:.2f} |" in page
