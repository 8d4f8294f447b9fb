"""The adapters' translation of arguments and results, over fake engines and under the real judges."""

import sys
from types import SimpleNamespace

import pytest
import torch
from conftest import DEVICE
from fake_engines import faked
from helpers import run_case

from kvbench import Unsupported
from kvbench.engines._shared import refusing
from kvbench.sweep.cases import make_case

SMALL = {
    "kv_write": {"heads": 2, "head_dim": 16, "block_size": 4, "tokens": 9},
    "kv_fill": {"heads": 2, "head_dim": 16, "block_size": 4, "seq_len": 9},
    "kv_gather": {"heads": 2, "head_dim": 16, "block_size": 4, "seq_len": 9},
    "moe_topk": {"experts": 16, "top_k": 3},
    "moe_permute": {"experts": 16, "top_k": 3, "tile": 4},
    "moe_route": {"experts": 16, "top_k": 3, "tile": 4},
    "encoder_attention": {"spare_rows": 2, "scale": 1.0},
    "paged_attention": {"head_dim": 16, "seq_len": 20, "spare_rows": 2},
    "merge_attention": {},
    "rope_write": {"head_dim": 16, "tokens": 9},
    "kv_copy": {"head_dim": 8},
    "moe_dispatch": {},
    "moe_combine": {},
}
SCORING = {"window": 5, "softcap": 2.0, "sinks": True, "alibi": True}
MLA = {"heads": 1, "head_dim": 576, "k_only": True}
FP8 = {"quant": "fp8_e4m3"}
LATENT = MLA | {"v_head_dim": 512}
CHUNKS = {"q_len": 3, "mixed": True, "window": 5, "softcap": 2.0, "lse": True}
SIGMOID = {"method": "sigmoid_topk", "bias": "small"}
DEEPSEEK = {**SIGMOID, "normalize": True, "scale": 2.5, "groups": 4, "top_groups": 2, "dtype": "fp32"}
BIASED_SOFTMAX = {"method": "softmax_topk", "bias": "small", "dtype": "fp32"}
LOCAL = {"local_start": 3, "local_count": 5}
PADDED = {"padding": "mixed", "spare_rows": 3, "slot_dtype": "int32"}


@pytest.fixture
def outcome_of(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (9, 0))
    if DEVICE.type == "cpu":
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(multi_processor_count=132))

    def outcome(engine, op, axes):
        device = torch.device("cpu") if op == "kv_copy" else DEVICE  # the fakes follow addresses on the host
        return run_case(make_case(op, SMALL[op] | axes), getattr(adapter(engine), op), device=device)

    with faked(monkeypatch) as adapter:
        yield outcome


