"""Keeps a tile within a tight limit on registers.

Where they run out, ptxas waits for each matrix instruction before it starts the next. It reports that as C7512, which
TRITON_DUMP_PTXAS_LOG=1 shows. Neither function here costs an instruction.
"""

import triton
import triton.language as tl


@triton.jit
def await_product(product: tl.tensor) -> None:
    """Triton would let it run on into the next step, and hold its operand's registers beside that step's scores."""
    tl.inline_asm_elementwise("", "=f,f", [product], tl.float32, is_pure=False, pack=1)


@triton.jit
def afresh(indices: tl.tensor) -> tl.tensor:
    """What is derived from the result is worked out again, and not kept from before the loop."""
    return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [indices], tl.int32, is_pure=False, pack=1)
