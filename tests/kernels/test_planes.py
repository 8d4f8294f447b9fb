"""Attention's decoders in inline PTX give what the plain ones give."""

from dataclasses import dataclass

import pytest
import torch
import triton
import triton.language as tl
from kernel_calls import DEVICE

from kvbench.kernels._attention.planes import GROUP_LIFT, GROUP_UNIT, plane_of
from kvbench.kernels._device import chip_of


@dataclass(frozen=True)
class Plan:
    code: str
    per_byte: int
    integers: bool
    offset: float
    packed_arithmetic: bool
    native_fp8: bool = False


@triton.jit
def decode_words(words, out, PLANE: tl.constexpr, PLAN: tl.constexpr):
    cell = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + cell, plane_of(tl.load(words + cell), PLANE, out.dtype.element_ty, PLAN))


@pytest.mark.parametrize(
    ("code", "per_byte", "offset"),
    [
        ("int8", 1, 0),
        ("uint8", 1, 128),
        ("uint8", 1, 0),
        ("uint4", 2, 0),
        ("e2m1", 2, 0),
        *((c, 1, 0) for c in ("e4m3", "e4m3fnuz", "e5m2")),
    ],
)
def test_every_finite_code_of_every_word_is_decoded_alike(code, per_byte, offset):
    if not chip_of(DEVICE).inline_ptx:
        pytest.skip("needs an NVIDIA GPU")
    words = (torch.arange(1 << 16, device=DEVICE) * 40503).to(torch.int16)  # all of them, with unlike neighbours
    for plane in range(2 * per_byte):
        plain, packed = torch.empty(2, len(words), dtype=torch.bfloat16, device=DEVICE)
        for out in plain, packed:
            decode_words[(64,)](words, out, plane, Plan(code, per_byte, "int" in code, float(offset), out is packed))
        unit = GROUP_LIFT.value * GROUP_UNIT.value if code == "e2m1" else 1
        finite = plain.isfinite()
        assert finite.float().mean() > 0.96
        assert (packed.double() * unit)[finite].equal(plain.double()[finite])
