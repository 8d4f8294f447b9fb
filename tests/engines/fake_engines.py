"""Loads an adapter over the fake entry points, in place of its engine."""

import importlib
import re
import sys
from contextlib import contextmanager
from enum import IntEnum, StrEnum
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import fake_attention as attention
import fake_caches as caches
import fake_routing as routing
import fake_step as step
import torch


def _named(source, *names):
    return {name: getattr(source, name) for name in names}


_SGLANG = "sglang.kernels.ops"
_METHODS = {"Default": 0, "Renormalize": 1, "DeepSeekV3": 2, "Llama4": 3, "SigmoidRenorm": 6, "Sigmoid": 8}
_QUANT_MODES = {"NONE": "", "FP8_PER_TENSOR": "static", "INT8_PER_TOKEN_HEAD": "int8", "FP8_PER_TOKEN_HEAD": "fp8"}
MODULES = {
    "vllm._custom_ops": _named(routing, "topk_softmax", "topk_sigmoid", "grouped_topk")
    | _named(caches, "reshape_and_cache", "reshape_and_cache_flash", "concat_and_cache_mla")
    | _named(caches, "cp_gather_cache", "gather_and_maybe_dequant_cache")
    | _named(step, "rotary_embedding", "fused_qknorm_rope_cache", "concat_and_cache_mla_rope_fused")
    | _named(step, "swap_blocks_batch")
    | _named(attention, "merge_attn_states"),
    "vllm.model_executor.layers.fused_moe.moe_permute_unpermute": _named(step, "moe_unpermute"),
    "vllm.v1.attention.ops.flashmla": _named(attention, "flash_mla_with_kvcache")
    | {"get_mla_metadata": lambda: ({}, None)},
    "vllm.model_executor.layers.fused_moe.moe_align_block_size": _named(routing, "moe_align_block_size"),
    "vllm.v1.attention.ops.triton_reshape_and_cache_flash": {
        "triton_reshape_and_cache_flash": caches.triton_reshape_and_cache_flash,
        "triton_reshape_and_cache_flash_per_token_head_quant": caches.per_token_head_quant,
    },
    "vllm.v1.attention.ops.triton_unified_attention": _named(attention, "unified_attention"),
    "vllm.v1.attention.ops.triton_decode_attention": {"decode_attention_fwd": attention.vllm_decode},
    "vllm.v1.attention.ops.triton_merge_attn_states": _named(attention, "merge_attn_states"),
    "vllm.v1.kv_cache_interface": {"KVQuantMode": StrEnum("Mode", _QUANT_MODES)},
    "vllm.vllm_flash_attn": _named(attention, "flash_attn_varlen_func", "get_scheduler_metadata")
    | {"is_fa_version_supported": lambda version: version == 3, "fa_version_unsupported_reason": str},
    "sglang.kernels.jit.utils": {"is_arch_support_pdl": lambda: True},
    f"{_SGLANG}.kvcache.kvcache": _named(caches, "store_cache"),
    f"{_SGLANG}.kvcache.fused_fp8_qkv_kv_cache": _named(caches, "fused_fp8_qkv_kv_cache"),
    f"{_SGLANG}.kvcache.set_mla_kv_buffer": {
        "set_mla_kv_buffer": caches.set_mla_kv_buffer,
        "can_use_set_mla_kv_buffer": lambda nope_bytes, rope_bytes: (nope_bytes + rope_bytes) % 16 == 0,
    },
    f"{_SGLANG}.kvcache.mla_buffer": {
        "set_mla_kv_buffer_triton": caches.set_mla_kv_buffer,
        "get_mla_kv_buffer_triton": caches.get_mla_kv_buffer_triton,
    },
    f"{_SGLANG}.moe.moe_fused_gate": _named(routing, "moe_fused_gate"),
    "sglang.srt.layers.moe.moe_runner.triton_utils.moe_align_block_size": {
        "moe_align_block_size": routing.sglang_align
    },
    f"{_SGLANG}.attention.rope": _named(step, "apply_rope_inplace", "apply_rope_inplace_with_kvcache"),
    f"{_SGLANG}.attention.decode_attention": _named(attention, "decode_attention_fwd"),
    f"{_SGLANG}.attention.metadata": {"get_num_kv_splits_triton": {(1,): lambda splits, *_, **__: splits.fill_(1)}},
    f"{_SGLANG}.kvcache.cache_move": _named(step, "copy_all_layer_kv_cache_func"),
    f"{_SGLANG}.moe.ep_moe_kernels": _named(step, "post_reorder_deepgemm"),
    "flashinfer.rope": {"apply_rope_with_cos_sin_cache_inplace": step.rotary_embedding},
    "flashinfer.cascade": _named(attention, "merge_state"),
    "flashinfer.decode": _named(attention, "xqa_batch_decode_with_kv_cache")
    | {"BatchDecodeWithPagedKVCacheWrapper": attention.DecodeWrapper},
    "flashinfer.prefill": {"BatchPrefillWithPagedKVCacheWrapper": attention.PrefillWrapper},
    "flashinfer.page": _named(caches, "append_paged_kv_cache"),
    "flashinfer.fused_moe": _named(routing, "fused_topk_deepseek"),
    "flashinfer.fused_moe.cute_dsl.moe_utils": _named(routing, "moe_sort"),
    "flashinfer.fused_moe.trtllm_gen_routing": {
        "get_trtllm_gen_routing_module": lambda: routing,
        "max_num_padded_tokens": lambda tokens, top_k, experts, tile: (experts + tokens * top_k // tile) * tile,
    },
    "flashinfer.jit": {"gen_moe_utils_module": lambda: SimpleNamespace(build_and_load=lambda: routing)},
    "flashinfer.tllm_enums": {"RoutingMethodType": IntEnum("Method", _METHODS | {"TopKSigmoid": 9})},
    "lmdeploy.messages": {"QuantPolicy": SimpleNamespace(NONE="auto", FP8="fp8", FP8_E5M2="fp8_e5m2", INT8=8, INT4=4)},
    "lmdeploy.pytorch.kernels.cuda": _named(caches, "fill_kv_cache", "flatten_kv_cache")
    | _named(attention, "flash_attn_with_kvcache")
    | {"flash_attn_varlen_func": attention.lmdeploy_varlen}
    | _named(step, "apply_rotary_pos_emb"),
    "lmdeploy.pytorch.kernels.cuda.copy_cache": _named(step, "copy_cache_blocks"),
    "conch.ops.vllm.reshape_and_cache": {"reshape_and_cache": caches.reshape_and_cache_flash},
}


def _module(name, made):
    if name not in made:
        made[name] = ModuleType(name)
        made[name].__spec__ = ModuleSpec(name, None)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(_module(parent, made), child, made[name])
    return made[name]


@contextmanager
def faked(monkeypatch):
    """Gives the function that imports an adapter. Afterwards, neither it nor the fakes stay loaded."""
    made, before = {}, set(sys.modules)
    for name, members in MODULES.items():
        vars(_module(name, made)).update(members)
    for name, module in made.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(torch.ops._moe_C, "shuffle_rows", step.shuffle_rows, raising=False)
    try:
        yield lambda engine: importlib.import_module(f"kvbench.engines.{engine}")
    finally:
        for name in set(sys.modules) - before:
            if re.match(r"kvbench\.engines\.(?!_)|kvbench\.engines\._(vllm|sglang|flashinfer)", name):
                del sys.modules[name]
                vars(sys.modules["kvbench.engines"]).pop(name.rpartition(".")[2], None)
