"""An op whose suite takes a second, and kernels for it that are narrow, wrong or both."""

import os
import signal

import torch

import kvbench
from kvbench import Axes, Op, Unsupported, axis, tensor


class Double(Op):
    """out = 2 * x"""

    name = "double"

    class Case(Axes):
        tokens: int = axis(5, "rows", probes=[0, 1, 33], kind="batch")
        width: int = axis(16, "a row's length", probes=[1, 46], least=1, most=512)
        dtype: str = axis("bf16", "of both tensors", probes=["fp16", "fp32"])

    def arguments(self, case):
        sizes = {"token": case.tokens, "dim": case.width}
        return {"x": tensor(case.dtype, **sizes), "out": tensor(case.dtype, **sizes, role="output")}

    def reference(self, x):
        return {"out": 2 * x}


def right(x, out):
    torch.mul(x, 2, out=out)


def narrow(x, out):
    if x.dtype != torch.float16:
        raise Unsupported("wrong dtype")
    if x.shape[1] not in (96, 112):
        raise Unsupported("wrong width")
    right(x, out)


def narrow_with_a_dead_end(x, out):
    """Its last refusal comes from a branch that takes nothing."""
    if len(x) > 1:
        return narrow(x, out)
    raise Unsupported("decoding is not written yet")


def _wraps(x, out):
    """Its rows' offsets have 32 bits."""
    for row in range(len(x)):
        right(x.as_strided(x.shape[1:], (1,), x.storage_offset() + row * x.stride(0) % 2**32), out[row])


def narrow_and_wraps(x, out):
    narrow(x, out)
    _wraps(x, out)


@kvbench.supports(dtype="fp16", width=[96, 112], tokens=range(1, 20))
def declared_and_wraps(x, out):
    assert x.dtype == torch.float16 and x.shape[1] in (96, 112) and 1 <= len(x) < 20
    _wraps(x, out)


def takes_dense_inputs(x, out):
    if not x.is_contiguous():
        raise Unsupported("x has gaps")
    right(x, out)


def takes_no_work(x, out):
    if x.numel():
        raise Unsupported("too hard")


def takes_nothing(x, out):
    raise Unsupported("too hard")


def wrong_between_the_probes(x, out):
    right(x, out)
    if 100 <= x.shape[1] < 400:
        out[:, -1] = 7


def dies_on_one_column(x, out):
    """It also has a fault that only shows with a strided output."""
    if x.shape[1] == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    right(x, out)
    if not out.is_contiguous():
        out[-1:, -1] = 7


def dies_once(x, out):
    if x.shape[1] == 46 and not os.path.exists("died"):
        os.mkdir("died")
        os.kill(os.getpid(), signal.SIGKILL)
    right(x, out)


def declines_rows(rows):
    raise Unsupported("never")
