"""A Hugging Face config, as an op's `from_model` reads it: on one of `tp` tensor-parallel ranks."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from kvbench.core.declare import Unsupported
from kvbench.core.errors import UsageError

HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads")
KV_HEADS = (
    *("num_key_value_heads", "num_kv_heads", "n_head_kv", "kv_n_heads", "n_kv_heads", "multi_query_group_num"),
    *("num_attention_groups", "num_query_groups"),
)
HEAD_DIM = ("head_dim", "d_kv", "attention_head_dim", "attention_head_size", "kv_channels", "d_head", "dim_head")
HIDDEN = ("hidden_size", "n_embd", "n_embed", "d_model", "embed_dim", "emb_dim", "dim")
# Some of these have heads, which are of a recurrent state.
_WITHOUT_ATTENTION = ("mamba", "mamba2", "falcon_mamba", "rwkv", "rwkv5", "rwkv6", "rwkv7", "xlstm")
_MAY_HOLD_KV_HEADS = re.compile(r"(kv|key_value)_?heads?|block_configs")


@dataclass(frozen=True)
class ModelAxes:
    """What `from_model` returns where a dict of axes does not say enough."""

    axes: dict[str, Any]
    presets: dict[str, Any] = field(default_factory=dict)  # for cases that do not set these themselves
    remark: str = ""


class ModelConfig(dict[str, Any]):
    """The language model's fields. `explicit` are the axes that `--set` gives, and that win over the model's.

    `stated` are the fields in the file, if transformers' class for the model has filled in the others.
    """

    def __init__(
        self,
        fields: Mapping[str, Any],
        name: str,
        tp: int,
        explicit: Collection[str] = (),
        stated: Collection[str] | None = None,
    ) -> None:
        super().__init__(fields)
        self.name, self.tp, self.explicit, self.stated = name, tp, explicit, stated

    def __missing__(self, key: str) -> Any:
        raise Unsupported(f"it has no {key}")

    @property
    def family(self) -> str:
        return str(self.get("model_type") or "")

    @property
    def is_complete(self) -> bool:
        """Whether its class has read it. If not, a field that it lacks may have a default in the model's code."""
        return self.stated is not None

    def refusal(self, cause: str) -> UsageError:
        return UsageError(f"--model {self.name}: {cause}")

    def bad_field(self, name: str, wanted: str) -> UsageError:
        return self.refusal(f"{name} is {json.dumps(self.get(name), default=str)[:60]}, but must be {wanted}")

    def _one_value(self, values: list[Any]) -> Any:
        """Of a list with a value for each layer."""
        return values[0] if values and all(value == values[0] for value in values) else values

    def size(self, *names: str) -> int:
        """The first of these that the config has, or 0. One that the file states comes before a default."""
        for name in sorted(names, key=lambda name: name not in (self.stated or ())):
            value = self.get(name)
            if isinstance(value, list):
                value = self._one_value(value)
            if value is not None and (type(value) is not int or not 0 <= value < 2**31):
                raise self.bad_field(name, "one positive whole number")
            if value:
                return int(value)
        return 0

    def attention_heads(self, part: str = "decoder") -> int:
        if self.family in _WITHOUT_ATTENTION:
            raise Unsupported(f"its model_type, {self.family}, has no attention")
        heads = self.size(f"{part}_attention_heads", f"num_{part}_attention_heads", *HEADS)
        if not heads:
            hint = "" if self.is_complete or not self.family else ", and no class of transformers gave a default"
            raise Unsupported(f"it does not state its attention heads in {HEADS[0]}{hint}")
        return heads

    def head_size(self, heads: int) -> int:
        if stated := self.size(*HEAD_DIM):
            return stated
        # Gemma's heads are wider than their share, and a nested config leaves out what is at its class's default.
        if self.family.startswith("gemma"):
            return 256
        hidden = self.size(*HIDDEN)
        if not hidden or hidden % heads:
            raise self.refusal(f"it has no head_dim, and no hidden_size that its {heads} heads divide")
        return hidden // heads

    def share(self, heads: int) -> int:
        """One rank's attention heads."""
        if heads % self.tp:
            raise self.refusal(f"--tp {self.tp} does not divide its {heads} attention heads")
        return heads // self.tp

    def _kv_heads(self, heads: int) -> int:
        if self.get("multi_query_attention") is False:
            return heads
        if stated := self.size(*KV_HEADS):
            return stated
        for name, value in self.items():
            if value and value != heads and _MAY_HOLD_KV_HEADS.search(name):
                raise self.refusal(f"it has no {KV_HEADS[0]}, and kvbench cannot read its {name}")
        return heads

    def kv_share(self) -> int:
        """One rank's KV heads."""
        heads = self.attention_heads()
        self.share(heads)
        multi_query = self.get("multi_query") and not self.get("new_decoder_architecture")
        if multi_query or self.get("attn_type") == "multiquery_attention" or self.size("kv_lora_rank"):
            return 1
        kv_heads = self._kv_heads(heads)
        if heads % kv_heads:
            raise self.refusal(f"its {kv_heads} KV heads do not divide its {heads} attention heads; see {KV_HEADS[0]}")
        if kv_heads % self.tp and self.tp % kv_heads:
            raise self.refusal(f"--tp {self.tp} neither divides its {kv_heads} KV heads nor is a multiple of them")
        return max(kv_heads // self.tp, 1)
