"""Our rope_write and paged_attention, in place of a real model's own, give the same greedy tokens."""

import pytest
import torch
import transformers
from conftest import DEVICE
from huggingface_hub import snapshot_download
from kernel_calls import integers

from kvbench.kernels.paged_attention import paged_attention
from kvbench.kernels.rope_write import rope_write

PROMPTS = ["The capital of France is", "def add(a, b):", "Once upon a time there was a"]
STEPS, PAGE, BLOCKS = 3, 4, 3


@pytest.fixture
def folder():
    try:
        return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    except Exception as error:  # the hub's client raises errors of several libraries
        pytest.skip(f"the model cannot be downloaded: {error}")


class PagedModel:
    """One packed batch through the model's layers, each with a paged cache."""

    def __init__(self, model):
        self.model, config = model, model.config
        self.dim = config.hidden_size // config.num_attention_heads
        pool = len(PROMPTS) * BLOCKS, PAGE, config.num_key_value_heads, self.dim
        self.caches = torch.full((config.num_hidden_layers, 2, *pool), torch.nan, device=DEVICE)
        self.table = integers(range(pool[0])).view(BLOCKS, -1).T.contiguous()
        self.lengths = integers([0] * len(PROMPTS))
        cos, sin = model.model.rotary_emb(self.caches, torch.arange(BLOCKS * PAGE, device=DEVICE)[None])
        self.cos_sin = torch.cat([cos[0, :, : self.dim // 2], sin[0, :, : self.dim // 2]], 1)

    def next_logits(self, tokens):
        counts = integers([len(new) for new in tokens])
        starts = torch.cat([integers([0]), counts.cumsum(0).int()])
        request = torch.repeat_interleave(counts.long())
        positions = torch.arange(len(request), device=DEVICE) - starts[request] + self.lengths[request]
        slots = self.table[request, positions // PAGE] * PAGE + positions % PAGE
        self.lengths += counts
        queries = {"cu_q_lens": starts, "max_q_len": int(counts.max())} if counts.max() > 1 else {}

        x = self.model.model.embed_tokens(integers([token for new in tokens for token in new]))
        for layer, caches in zip(self.model.model.layers, self.caches, strict=True):
            own, normed = layer.self_attn, layer.input_layernorm(x)
            q, k, v = (part(normed).unflatten(1, (-1, self.dim)) for part in (own.q_proj, own.k_proj, own.v_proj))
            out = torch.empty_like(q)
            rope_write(q, k, v, *caches, slots, positions, self.cos_sin)
            paged_attention(q, *caches, self.table, self.lengths, out, own.scaling, BLOCKS * PAGE, **queries)
            x = x + own.o_proj(out.flatten(1))
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        return self.model.lm_head(self.model.model.norm(x[starts[1:] - 1]))


@torch.no_grad()
def test_our_kernels_give_smollm2s_greedy_tokens(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).to(DEVICE)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(PROMPTS).input_ids
    ours, texts = PagedModel(model), tokens
    for _ in range(STEPS):
        got = ours.next_logits(tokens)
        wanted = torch.stack([model(torch.tensor([text], device=DEVICE)).logits[0, -1] for text in texts])
        torch.testing.assert_close(got, wanted, atol=1e-3, rtol=0)
        tokens = got.argmax(1, keepdim=True).tolist()
        assert tokens == wanted.argmax(1, keepdim=True).tolist()
        texts = [text + new for text, new in zip(texts, tokens, strict=True)]
