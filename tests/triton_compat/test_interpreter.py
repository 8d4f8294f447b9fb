"""On a CPU these test the corrected interpreter; on a GPU, that the expected values are the hardware's."""

import ml_dtypes
import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from conftest import DEVICE
from helpers import run
from triton.language.extra import libdevice

from kvbench.triton_compat import probes

EVERY_FP16 = torch.arange(65536).to(torch.int16).view(torch.float16)


@triton.jit
def _cast(source, target, MODE: tl.constexpr):
    index = tl.program_id(0) * 4096 + tl.arange(0, 4096)
    tl.store(target + index, tl.load(source + index).to(target.dtype.element_ty, fp_downcast_rounding=MODE))


@triton.jit
def _arithmetic(source, target):
    index = tl.program_id(0) * 4096 + tl.arange(0, 4096)
    x = tl.load(source + index)
    tl.store(target + index, tl.where(x > 1.5, x * x, -x + 3.0))


def assert_same(got, wanted):
    np.testing.assert_array_equal(got.float().cpu().numpy(), np.asarray(wanted, np.float32))


@pytest.mark.parametrize("source", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    ("dtype", "kind"),
    [
        (torch.bfloat16, ml_dtypes.bfloat16),
        (torch.float8_e4m3fn, ml_dtypes.float8_e4m3fn),
        (torch.float8_e5m2, ml_dtypes.float8_e5m2),
    ],
)
def test_casts_round_to_nearest_even_and_fp8_saturates(source, dtype, kind):
    got = torch.empty(65536, dtype=dtype, device=DEVICE)
    _cast[(16,)](EVERY_FP16.to(DEVICE, source), got, None)
    largest = float(ml_dtypes.finfo(kind).max) if dtype.itemsize == 1 else np.inf
    assert_same(got, np.clip(EVERY_FP16.float().numpy(), -largest, largest).astype(kind))


def test_a_cast_can_round_toward_zero():
    got, values = torch.empty(65536, dtype=torch.bfloat16, device=DEVICE), EVERY_FP16.float().nan_to_num(0.0, 1.0, 1.0)
    _cast[(16,)](values.to(DEVICE), got, "rtz")
    assert_same(got, (values.view(torch.int32) & -65536).view(torch.float32))


@pytest.mark.skipif(DEVICE.type == "cuda", reason="is about the interpreter")
def test_a_wide_number_is_rounded_once():
    got = torch.empty(4096, dtype=torch.bfloat16, device=DEVICE)
    _cast[(1,)](torch.full((4096,), 1 + 2**-8 + 2**-40, dtype=torch.float64, device=DEVICE), got, None)
    assert got[0] == 1 + 2**-7


@triton.jit
def _scalars(wholes, rows, reals, wide: tl.int64, narrow, large, scale):
    tl.store(wholes, wide * 4)
    tl.store(wholes + 1, narrow * 4)
    tl.store(wholes + 2, large + large)
    tl.store(reals, tl.load(rows) * scale)


def test_scalar_arguments_have_the_types_that_the_compiler_gives_them():
    wholes, reals = torch.empty(3, dtype=torch.int64, device=DEVICE), torch.empty(1, device=DEVICE)
    rows = torch.ones(1, dtype=torch.float16, device=DEVICE)
    _scalars[(1,)](wholes, rows, reals, 2**30, 2**30, large=2**31, scale=1 + 2**-20)
    assert (wholes.tolist(), reals.item()) == ([2**32, 0, 2**32], 1 + 2**-20)


@triton.jit
def _to_whole(numbers):
    tl.store(numbers + tl.arange(0, 4), libdevice.rint(tl.load(numbers + tl.arange(0, 4))))


exp2 = tl.exp2


@triton.jit
def _powers_by_an_alias(numbers):
    tl.store(numbers + tl.arange(0, 4), libdevice.fast_dividef(exp2(tl.load(numbers + tl.arange(0, 4))), 2.0))


def test_a_builtin_can_have_another_name():
    numbers = torch.arange(4.0, device=DEVICE)
    _powers_by_an_alias[(1,)](numbers)
    assert numbers.tolist() == [0.5, 1, 2, 4]


def test_libdevice_rounds_ties_to_even():
    numbers = torch.tensor([0.5, 1.5, -2.5, 2.75], device=DEVICE)
    _to_whole[(1,)](numbers)
    assert numbers.tolist() == [0, 2, -2, 3]


@pytest.mark.parametrize("size", [3, 4.0])
def test_a_remembered_shape_lets_no_bad_one_through(size):
    assert tl.block_type(tl.int32, [4]).numel == 4
    for _ in range(2):
        with pytest.raises((TypeError, ValueError)):
            tl.block_type(tl.int32, [size])


def test_bf16_arithmetic_rounds_each_step():
    x = EVERY_FP16.view(torch.bfloat16).to(DEVICE)
    got = torch.empty_like(x)
    _arithmetic[(16,)](x, got)
    assert_same(got, torch.where(x > 1.5, x * x, -x + 3.0).float().cpu())


@pytest.mark.skipif(DEVICE.type == "cuda", reason="is about the interpreter")
def test_a_failed_probe_skips_the_cases_that_depend_on_it(monkeypatch):
    assert probes.distrust({"bf16", "fp8_e5m2"}) is None
    monkeypatch.setattr(probes, "_passes", lambda name: "e4m3" not in name)
    outcome = run("kv_write", "triton", quant="fp8_e4m3")
    assert outcome.status == "skipped" and "conversion to e4m3" in outcome.reason
    assert run("kv_write", "triton", quant="int8").status == "pass"
    assert run("kv_write", "torch", quant="fp8_e4m3").status == "pass"
