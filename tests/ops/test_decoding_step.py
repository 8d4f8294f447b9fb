"""The contracts are the real thing: the ops, one after another, give the output of transformers' own layers."""

import pytest
import torch
import transformers
from conftest import DEVICE
from helpers import arguments_of, mutant, run
from kernel_calls import launcher, permute_outputs
from transformers.models.gptj.modeling_gptj import apply_rotary_pos_emb as rotate_neighbours
from transformers.models.qwen3_moe import modeling_qwen3_moe as qwen

import kvbench
from kvbench.kernels.moe_route import moe_route

HEADS, KV_HEADS, DIM, HIDDEN, EXPERTS, PICKS, TILE, PAGE = 4, 2, 16, 32, 8, 2, 4, 4
CONFIG = transformers.Qwen3MoeConfig(
    hidden_size=HIDDEN,
    num_attention_heads=HEADS,
    num_key_value_heads=KV_HEADS,
    head_dim=DIM,
    num_experts=EXPERTS,
    num_experts_per_tok=PICKS,
    moe_intermediate_size=8,
    norm_topk_prob=True,
    attn_implementation="eager",
)


def seeded(layer):
    generator = torch.Generator().manual_seed(0)
    for weight in layer.requires_grad_(False).parameters():
        weight.normal_(0, 0.3, generator=generator)
    return layer.to(DEVICE).eval(), torch.randn(9, HIDDEN, generator=generator).to(DEVICE)


def judged(op, **arguments):
    """Our kernel's result, once the judge has accepted it."""
    kvbench.check(op, launcher(op), **arguments)
    launcher(op)(**arguments)


def integers(numbers):
    return torch.tensor(numbers, dtype=torch.int32, device=DEVICE)


def test_a_prompt_and_a_decoding_step_give_the_output_of_qwen3s_attention():
    layer, x = seeded(qwen.Qwen3MoeAttention(CONFIG, 0))
    cos, sin = qwen.Qwen3MoeRotaryEmbedding(CONFIG).to(DEVICE)(x, torch.arange(len(x), device=DEVICE)[None])
    causal = torch.full((len(x), len(x)), -torch.inf, device=DEVICE).triu(1)
    wanted = layer(x[None], (cos, sin), causal[None, None])[0][0]

    caches = dict(zip(("k_cache", "v_cache"), x.new_zeros(2, 4, PAGE, KV_HEADS, DIM), strict=True))
    table, cos_sin = integers([3, 0, 2]), torch.cat([cos[0, :, : DIM // 2], sin[0, :, : DIM // 2]], 1)
    for start, end in (0, 8), (8, 9):
        q, key, value = (
            part(x[start:end]).unflatten(1, (-1, DIM)) for part in (layer.q_proj, layer.k_proj, layer.v_proj)
        )
        positions, out = integers(range(start, end)), torch.empty_like(q)
        places = {"slots": table[positions // PAGE] * PAGE + positions % PAGE, "positions": positions}
        norms = {"q_norm": layer.q_norm.weight, "k_norm": layer.k_norm.weight, "eps": CONFIG.rms_norm_eps}
        judged("rope_write", q=q, key=key, value=value, cos_sin=cos_sin, **caches, **places, **norms)
        keys = {"block_table": table[None], "kv_lens": integers([end]), "max_kv_len": end}
        queries = {"cu_q_lens": integers([0, len(q)]), "max_q_len": len(q)}
        judged("paged_attention", q=q, out=out, scale=DIM**-0.5, **caches, **keys, **queries)
        torch.testing.assert_close(layer.o_proj(out.flatten(1)), wanted[start:end])


def test_gpt_js_rotation_of_neighbours_passes():
    def rope_write(q, key, value, k_cache, v_cache, slots, positions, cos_sin, interleaved):
        cos, sin = cos_sin[positions][None].chunk(2, 2)
        for rows in q, key:
            rows[..., :32] = rotate_neighbours(rows[None, ..., :32], sin, cos)[0]
        k_cache[slots // 16, slots % 16], v_cache[slots // 16, slots % 16] = key, value

    assert run("rope_write", rope_write, dtype="fp32", rotary=32, interleaved=True).status == "pass"


def test_route_dispatch_and_combine_give_the_output_of_qwen3s_experts():
    block, x = seeded(qwen.Qwen3MoeSparseMoeBlock(CONFIG))
    weights, ids = x.new_empty(len(x), PICKS), integers([[0] * PICKS] * len(x))
    tables = permute_outputs(len(x), PICKS, EXPERTS, TILE)
    moe_route(x @ block.gate.weight.T, weights, ids, "softmax_topk", normalize=True, **tables)

    rows, out = x.new_empty(int(tables["num_rows"]), HIDDEN), torch.empty_like(x)
    judged("moe_dispatch", x=x, pick_to_row=tables["pick_to_row"], rows=rows)
    for tile, expert in zip(rows.split(TILE), tables["tile_expert"].tolist(), strict=False):
        gate, up = (tile @ block.experts.gate_up_proj[expert].T).chunk(2, 1)
        tile.copy_((torch.nn.functional.silu(gate) * up) @ block.experts.down_proj[expert].T)
    judged("moe_combine", rows=rows, pick_to_row=tables["pick_to_row"], weights=weights, out=out)
    torch.testing.assert_close(out, block(x[None])[0])


def test_a_rotation_in_16_bits_passes_only_if_it_is_declared():
    declared = mutant("rope_write", "declared_16_bit_rotation")
    assert run("rope_write", declared).status == "pass"
    assert run("rope_write", lambda **arguments: declared(**arguments)).status == "fail"


@pytest.mark.parametrize(
    ("op", "spoil", "cause"),
    [
        ("rope_write", lambda a: a["positions"].fill_(300), "cos_sin has 300 rows"),
        ("rope_write", lambda a: a.update(rope_start=2), "do not fit in a head of 128"),
        ("rope_write", lambda a: a["slots"].fill_(1), "repeated slot"),
        ("kv_copy", lambda a: a["pairs"][:, 1].fill_(1), "has the target 1 twice"),
        ("kv_copy", lambda a: a["pairs"][0].fill_(8), "the pools have 7 and 8 blocks"),
        ("kv_copy", lambda a: a.update(count=integers([6])), "there are 5 pairs"),
        ("moe_dispatch", lambda a: a["pick_to_row"].fill_(3), "gives row 3 to two picks"),
        ("moe_combine", lambda a: a["pick_to_row"].fill_(-2), "must be -1 or one of the 73 rows"),
        ("moe_combine", lambda a: a["weights"].fill_(torch.nan), "no answer"),
    ],
)
def test_arguments_that_break_the_contract_are_refused(op, spoil, cause):
    arguments, _ = arguments_of(op)
    spoil(arguments)
    with pytest.raises(ValueError, match=cause):
        kvbench.check(op, kvbench.baseline(op), **arguments)
