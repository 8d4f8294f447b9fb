"""Division by a number that the host knows but the compiler does not. The chip's own takes some twenty instructions."""

import triton
import triton.language as tl


def reciprocal_of(divisor: int) -> int:
    """A shift, above a multiplier of 32 bits."""
    divisor = min(max(divisor, 1), 2**31)
    shift = 31 + (divisor - 1).bit_length()
    return shift << 32 | -(-(1 << shift) // divisor)


@triton.jit
def divide(n: tl.tensor, reciprocal: tl.tensor) -> tl.tensor:
    """`n // divisor`, for `n` from 0 to below 2^31."""
    product = n.to(tl.uint32).to(tl.uint64) * reciprocal.to(tl.uint32).to(tl.uint64)
    # Dropping the sign bit tells the compiler that there is none.
    return (product >> (reciprocal >> 32).to(tl.uint64)).to(tl.int32) & 0x7FFFFFFF
