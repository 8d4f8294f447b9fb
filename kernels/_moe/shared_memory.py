"""An array of int32 in a program's shared memory, on NVIDIA chips.

Triton has no way to add to one, or to scatter into it. Nor does it see these accesses, so the caller puts
`tl.debug_barrier` between those that must be in order.
"""

import triton
import triton.language as tl


@triton.constexpr_function
def _declaration(length: int) -> str:
    return f"{{ .shared .align 16 .b32 cells[{length}]; mov.u32 $0, cells; }}"


@triton.jit
def _run(PTX: tl.constexpr, array: tl.tensor, index: tl.tensor, value: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise(PTX, "=r,r,r,~{memory}", [array + 4 * index, value], tl.int32, False, 1)


@triton.jit
def allocate(LENGTH: tl.constexpr) -> tl.tensor:
    return tl.inline_asm_elementwise(_declaration(LENGTH), "=r", [], tl.int32, False, 1)


@triton.jit
def load(array: tl.tensor, index: tl.tensor) -> tl.tensor:
    return _run("ld.shared.b32 $0, [$1];", array, index, index)


@triton.jit
def store(array: tl.tensor, index: tl.tensor, value: tl.tensor) -> None:
    _run("st.shared.b32 [$1], $2; mov.b32 $0, 0;", array, index, value)


@triton.jit
def add(array: tl.tensor, index: tl.tensor, value: tl.tensor) -> tl.tensor:
    """Returns what was there. `index` must have an entry for every thread, or several would add the same one."""
    return _run("atom.shared.add.u32 $0, [$1], $2;", array, index, value)
