"""Arguments for the launchers, built by hand."""

import importlib
import math

import torch

from kvbench.kernels.moe_permute import WORKSPACE_BYTES, most_tiles

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def launcher(op):
    return getattr(importlib.import_module(f"kvbench.kernels.{op}"), op)


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(math.prod(shape))).to(DEVICE, dtype)


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def dirty(*shape, dtype=torch.int32):
    return torch.full(shape, 77, dtype=dtype, device=DEVICE)


def permute_outputs(tokens, picks, experts, tile):
    tiles = most_tiles(tokens * picks, experts, tile)
    return {
        "expert_counts": dirty(experts),
        "pick_to_row": dirty(tokens, picks),
        "row_to_token": dirty(tiles * tile),
        "tile_expert": dirty(tiles),
        "tile_limit": dirty(tiles),
        "num_rows": dirty(1),
        "num_tiles": dirty(1),
        "num_experts": experts,
        "tile": tile,
        "workspace": torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device=DEVICE),
    }


def _caches(blocks, page, names=("k_cache", "v_cache")):
    """In a format whose scales and zeros are stored too."""
    codes = {name: dirty(blocks, page, 2, 16, dtype=torch.uint8) for name in names}
    scales = {name: dirty(blocks, page, 2, dtype=torch.float32) for name in ("k_scale", "v_scale", "k_zero", "v_zero")}
    return codes | scales | {"quant": "uint8_token"}


def _keys_and_values(*shape):
    key, value = random(2, *shape, dtype=torch.float16)
    return {"key": key.clone(), "value": value.clone()}


def _kv_write(size):
    slots = torch.arange(size, 0, -1, device=DEVICE)
    return _keys_and_values(size, 2, 16) | _caches(max(size, 40), 4) | {"slots": slots}


def _kv_fill(size):
    tables = {"seq_lens": integers([3] * size), "block_table": integers(range(2 * size)).view(size, 2, 1)}
    return _keys_and_values(size, 2, 4, 16) | _caches(2 * max(size, 40), 4) | tables


def _kv_gather(size):
    caches = {"k_cache": random(40, 4, 2, 16), "v_cache": random(40, 4, 2, 16) + 1}
    tables = {"block_table": integers(range(size))[:, None] % 40, "cu_seq_lens": integers(range(0, 3 * size + 1, 3))}
    return caches | tables | {name: dirty(3 * size, 2, 16, dtype=torch.float32) for name in ("key", "value")}


def _kv_convert(size):
    sources = {"src_k": random(40, 8, 2, 16), "src_v": random(40, 8, 2, 16) + 1}
    tables = {
        "src_table": integers(range(size)) % 40,
        "dst_table": integers(range(2 * size)),
        "src_cu_block_counts": integers(range(size + 1)),
        "dst_cu_block_counts": integers(range(0, 2 * size + 1, 2)),
        "seq_lens": integers([7] * size),
    }
    return sources | _caches(2 * max(size, 40), 4, ("dst_k", "dst_v")) | tables


def _moe_topk(size):
    outputs = {"weights": dirty(size, 2, dtype=torch.float32), "ids": dirty(size, 2)}
    return outputs | {"logits": random(size, 16), "method": "sigmoid_topk", "bias": random(16), "scale": 2.5}


def _moe_permute(size):
    return {"ids": integers(range(2 * size)).view(size, 2) % 16} | permute_outputs(size, 2, 16, tile=4)


def _moe_route(size):
    return _moe_topk(size) | permute_outputs(size, 2, 16, tile=4) | {"packed": dirty(size, 2, dtype=torch.int64)}


def _tree_mask(size):
    lengths = {"q_lens": integers([3] * size), "kv_lens": integers([8] * size), "first_sparse": integers([5] * size)}
    outputs = {
        "mask": dirty(8 * size),
        "offsets": dirty(size, dtype=torch.int64),
        "aligned_first": dirty(size),
        "total_words": dirty(1, dtype=torch.int64),
    }
    geometry = {"heads_per_kv": 2, "tile_q": 8, "tile_kv": 32, "insts_q": 1, "insts_kv": 1}
    return {"tree": integers([1, 3, 5] * size).view(size, 3, 1)} | lengths | outputs | geometry


def _encoder_attention(size):
    q, k, v = (tensor.clone() for tensor in random(3, 3 * size, 2, 16, dtype=torch.float16))
    lengths = {"cu_seq_lens": integers(range(0, 3 * size + 1, 3)), "max_seq_len": 3}
    return {"q": q, "k": k, "v": v, "out": torch.zeros_like(q), "scale": 0.25, "rel_bias": random(2, 5)} | lengths


def _rope_write(size):
    rotation = {"positions": torch.arange(size, device=DEVICE) % 5, "cos_sin": random(5, 8), "k_norm": random(16)}
    return _kv_write(size) | rotation | {"q": random(size, 4, 16, dtype=torch.float16)}


def _kv_copy(size):
    sources = {"src_k": random(2, 40, 4, 2, 16), "src_v": random(2, 40, 4, 2, 8)}
    targets = {"dst_k": random(2, 41, 4, 2, 16), "dst_v": random(2, 41, 4, 2, 8)}
    return sources | targets | {"pairs": integers(range(2 * size)).view(size, 2) % 40, "count": integers([size - 1])}


def _paged_attention(size):
    caches = {"k_cache": random(40, 4, 2, 16, dtype=torch.float16), "v_cache": random(40, 4, 2, 16).half() + 1}
    keys = {"block_table": integers(range(2 * size)).view(size, 2) % 40, "kv_lens": integers([7] * size)}
    q = random(size, 4, 16, dtype=torch.float16)
    outputs = {"out": torch.zeros_like(q), "lse": dirty(size, 4, dtype=torch.float32)}
    return caches | keys | outputs | {"q": q, "scale": 0.25, "max_kv_len": 7}


def _merge_attention(size):
    outputs = {"out": dirty(size, 2, 16, dtype=torch.float32), "lse": dirty(size, 2, dtype=torch.float32)}
    sides = {"out_a": random(size, 2, 16), "out_b": random(size, 2, 16) + 1}
    return outputs | sides | {"lse_a": random(size, 2), "lse_b": -random(size, 2)}


def _moe_dispatch(size):
    outputs = {"rows": dirty(2 * size, 16, dtype=torch.float8_e4m3fn), "row_scales": random(2 * size, 2)}
    picks = integers(range(2 * size)).view(size, 2)
    return outputs | {"x": random(size, 16), "pick_to_row": picks, "quant": "fp8_group", "group": 8}


def _moe_combine(size):
    picks = {"pick_to_row": integers(range(2 * size)).view(size, 2), "weights": random(size, 2)}
    return picks | {"rows": random(2 * size, 16), "out": random(size, 16), "shared": random(size, 16), "scale": 2.5}


_BUILDERS = [
    _kv_write,
    _kv_fill,
    _kv_gather,
    _kv_convert,
    _moe_topk,
    _moe_permute,
    _moe_route,
    _tree_mask,
    _encoder_attention,
    _rope_write,
    _kv_copy,
    _paged_attention,
    _merge_attention,
    _moe_dispatch,
    _moe_combine,
]
# For each op, its arguments for a batch of some size. Up to 4, a call has only one right result.
CALLS = {builder.__name__[1:]: builder for builder in _BUILDERS}


def contents(arguments):
    return {name: tensor.tolist() for name, tensor in arguments.items() if isinstance(tensor, torch.Tensor)}


def result_of(function, arguments):
    function(**arguments)
    return contents(arguments)
