"""The base of the KV ops. Each of them adds its axes, its outline and its `Transfer`."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

from kvbench.core.faults import Fault
from kvbench.core.formats import SCHEMES
from kvbench.core.model_config import KV_HEADS, ModelAxes, ModelConfig
from kvbench.core.op import Cost, Op, Round
from kvbench.core.tensors import Operand, tensor
from kvbench.ops._kv.axes import KVAxes

if TYPE_CHECKING:
    from kvbench.core.call import Call
    from kvbench.ops._kv.transfer import Transfer

FEATURES = {
    "quant": "none",
    **dict.fromkeys(["k_scale", "v_scale", "k_zero", "v_zero"]),
    "k_only": False,
    **dict.fromkeys(["k_global_scale", "v_global_scale", "v_head_dim"]),
}
SEQUENCE_BATCHES = ({"seqs": 7, "seq_len": 5}, {"seqs": 5, "seq_len": 400})
EVEN_SEQUENCES = {"seqs": 2, "seq_len": 64, "lengths": "equal"}
_OTHER_LAYERS = (
    *("per_layer_config", "global_head_dim", "swa_head_dim", "swa_num_key_value_heads"),
    "attention_other_setting",
)
# Gemma 4's attention_k_eq_v is not this: it shares the projection, and then rotates K alone.
_K_IS_ALSO_V = ("deepseek_v4",)
# Finding a token's place takes as long as checking this many elements.
_TOKEN_EFFORT = 64


def ordinary_cases(axes: Mapping[str, Any]) -> Sequence[Mapping[str, Any]]:
    plain = {**axes, "heads": 2, "head_dim": 64}
    return plain, plain | {"quant": "fp8_e4m3", "k_scale": 1 / 32, "v_scale": 1 / 32}


def outline_of(case: KVAxes, k_name: str, v_name: str, **sizes: int) -> dict[str, Operand]:
    """K and V, with these axes before the heads."""
    k = tensor(case.dtype, **sizes, head=case.heads, dim=case.head_dim)
    if case.k_only:
        return {k_name: k}
    v = tensor(case.dtype, **sizes, head=case.heads, dim=case.v_head_dim) if case.v_head_dim else k
    return {k_name: k, v_name: v}


def outline_of_scales(case: KVAxes, blocks: int, block_size: int) -> dict[str, Operand]:
    if case.quant == "none" or not SCHEMES[case.quant].stored:
        return {}
    return {"k_scale": tensor("fp32", block=blocks, row=block_size, head=case.heads)}


def cache_shape_of(model: ModelConfig) -> ModelAxes:
    heads, v_head_dim = model.kv_share(), None
    if latent := model.size("kv_lora_rank"):
        if model.get("qk_rope_head_dim") is None:
            raise model.refusal("it has a kv_lora_rank but no qk_rope_head_dim, and a cached row holds both")
        head_dim = latent + model.size("qk_rope_head_dim")
    else:
        head_dim = model.head_size(model.attention_heads())
        if model.size("v_head_dim") not in (0, head_dim):
            v_head_dim = model.size("v_head_dim")
    k_only = bool(latent) or model.family in _K_IS_ALSO_V
    axes = {"heads": heads, "head_dim": head_dim, "v_head_dim": None if k_only else v_head_dim, "k_only": k_only}
    if other := next((name for name in _OTHER_LAYERS if model.get(name)), None):
        return ModelAxes(axes, remark=f"some layers may differ: see its {other}")
    if heads > 1 and not model.size(*KV_HEADS):
        return ModelAxes(axes, remark="it states no KV heads, so each attention head has its own")
    return ModelAxes(axes)


@lru_cache(maxsize=4)
def _laid_out(transfer: "type[Transfer]", case: KVAxes) -> "Transfer":
    return transfer(case)


class KVOp(Op):
    bell_shaped = False
    most_effort = 1 << 28
    departures: ClassVar = {
        "zero_in_code_units": "the per-token zero is -min / scale, and a code means (code - zero) * scale",
        "int4_halves": "byte j of an int4_token row holds elements j and j + D/2",
        "input_dtype_arithmetic": "scaling is done in the unquantised dtype, not in fp32",
        "symmetric_int8": "int8 codes stop at -127",
    }
    models: ClassVar = {
        "Llama 3 70B": {"heads": 8, "head_dim": 128},
        "DeepSeek-V3": {"heads": 1, "head_dim": 576, "k_only": True},
        "LLaMA 65B": {"heads": 64, "head_dim": 128},
    }

    def transfer(self) -> "type[Transfer]":
        raise NotImplementedError

    def arguments(self, case: KVAxes) -> dict[str, Any]:
        return _laid_out(self.transfer(), case).arguments

    def cost(self, case: KVAxes) -> Cost:
        return _laid_out(self.transfer(), case).cost

    def effort(self, case: Any) -> float:
        tokens = case.seqs * case.seq_len if hasattr(case, "seqs") else case.tokens
        return super().effort(case) + tokens * _TOKEN_EFFORT

    def fill(self, case: KVAxes, tensors: Mapping[str, Any], round: Round) -> None:
        _laid_out(self.transfer(), case).fill(tensors, round)

    def check(self, call: "Call") -> Iterable[Fault]:
        return self.transfer().check(call)

    def measure(self, case: KVAxes, call: "Call", round: Round) -> dict[str, float]:
        return _laid_out(self.transfer(), case).measure(call, round)

    def from_model(self, model: ModelConfig) -> ModelAxes:
        return cache_shape_of(model)
