"""The encoder ops: their bounds, their files, their ranks, and the reference against transformers."""

import json
import math
import os
import pickle
import signal
from functools import cache

import numpy as np
import pytest
import torch
from conftest import DEVICE
from helpers import arguments_of, invoke, mutant, run
from safetensors.torch import save_file

from kvbench import Staged, departs, staged
from kvbench.core.errors import UsageError
from kvbench.kernels.encoder_attention import encoder_attention
from kvbench.ops.encoder import baseline, ranks, share
from kvbench.ops.encoder.golden import FILES
from kvbench.ops.encoder.model import open_model
from kvbench.ops.encoder.reference import bucket_of
from kvbench.ops.encoder.shape import SEEDED
from kvbench.run.messages import Task
from kvbench.run.tasks import TaskRunner
from kvbench.sweep.cases import Job, make_case

REAL_T5 = {"model": "google-t5/t5-small", "sentences": True, "seqs": 2}


@cache
def download_error(name):
    try:
        open_model(name)
    except UsageError as error:
        return str(error)
    return ""


def skip_without_a_network(axes):
    if "cannot be downloaded" in (error := download_error(axes.get("model", "seeded:t5-tiny"))):
        pytest.skip(error)


def test_tf32_passes_once_declared():
    declared = departs("tf32")(lambda **arguments: mutant("encoder_attention", "undeclared_tf32")(**arguments))
    assert run("encoder_attention", declared, dtype="fp32").status == "pass"


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
def test_torchs_own_attention_passes(dtype):
    def by_sequence(q, k, v, out, cu_seq_lens, scale):
        for rows in map(slice, cu_seq_lens.tolist(), cu_seq_lens.tolist()[1:]):
            heads = (x[rows].transpose(0, 1)[None] for x in (q, k, v))
            out[rows] = torch.nn.functional.scaled_dot_product_attention(*heads, scale=scale)[0].transpose(0, 1)

    assert run("encoder_attention", by_sequence, dtype=dtype, seq_len=150).status == "pass"


def test_the_attention_launcher_refuses_a_short_bias():
    arguments, _ = arguments_of("encoder_attention", rel_bias=True)
    with pytest.raises(ValueError, match=r"rel_bias has shape \[2, 72\], but must be \[2, 73\]"):
        encoder_attention(**arguments | {"rel_bias": arguments["rel_bias"][:, 1:]})


@pytest.mark.gpu
def test_attention_allocates_nothing():
    arguments, _ = arguments_of("encoder_attention", rel_bias=True, seq_len=2000)
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    encoder_attention(**arguments)
    assert torch.cuda.max_memory_allocated() == held


def test_buckets_equal_those_of_transformers():
    from transformers.models.t5.modeling_t5 import T5Attention

    shape, offsets = open_model("seeded:t5-small").shape, torch.arange(-600, 600)
    assert [bucket_of(offset, shape) for offset in offsets.tolist()] == T5Attention._relative_position_bucket(
        offsets
    ).tolist()


@pytest.mark.parametrize("model", [name for name in SEEDED if name.endswith("tiny")])
def test_the_reference_agrees_with_transformers(model):
    outcome = run("encoder", "transformers", model=model, dtype="fp32", seq_len=150)
    assert outcome.status == "pass", outcome.reason


@pytest.mark.parametrize(
    "fields",
    [
        {"feed_forward_proj": "gated-gelu", "dense_act_fn": "relu"},
        {"feed_forward_proj": "relu", "dense_act_fn": "gelu_pytorch_tanh", "is_gated_act": True},
    ],
)
def test_a_t5s_own_activation_wins_over_feed_forward_proj(monkeypatch, fields):
    name = f"seeded:t5-{fields['dense_act_fn']}"
    monkeypatch.setitem(SEEDED, name, SEEDED["seeded:t5-tiny"] | fields)
    outcome = run("encoder", "transformers", model=name, dtype="fp32")
    assert outcome.status == "pass", outcome.reason


def golden_from_transformers(name, sentences, folder):
    from transformers import AutoModel

    model = open_model(name)
    network, requests = AutoModel.from_pretrained(model.folder).encoder, model.tokenize_sentences(sentences)
    outputs = [network(torch.tensor([ids])).last_hidden_state[0].detach() for ids in requests]
    return saved(folder, [np.concatenate(requests), [len(ids) for ids in requests], torch.cat(outputs).numpy()])


