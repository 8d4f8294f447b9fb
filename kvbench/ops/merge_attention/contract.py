"""What merge_attention asks of a user's own arguments."""

import math

from kvbench.core.given import FLOATS, Given
from kvbench.core.tensors import dtype_name


def hold_to_contract(given: Given) -> None:
    out_a = given.tensor("out_a", FLOATS, token=None, head=None, dim=None)
    (tokens, heads, dim), dtype = out_a.shape, dtype_name(out_a.dtype)
    given.tensor("out_b", dtype, token=tokens, head=heads, dim=dim)
    out = given.tensor("out", dtype, role="output", token=tokens, head=heads, dim=dim)
    if out.numel() and not out.is_meta and (out.data_ptr(), out.stride()) == (out_a.data_ptr(), out_a.stride()):
        given.tensor("out", dtype, role="inout", token=tokens, head=heads, dim=dim)
    if given["lse"] is not None:
        given.tensor("lse", "fp32", role="output", dense=None, token=tokens, head=heads)
    for side in "ab":
        lse = given.tensor(f"lse_{side}", "fp32", dense=None, token=tokens, head=heads)
        given.require(f"lse_{side}", lse < math.inf, "must be finite, or minus infinity for a side with no key")
        counts = (lse > -math.inf)[..., None]
        given.require(f"out_{side}", given[f"out_{side}"].isfinite() | ~counts, "the contract has no answer for that")
