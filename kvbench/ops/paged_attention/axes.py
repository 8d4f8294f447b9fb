"""What the cases of paged_attention differ in."""

from collections.abc import Iterator
from typing import Literal

from kvbench.core.axes import Float, axis, demand
from kvbench.ops._kv.axes import FAR, LAYOUT, KVAxes, Layout, check_far

_Values = Literal["normal", "positions", "spike", "rising", "outlier", "large", "negative", "sunken", "extremes"]
_WIDEST = 1024
_FLAT = ("positions", "sunken")


class PagedAxes(KVAxes):
    heads: int = axis(2, "KV heads", probes=[1, 3, 8, 40], least=1)
    head_dim: int = axis(64, "head size", probes=[1, 8, 45, 80, 128, 256, 576], least=1, most=_WIDEST)
    v_head_dim: int | None = axis(
        None, "V's head size, where it is not K's", probes=[1, 7, 32, 45, 320, 512], least=1, most=_WIDEST
    )
    k_only: bool = axis(False, "V is the start of K's row, as in MLA")
    dtype: Float = axis("bf16", "of Q, the output and an unquantised cache")
    values: _Values = axis("normal", "the pattern of the data", kind="hazard")  # type: ignore[assignment]
    rounding = "nearest"

    group: int = axis(4, "query heads for each KV head", probes=[1, 7, 16, 24, 71], least=1)
    seqs: int = axis(3, "requests", probes=[0, 1, 8, 33, 65_537], kind="batch")
    seq_len: int = axis(70, "the most keys of a request", probes=[0, 1, 16, 17, 129, 1025, 100_003], kind="batch")
    lengths: Literal["equal", "ragged", "holes", "skewed"] = axis(
        "ragged", "holes are requests with no key; skewed is one request among others 128 times shorter", kind="hazard"
    )
    q_len: int | None = axis(
        None, "the most queries of a request; none is one each, with no cu_q_lens", probes=[1, 2, 8, 33, 130], least=1
    )
    mixed: bool = axis(False, "requests have from no query up to q_len", kind="hazard")
    tree: Literal["none", "branching", "star"] = axis("none", "a request's queries are a draft tree", kind="variant")
    scale: float = axis(0.125, "multiplies q.k", probes=[1.0], least=1e-6, most=64.0)
    window: int | None = axis(None, "keys that a query sees", probes=[1, 2, 16, 37, 128, 1000], least=1, kind="variant")
    softcap: float | None = axis(None, "bounds the scores", probes=[1.0, 50.0], least=0.01, most=1e4, kind="variant")
    alibi: bool = axis(False, "a bias that falls with distance", kind="variant")
    sinks: bool = axis(False, "one more logit in each head's denominator", kind="variant")
    lse: bool = axis(False, "the log of the denominator is an output", kind="variant")

    block_size: int = axis(16, "tokens a block; the contiguous layout ignores it", probes=[1, 7, 64, 96, 256], least=1)
    layout: Layout = axis("nhd", LAYOUT, kind="hazard")
    strides: Literal["dense", "fused", "transposed", "padded"] = axis(
        "dense", "how Q and the outputs lie in memory", kind="hazard"
    )
    dead: Literal["stale", "nan", "wild"] = axis(
        "stale", "what no query sees: old keys, NaN, or NaN and table entries out of range", kind="hazard"
    )
    shared_prefix: bool = axis(False, "all requests read the same blocks, each as far as its length", kind="hazard")
    first_block: int = axis(0, "unused blocks at the start of the cache", probes=[65_535], kind="hazard")
    spare_rows: int = axis(0, "dead rows after the last query", probes=[3], kind="hazard")
    spare_len: int = axis(0, "by how much max_kv_len and the table exceed the most keys", probes=[700], kind="hazard")
    spare_q: int = axis(0, "by how much max_q_len exceeds the most queries", probes=[40], kind="hazard")
    far: Literal["none", "cache", "rows"] = axis("none", FAR, kind="hazard")

    @property
    def q_heads(self) -> int:
        return self.heads * self.group

    @property
    def v_dim(self) -> int:
        return self.v_head_dim or self.head_dim

    @property
    def most_queries(self) -> int:
        return min(self.q_len or 1, self.seq_len or 1)

    @property
    def most_seen(self) -> int:
        """Keys of one request that some query sees."""
        return min(self.seq_len, self.window + self.most_queries - 1) if self.window else self.seq_len

    def validate(self) -> None:
        unit = {"int4_token": 2, "nvfp4": 16}.get(self.quant, 1)
        demand(self.head_dim % unit == 0, f"head_dim {self.head_dim} must be a multiple of {unit} for {self.quant}")
        demand(self.v_dim % unit == 0, f"v_head_dim {self.v_dim} must be a multiple of {unit} for {self.quant}")
        demand(not self.k_only or self.v_dim <= self.head_dim, "with k_only, v_head_dim cannot exceed head_dim")
        demand(self.tree == "none" or self.q_len, "a tree needs q_len")
        demand(self.seq_len + self.spare_len < 2**31, "int32 cannot hold seq_len plus spare_len")
        demand(self.most_queries + self.spare_q < 2**31, "int32 cannot hold q_len plus spare_q")
        demand(not self.first_block or "none" == self.far == self.far_tensor, "a far cache has few blocks")
        if self.far != "none":
            rows = self.seqs if self.far == "rows" else 4  # a cache has at least that many blocks
            check_far(self, self.far, rows, dense=self.layout in ("nhd", "hnd") and self.strides == "dense")
            demand(self.far == "cache" or not self.mixed, "far rows need a query in each request")

    def is_empty(self) -> bool:
        return not self.seq_len or (self.lengths == "holes" and self.seqs <= 3)

    def _idle_scoring(self) -> Iterator[str]:
        one_key = self.seq_len == 1 or self.window == 1
        if (one_key and not (self.lse or self.sinks)) or self.values in _FLAT:
            yield from ("scale", "softcap", "k_scale")
        if one_key or self.values == "sunken":
            yield "alibi"
        if self.window and self.window > self.seq_len + 1:
            yield "window"
        if self.most_queries < 3 or self.window == 1:
            yield "tree"
        if self.q_len and self.q_len > 2 * self.seq_len:
            yield "q_len"

    def _idle_placement(self) -> Iterator[str]:
        rows = self.seqs * self.most_queries
        if self.layout == "contiguous":
            yield "block_size"
        elif self.idle_layout(self.layout, self.block_size):
            yield "layout"
        if rows < 2 or (self.strides == "transposed" and self.q_heads == 1):
            yield "strides"
        if 1 not in (self.heads, self.block_size, rows):
            yield "odd_strides"

    def idle_axes(self) -> Iterator[str]:
        yield from super().idle_axes()
        yield from self._idle_scoring()
        yield from self._idle_placement()
        if self.lengths != "holes" and 1 in (self.seqs, self.seq_len):
            yield "lengths"
        if not self.q_len:
            yield "spare_q"
        if not self.q_len or self.seqs < 3:
            yield "mixed"
        if self.seqs < 2:
            yield "shared_prefix"