def test_the_real_t5_agrees_with_transformers_on_real_sentences(tmp_path):
    skip_without_a_network(REAL_T5)
    golden = golden_from_transformers(REAL_T5["model"], 3, tmp_path)
    outcome = run("encoder", "triton", dtype="fp32", model=REAL_T5["model"], golden=golden)
    assert outcome.status == "pass", outcome.reason


def spoiled(before=lambda a: {}, after=lambda out: None):
    @staged
    def impl(**arguments):
        call = baseline.encoder(**arguments | before(arguments))
        return Staged(call.run, after=lambda: after(arguments["out"]))

    return impl


def one_request(a):
    return {"cu_seq_lens": a["cu_seq_lens"][[0, -1]], "max_seq_len": len(a["out"])}


@pytest.mark.parametrize("axes", [REAL_T5 | {"dtype": "fp32"}, {"model": "seeded:bart-tiny"}, {"dtype": "bf16"}])
@pytest.mark.parametrize(
    ("impl", "words"),
    [
        (spoiled(before=one_request), "out[request 0"),
        (spoiled(after=lambda out: out[-1, -1].add_(out[-1].abs().max() / 4)), "1 of"),
        (spoiled(after=lambda out: out[3, 5].fill_(math.nan)), "got nan"),
    ],
    ids=["a leak between requests", "one element of the last token", "a NaN"],
)
def test_the_bound_fails(impl, words, axes):
    skip_without_a_network(axes)
    assert words in run("encoder", impl, **axes).reason


def test_the_bound_fails_a_wrong_position_offset(monkeypatch):
    monkeypatch.setattr(share, "BART_POSITION_OFFSET", 1)
    assert run("encoder", "torch", model="seeded:bart-tiny", dtype="bf16").status == "fail"


def test_the_bound_fails_a_shifted_relative_bias(monkeypatch):
    skip_without_a_network(REAL_T5)
    stock = share.Share._relative_bias
    monkeypatch.setattr(share.Share, "_relative_bias", lambda self, longest: stock(self, longest).roll(1, 1))
    assert run("encoder", "torch", dtype="fp32", **REAL_T5).status == "fail"


def test_each_rank_holds_only_its_share():
    def weights(place):
        layers = share.Share(open_model("seeded:t5-tiny"), baseline.STEPS, torch.float32, DEVICE, place).layers
        return sum(affine[0].untyped_storage().nbytes() for layer in layers for affine in layer[:4])

    assert weights(share.Place(2, 2, 1, 1)) * 4 == weights(share.Place())


@pytest.mark.parametrize(
    ("sent", "words"), [(signal.SIGKILL, "rank 1 was killed by SIGKILL"), (signal.SIGSTOP, "gave no answer")]
)
def test_a_rank_that_dies_or_hangs_ends_the_case_and_leaves_no_process(sent, words, monkeypatch):
    started = []

    class Unlucky(ranks.Ranks):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            started.extend(child.process for child in self.children)
            os.kill(started[1].pid, sent)

    monkeypatch.setattr(ranks, "Ranks", Unlucky)
    monkeypatch.setattr(ranks, "PATIENCE_SECONDS", 1.0)
    assert words in run("encoder", "torch", tp=2).reason
    assert [process.poll() is None for process in started] == [False, False]