@pytest.mark.parametrize(
    ("engine", "op", "axes"),
    [
        ("vllm", "kv_write", PADDED | {"layout": "halves", "strides": "fused"}),
        ("vllm", "kv_write", FP8 | {"head_scales": True}),
        ("vllm", "kv_write", {"quant": "fp8_e5m2", "packed_keys": True}),
        ("vllm", "kv_write", PADDED | {"quant": "int8_token"}),
        ("vllm", "kv_write", MLA | FP8 | PADDED),
        ("vllm", "kv_write", MLA | {"head_dim": 7}),
        ("vllm", "kv_gather", {"starts": True, "v_head_dim": 8}),
        ("vllm", "kv_gather", {"layout": "hnd"}),
        ("vllm", "kv_gather", MLA | FP8 | {"lengths": "holes", "seqs": 7}),
        ("vllm", "moe_topk", {"masked": True, "strides": "padded"}),
        ("vllm", "moe_topk", BIASED_SOFTMAX | {"weight_dtype": "bf16"}),
        ("vllm", "moe_topk", BIASED_SOFTMAX | {"groups": 4, "top_groups": 2, "scale": 2.5}),
        ("vllm", "moe_topk", SIGMOID | {"scale": 2.5}),
        ("vllm", "moe_permute", LOCAL | {"local_stride_log2": 1}),
        ("vllm", "moe_route", DEEPSEEK | LOCAL),
        ("vllm_triton", "kv_write", FP8 | PADDED),
        ("vllm_triton", "kv_write", {"packed_keys": True}),
        ("vllm_fa3", "encoder_attention", {"strides": "mixed"}),
        ("vllm_fa3_planned", "encoder_attention", {}),
        ("sglang", "kv_write", PADDED | {"v_head_dim": 8}),
        ("sglang", "kv_write", FP8 | PADDED),
        ("sglang", "kv_write", FP8 | {"layout": "hnd"}),
        ("sglang", "kv_write", MLA | PADDED),
        ("sglang", "kv_write", MLA | {"layout": "cross_layer", "head_dim": 7}),
        ("sglang", "kv_gather", MLA | {"starts": True, "lengths": "holes", "seqs": 7, "spare_rows": 3}),
        ("sglang", "kv_gather", MLA | {"head_dim": 16}),
        ("sglang", "moe_topk", {"scale": 2.5, "masked": True}),
        ("sglang", "moe_topk", {"method": "sigmoid_topk"}),
        ("sglang", "moe_route", DEEPSEEK | {"packed": True, "weight_dtype": "bf16"}),
        ("flashinfer", "kv_write", {"layout": "hnd", "spare_rows": 3}),
        ("flashinfer", "moe_permute", LOCAL),
        ("flashinfer", "moe_route", DEEPSEEK),
        ("trtllm", "moe_route", {"masked": True}),
        ("trtllm", "moe_route", DEEPSEEK),
        ("trtllm", "moe_route", {"method": "sigmoid_topk", "normalize": True}),
        ("trtllm", "moe_route", {"method": "sigmoid_topk"}),
        ("lmdeploy", "kv_write", FP8 | PADDED),
        ("lmdeploy", "kv_write", {"order": "sequence"}),
        ("lmdeploy", "kv_write", MLA | FP8),
        ("lmdeploy", "kv_fill", {"same_blocks": True, "strides": "transposed"}),
        ("lmdeploy", "kv_gather", {"lengths": "holes", "seqs": 7}),
        ("conch", "kv_write", FP8),
        ("vllm_triton", "paged_attention", FP8),
        ("vllm_triton", "paged_attention", SCORING | {"quant": "int8_token", "q_len": 3, "mixed": True}),
        ("vllm_triton", "merge_attention", {"lse": True}),
        ("lmdeploy", "paged_attention", SCORING | FP8),
        ("lmdeploy", "paged_attention", {"heads": 1, "k_only": True, "v_head_dim": 8}),
        ("lmdeploy", "paged_attention", SCORING | {"q_len": 3, "mixed": True}),
        ("vllm_triton", "paged_attention", LATENT | FP8 | {"window": 5, "softcap": 2.0}),
        ("vllm_fa3", "paged_attention", CHUNKS | {"sinks": True}),
        ("vllm_fa3", "paged_attention", FP8 | {"head_scales": True}),
        ("vllm_fa3_planned", "paged_attention", LATENT),
        ("flashmla", "paged_attention", LATENT | {"lse": True}),
        ("xqa", "paged_attention", FP8 | {"window": 5, "sinks": True}),
        ("flashinfer", "paged_attention", FP8 | {"seq_len": 32, "lengths": "holes", "seqs": 7}),
        ("flashinfer", "paged_attention", CHUNKS),
        ("sglang", "paged_attention", FP8 | {"window": 5, "softcap": 2.0, "lse": True}),
        ("flashinfer", "merge_attention", {"lse": True}),
        ("vllm", "merge_attention", {"lse": True}),
        ("vllm", "rope_write", PADDED | FP8 | {"interleaved": True, "rope_start": 3, "position_dtype": "int32"}),
        ("vllm", "rope_write", PADDED | {"norm": "both", "strides": "fused", "rotary": 8}),
        ("vllm", "rope_write", MLA | FP8 | {"rope_start": 512}),
        ("sglang", "rope_write", PADDED),
        ("sglang", "rope_write", FP8 | {"rotary": 8, "rope_start": 4}),
        ("flashinfer", "rope_write", {"rotary": 8, "spare_rows": 3}),
        ("lmdeploy", "rope_write", PADDED | FP8 | {"wide_table": False}),
        ("lmdeploy", "rope_write", {"interleaved": True, "wide_table": False}),
        ("vllm", "kv_copy", {"layout": "cross_layer"}),
        ("sglang", "kv_copy", {"ends": "one_pool", "moves": 20, "v_head_dim": 48}),
        ("lmdeploy", "kv_copy", {"ends": "one_pool"}),
        ("vllm", "moe_dispatch", {}),
        ("vllm", "moe_combine", {"remote": "some"}),
        ("sglang", "moe_combine", {"remote": "some", "scale": 2.5}),
    ],
    ids=str,
)
def test_a_right_engine_passes(outcome_of, engine, op, axes):
    outcome = outcome_of(engine, op, axes)
    assert outcome.status == "pass", outcome.reason


