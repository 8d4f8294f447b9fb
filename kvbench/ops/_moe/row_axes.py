"""What dispatch and combine share: tokens, and the rows that their picks have."""

from collections.abc import Iterator
from typing import Any, Literal

from kvbench.core.axes import Axes, Float, axis
from kvbench.core.declare import Unsupported
from kvbench.core.model_config import HIDDEN, ModelConfig
from kvbench.core.tensors import Operand, tensor
from kvbench.ops._moe import gates

MODELS: dict[str, dict[str, Any]] = {
    "gpt-oss-120b": {"hidden": 2880, "top_k": 4},
    "DeepSeek-V3": {"hidden": 7168, "top_k": 8},
}
BATCHES = ({"tokens": 5}, {"tokens": 70})


class RowAxes(Axes):
    tokens: int = axis(17, "tokens", probes=[0, 1, 4, 65, 256, 300, 1025, 2048, 65_537], kind="batch")
    top_k: int = axis(4, "picks a token", probes=[1, 2, 3, 8, 22, 32], least=1, most=32)
    hidden: int = axis(256, "a row's length", probes=[1, 8, 45, 1000, 1025, 1152, 2880, 4099, 7168], least=1)
    dtype: Float = axis("bf16", "of the tokens")
    remote: Literal["none", "some", "all"] = axis(
        "none", "picks that are -1, as their expert is elsewhere; with some, one token has none at all", kind="hazard"
    )
    padding_rows: int = axis(5, "rows that no pick has", probes=[0, 300])

    @property
    def rows(self) -> int:
        return self.tokens * self.top_k + self.padding_rows

    @property
    def pick_to_row(self) -> Operand:
        return tensor("int32", dense=True, token=self.tokens, pick=self.top_k)

    @property
    def remote_picks(self) -> int:
        picks = self.tokens * self.top_k
        return {"none": 0, "some": max(picks // 2, self.top_k * (self.tokens > 1)), "all": picks}[self.remote]

    def idle_axes(self) -> Iterator[str]:
        if not self.remote_picks:
            yield "remote"


def rows_of_model(model: ModelConfig) -> dict[str, Any]:
    picks = {name: size for name, size in gates.experts_of(model).items() if name == "top_k"}
    # Some models narrow a token before its experts. Elsewhere, moe_hidden_size may be an expert's inner size.
    narrowed = model.size("moe_hidden_size" if model.family == "muse_spark_text" else "moe_latent_size")
    if not (hidden := narrowed or model.size(*HIDDEN)):
        raise Unsupported("it does not state its hidden_size")
    return picks | {"hidden": hidden}
