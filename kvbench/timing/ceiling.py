"""The plain copies, fills, reads and matrix products against which an op's speed is measured."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import triton
import triton.language as tl
from triton.language.extra import cuda as tl_cuda

Call = Callable[[], object]
# Words a program, and warps. No one shape is best at all sizes.
_SHAPES = ((128, 1), (512, 4), (1024, 4), (2048, 4), (4096, 8))


@triton.jit(do_not_specialize=["vectors"])
def _stream(
    source: tl.tensor,
    target: tl.tensor,
    vectors: tl.tensor,
    WORDS: tl.constexpr,
    CHAINED: tl.constexpr,
    READS_ONLY: tl.constexpr,
) -> None:
    word = tl.program_id(0).to(tl.int64) * WORDS + tl.arange(0, WORDS)
    inside = word < vectors.to(tl.int64) * 4
    if CHAINED:
        tl_cuda.gdc_wait()
        tl_cuda.gdc_launch_dependents()
    words = word.to(tl.int32) if source is None else tl.load(source + word, inside)
    if READS_ONLY:  # no word is negative, but the compiler cannot know that, and must load them all
        inside &= words < 0
    tl.store(target + word, words, inside)


def _launch(source: torch.Tensor | None, target: torch.Tensor, words: int, warps: int, chained: bool) -> None:
    options = {"launch_pdl": True} if chained else {}
    _stream[(triton.cdiv(len(target), words),)](
        source, target, len(target) // 4, words, chained, source is target, num_warps=warps, **options
    )


def _on_a_cpu(source: torch.Tensor | None, target: torch.Tensor) -> Call:
    if source is None:
        return partial(target.fill_, 1)
    return target.max if source is target else partial(target.copy_, source)


def _across_the_link(to_host: bool, size: int, copies: int, device: torch.device) -> list[Call]:
    here = torch.empty(copies, size, dtype=torch.uint8, device=device).random_()
    there = torch.empty(copies, size, dtype=torch.uint8, device="cpu", pin_memory=True).copy_(here)
    sources, targets = (here, there) if to_host else (there, here)
    return [partial(target.copy_, source, non_blocking=True) for source, target in zip(sources, targets, strict=True)]


def candidates(kind: str, traffic: int, copies: int, device: torch.device, back_to_back: bool) -> Iterator[list[Call]]:
    """Ways to move `traffic` bytes, reads and writes together; each is one call for each of `copies` buffers.

    Dependent launch speeds up calls that come `back_to_back`, and slows any others.
    """
    if kind in ("to_host", "from_host"):
        yield _across_the_link(kind == "to_host", traffic // 2 or 1, copies, device)
        return
    words = -(-traffic // (32 if kind == "copy" else 16)) * 4 or 4
    # Not zeros, which some memory systems move faster.
    buffers = torch.empty(2, copies, -(-words // 256) * 256, dtype=torch.int32, device=device).random_()[..., :words]
    pairs = [({"copy": other, "read": own}.get(kind), own) for other, own in zip(*buffers, strict=True)]
    if device.type != "cuda":
        yield [_on_a_cpu(source, target) for source, target in pairs]
        return
    chained = back_to_back and not torch.version.hip and torch.cuda.get_device_capability(device) >= (9, 0)
    for size, warps in _SHAPES:
        yield [partial(_launch, source, target, size, warps, chained) for source, target in pairs]


def matrix_product(dtype: torch.dtype, device: torch.device) -> tuple[Call, int]:
    """A product large enough to reach the device's rate, already run once, and its FLOPs."""
    side = 4096 if device.type == "cuda" else 256
    a, b, out = torch.randn(3, side, side, dtype=dtype, device=device)
    product = partial(torch.mm, a, b, out=out)
    product()
    return product, 2 * side**3