@pytest.mark.parametrize(
    ("engine", "op", "axes"),
    [
        ("vllm", "kv_write", {"strides": "transposed"}),
        ("vllm_triton", "kv_write", {"strided_tensor": "value"}),
        ("vllm", "moe_topk", DEEPSEEK | {"strides": "padded"}),
        ("vllm", "moe_route", DEEPSEEK | {"strided_tensor": "logits"}),
    ],
    ids=str,
)
def test_what_an_engine_assumes_without_a_check_is_judged(outcome_of, engine, op, axes):
    outcome = outcome_of(engine, op, axes)
    assert outcome.status == "fail" and "wanted" in outcome.reason


@pytest.mark.parametrize(
    ("engine", "op", "axes", "reason"),
    [
        ("vllm", "kv_write", {"v_head_dim": 8}, "the engine refuses: the caches' blocks differ"),
        ("vllm", "kv_write", {"quant": "int8"}, "no name for int8"),
        ("vllm", "kv_write", {"k_only": True}, "no axis for heads"),
        ("vllm", "kv_gather", FP8, "the engine refuses: takes three widths"),
        ("vllm", "moe_topk", {"scale": 2.5}, "takes no scale"),
        ("vllm", "moe_topk", DEEPSEEK | {"bias": "none"}, "best expert"),
        ("vllm", "moe_route", {"packed": True}, "records"),
        ("sglang", "kv_write", {"layout": "hnd"}, "[slots, row]"),
        ("sglang", "kv_write", FP8 | {"head_scales": True}, "the engine refuses"),
        ("sglang", "kv_write", MLA | FP8, "no scale"),
        ("sglang", "kv_gather", MLA | {"head_dim": 46}, "power of two"),
        ("sglang", "moe_topk", BIASED_SOFTMAX, "not their softmax"),
        ("sglang", "moe_permute", LOCAL, "no map"),
        ("flashinfer", "kv_write", {"padding": "tail"}, "no padding slot"),
        ("flashinfer", "moe_topk", DEEPSEEK | {"strided_tensor": "weights"}, "the engine refuses"),
        ("trtllm", "moe_route", {"strides": "padded"}, "the engine refuses"),
        ("lmdeploy", "paged_attention", {"window": 1}, "takes 0 for none"),
        ("lmdeploy", "paged_attention", {"q_len": 3, "tree": "star"}, "no mask"),
        ("vllm", "rope_write", {"norm": "both"}, "one packed QKV"),
        ("vllm", "kv_copy", {"dst_layout": "hnd"}, "one run of bytes"),
        ("sglang", "paged_attention", {"layout": "hnd"}, "no stride for blocks"),
        ("xqa", "paged_attention", FP8 | {"head_scales": True}, "takes one scale"),
        ("trtllm", "moe_route", {"scale": 2.5}, "only with a bias"),
    ],
    ids=str,
)
def test_a_refusal_is_a_decline(outcome_of, engine, op, axes, reason):
    outcome = outcome_of(engine, op, axes)
    assert outcome.status == "unsupported" and reason in outcome.reason


@pytest.mark.parametrize(
    ("axes", "unused"),
    [
        (SIGMOID | {"normalize": True}, "topk_sigmoid"),
        (SIGMOID, "grouped_topk"),
        ({"method": "sigmoid_topk", "normalize": True}, "grouped_topk"),
    ],
)
def test_with_one_group_vllm_keeps_its_grouped_kernel_for_deepseeks_method_alone(outcome_of, axes, unused):
    delattr(sys.modules["vllm._custom_ops"], unused)
    assert outcome_of("vllm", "moe_topk", axes).status == "pass"


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (AssertionError(), Unsupported),
        (RuntimeError("PDL launch failed: too many resources"), RuntimeError),
        (RuntimeError("PassManager::run failed"), RuntimeError),
        (IndexError("out of range"), IndexError),
    ],
)
def test_only_an_argument_check_is_a_refusal(error, raised):
    def entry_point():
        raise error

    with pytest.raises(raised):
        refusing(entry_point)()
