"""One launch of a plan. The first of its kind goes through Triton's dispatch, and the rest to the kernel it found."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import torch
import triton
from torch import Tensor
from triton.runtime.jit import mangle_type

from ._arguments import Template, with_tensors
from ._device import chip_of

MOST_VARIANTS = 1024


@dataclass
class _Variant:
    """A kernel with all its arguments fixed but the addresses and the sizes."""

    ready: tuple[Any, Template] | None = None  # set in one step, as other threads may be reading


@lru_cache(maxsize=MOST_VARIANTS)
def variant_of(*identity: object) -> _Variant:
    return _Variant()


@cache
def _size_positions(kernel: Any) -> list[int]:
    """Of the integers that Triton compiles for by their width alone."""
    names = kernel.do_not_specialize if isinstance(kernel, triton.JITFunction) else ()
    return [kernel.arg_names.index(name) for name in names]


def _is_profiled() -> bool:
    """Whether anyone listens to Triton's launches. Its hooks cost the host time even if nobody does."""
    hooks = triton.knobs.runtime
    return bool(getattr(hooks.launch_enter_hook, "calls", True) or getattr(hooks.launch_exit_hook, "calls", True))


class Launch:
    """`programs` programs on grid axis 0, the only axis that may exceed 65,535.

    `arguments` are all the kernel's, with a `Pointer` for each tensor. Those that follow a batch's size belong in
    `do_not_specialize`: a new batch then finds the compiled kernel here. `options` are Triton's, such as `num_warps`.
    With `overlaps`, a chip that can do so starts the kernel before the previous one has ended. That pays between
    two launches of one op. After an ordinary kernel it costs time: see docs/timing.md.
    """

    def __init__(
        self, kernel: Any, programs: int, device: torch.device, *arguments: Any, overlaps: bool = False, **options: Any
    ) -> None:
        assert len(arguments) == len(kernel.arg_names), "a compiled kernel takes every argument by position"
        if overlaps and chip_of(device).dependent_launch:
            options["launch_pdl"] = True
        self.programs = programs
        self._kernel, self._arguments, self._options = kernel, arguments, options
        self._gpu = device.index if device.type == "cuda" else -1
        self._sizes = []
        fixed = list(arguments)
        for position in _size_positions(kernel):
            self._sizes.append(arguments[position])
            fixed[position] = mangle_type(arguments[position])  # i32 or i64
        self._variant = variant_of(kernel, device, *fixed, *options.items())

    def start(self, tensors: Sequence[Tensor], addresses: Sequence[int]) -> None:
        if self._variant.ready is None:
            self._dispatch(tensors)
            return
        compiled, template = self._variant.ready
        arguments = template.fill(addresses, self._sizes)
        driver = triton.runtime.driver.active
        current = driver.get_current_device()
        if self._gpu in (current, -1) and not _is_profiled():
            stream, no_hooks = driver.get_current_stream(current), (None, None, None)
            compiled.run(
                self.programs, 1, 1, stream, compiled.function, compiled.packed_metadata, *no_hooks, *arguments
            )
        else:
            with torch.cuda.device(self._gpu):
                compiled[self.programs, 1, 1](*arguments)

    def _dispatch(self, tensors: Sequence[Tensor]) -> None:
        with torch.cuda.device(self._gpu):
            compiled = self._kernel[(self.programs,)](*with_tensors(self._arguments, tensors), **self._options)
        if compiled is not None:  # the interpreter compiles nothing
            self._variant.ready = compiled, Template(self._arguments, _size_positions(self._kernel))
