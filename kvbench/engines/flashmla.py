"""vLLM's build of FlashMLA, for decoding from an unquantised cache."""

from typing import Any

from torch import Tensor
from vllm.v1.attention.ops.flashmla import flash_mla_with_kvcache, get_mla_metadata

from kvbench.core.declare import Staged, staged, supports
from kvbench.engines._shared import with_refusals


@staged
@supports(k_only=True, head_dim=576, v_head_dim=512, replays=0)  # a schedule holds for one set of lengths
def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: None,
    block_table: Tensor,
    kv_lens: Tensor,
    out: Tensor,
    scale: float,
    max_kv_len: int,
    *,
    lse: Tensor | None,
    k_only: bool,
    v_head_dim: int,
) -> Staged:
    """It allocates its own outputs, which are copied into ours, untimed."""
    rows, latest = len(kv_lens), dict[str, Any]()

    def attend() -> None:
        batch = q[:rows, None], k_cache, block_table, kv_lens, v_head_dim, latest["schedule"]
        latest["out"], latest["lse"] = with_refusals(flash_mla_with_kvcache)(*batch, softmax_scale=scale)

    def plan() -> None:
        latest["schedule"], _ = get_mla_metadata()
        attend()  # the first call fills the schedule in

    def deliver() -> None:
        out[:rows] = latest["out"][:, 0]
        if lse is not None:
            lse[:rows] = latest["lse"][..., 0]

    return Staged(attend, plan, deliver)
