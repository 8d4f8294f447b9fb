"""What the chip at hand can do."""

from dataclasses import dataclass
from functools import cache

import torch
import triton
import triton.language as tl
from triton.language.extra import cuda as tl_cuda


@dataclass(frozen=True)
class Chip:
    dependent_launch: bool
    native_fp8: bool
    multiprocessors: int
    interpreted: bool = False
    inline_ptx: bool = False  # for what Triton has no words for; other chips take a plain path


@cache
def chip_of(device: torch.device) -> Chip:
    if triton.knobs.runtime.interpret:
        return Chip(dependent_launch=False, native_fp8=True, multiprocessors=1, interpreted=True)
    if device.type != "cuda":
        raise ValueError(f"the tensors are on {device}: Triton needs a GPU, or TRITON_INTERPRET=1")
    card = torch.cuda.get_device_properties(device)
    capability = (0, 0) if torch.version.hip else (card.major, card.minor)
    return Chip(capability >= (9, 0), capability >= (8, 9), card.multi_processor_count, inline_ptx=capability >= (8, 0))


@triton.jit
def await_inputs(DEPENDENT: tl.constexpr) -> None:
    """A launch that overlaps calls this before its first memory access. The next kernel may then start up too."""
    if DEPENDENT:
        tl_cuda.gdc_wait()
        tl_cuda.gdc_launch_dependents()


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()