def test_a_rank_that_finds_no_memory_is_tried_again_with_the_device_to_itself(tmp_path, monkeypatch):
    (tmp_path / "full.py").write_text("raise RuntimeError('DefaultCPUAllocator: not enough memory')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    start = ranks.Ranks
    monkeypatch.setattr(ranks, "Ranks", lambda model, _, *rest: start(model, "full", *rest))
    said = []
    TaskRunner(Task(Job(make_case("encoder", {"tp": 2}), ("torch",)), alone=False), DEVICE, said.append).run()
    assert said[-1].status == "crowded", said[-1].reason


@pytest.mark.skipif(DEVICE.type == "cuda", reason="a GPU runs it")
def test_what_a_rank_cannot_run_on_a_cpu_is_skipped():
    outcome = run("encoder", "triton", seqs=4097, seq_len=1, pp=2)
    assert (outcome.status, "too slow" in outcome.reason) == ("skipped", True)


@pytest.fixture(scope="module")
def golden_arrays(tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    assert invoke("golden", folder / "g", "--set", "seq_len=9").exit_code == 0
    again = invoke("golden", folder / "g")
    assert again.exit_code == 2 and "exists" in again.stderr
    return [np.load(folder / "g" / name) for name in FILES]


def saved(folder, arrays):
    for name, array in zip(FILES, arrays, strict=True):
        np.save(folder / name, array)
    return str(folder)


def test_golden_files_are_checked_on_every_element(golden_arrays, tmp_path):
    ids, lengths, output = golden_arrays
    assert (ids.dtype, ids.shape, output.dtype) == (np.int32, (lengths.sum(),), np.float16)
    padded = np.full((len(lengths), 12), -1)
    padded[np.arange(12) < lengths[:, None]] = ids
    for form in ids, padded:
        assert run("encoder", "triton", golden=saved(tmp_path, [form, lengths, output])).status == "pass"
    wrong = output.copy()
    wrong[-1, -1] += 0.25
    assert "1 of" in run("encoder", "torch", golden=saved(tmp_path, [ids, lengths, wrong])).reason


@pytest.mark.parametrize(
    ("index", "spoil", "message"),
    [
        (0, lambda ids: ids[:-1], "input_ids.npy has shape"),
        (0, lambda ids: ids + 99, "outside the model's vocabulary"),
        (0, lambda ids: ids.astype(object), "pickled"),
        (1, lambda lengths: lengths * 1.0, "must hold integers"),
        (2, lambda output: output[:, :-1], "encoder_output.npy has shape"),
        (2, lambda output: output * np.nan, "holds NaN"),
    ],
)
def test_a_wrong_golden_file_is_named(golden_arrays, tmp_path, index, spoil, message):
    arrays = [spoil(array) if number == index else array for number, array in enumerate(golden_arrays)]
    with pytest.raises(UsageError, match=message):
        make_case("encoder", {"golden": saved(tmp_path, arrays)}).axes.check_files()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda path: path.unlink(), "cannot read"), (lambda path: os.truncate(path, 300), "cut short")],
)
def test_a_missing_or_truncated_golden_file_is_named(golden_arrays, tmp_path, spoil, message):
    case = make_case("encoder", {"golden": saved(tmp_path, golden_arrays)})
    spoil(tmp_path / FILES[2])
    with pytest.raises(UsageError, match=message):
        case.axes.check_files()


def checkpoint(folder, **changes):
    model = open_model("seeded:t5-tiny")
    (folder / "config.json").write_text(json.dumps(model.config | changes))
    save_file(
        {f"encoder.{name}": model.weight(name, torch.device("cpu")) for name in model.names},
        folder / "model.safetensors",
    )
    return folder / "model.safetensors"


def test_a_local_checkpoint_runs(tmp_path):
    checkpoint(tmp_path)
    assert run("encoder", "torch", model=str(tmp_path)).status == "pass"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: None, "config.json: No such file"),
        (lambda folder: os.truncate(checkpoint(folder), 9000), "cut short"),
        (lambda folder: checkpoint(folder, d_ff=80), r"has shape \[96, 48\], but the config needs \[80, 48\]"),
        (lambda folder: checkpoint(folder, num_layers=3), "has no weight encoder.block.2"),
        (lambda folder: checkpoint(folder, model_type="gpt2"), "must be t5 or bart"),
        (
            lambda folder: checkpoint(folder).rename(folder / "pytorch_model.bin").write_bytes(pickle.dumps(0)),
            "never loaded",
        ),
    ],
)
def test_a_bad_checkpoint_is_named(tmp_path, spoil, message):
    spoil(tmp_path)
    with pytest.raises(UsageError, match=message):
        make_case("encoder", {"model": str(tmp_path)}).axes.check_files()


@pytest.mark.parametrize(
    ("setting", "cause"), [("tp=3", "tp 3 does not divide the 4 heads"), ("model=./nowhere", "no folder ./nowhere")]
)
def test_these_mistakes_stop_the_run_before_it_starts(tmp_path, monkeypatch, setting, cause):
    monkeypatch.chdir(tmp_path)
    result = invoke("verify", "--op", "encoder", "--set", setting)
    assert result.exit_code == 2 and cause in result.stderr


def test_a_plain_fp32_sum_of_equal_values_passes_though_its_roundings_do_not_cancel():
    def one_key_at_a_time(v, out, **_):
        out.copy_(sum(v[:1] for _ in v) / len(v))

    outcome = run("encoder_attention", one_key_at_a_time, values="sunken", dtype="fp32", seqs=1, seq_len=300)
    assert outcome.status == "pass", outcome.reason
