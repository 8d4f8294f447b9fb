"""Decodes 8- and 4-bit codes into operands of a matrix product, without moving any between threads.

A row is read as 16-bit words, which the chip can hand out in the layout of an operand, transposed or not. *Plane* i is
code i of every word. Each plane has a product of its own, so the codes need never be put back in order.
"""

import triton
import triton.language as tl

from .._kv.codes import decode

# An integer comes less its format's own offset, and divided by this. Every plane is then exact in 16 bits.
INTEGER_UNIT = tl.constexpr(128.0)
# With packed arithmetic, an e2m1 plane is 2^-126 of its value: the group's scale makes up most of that.
GROUP_LIFT = tl.constexpr(2.0**118)
GROUP_UNIT = tl.constexpr(2.0**8)


@triton.constexpr_function
def _ptx(code: str, plane: int, offset: float) -> str:
    """From two words to two bf16. A code's bits are laid over a bf16's lowest, and one multiply-add rescales them."""
    both, sign = 0x10001, 0x8000

    def power(exponent: int) -> int:
        return exponent + 127 << 7

    nibble = f"shr.b32 x, $1, {plane // 2 * 8}; and.b32 x, x, {both * 15 << plane % 2 * 4};"
    if code == "e2m1":  # the product has one copy of the nibble at the sign, and one at the exponent
        copies = (1 << 12 | 1 << 6) >> plane % 2 * 4
        return f"{{ .reg .b32 x; {nibble} mul.lo.u32 x, x, {copies}; and.b32 $0, x, {both * (sign | 7 << 6)}; }}"
    if code == "uint4":  # the first 256 bf16 numbers are the multiples of 2^-133
        steps, factor, term = nibble, power(126 - plane % 2 * 4), sign
    elif code in ("int8", "uint8"):
        flip = 0x80808080 if code == "int8" else 0
        steps = f"xor.b32 x, $1, {flip}; prmt.b32 x, x, 0, {0x4240 + 0x101 * plane};"
        factor, term = power(126), sign | power(0) if flip or offset else sign
    else:  # each byte with its sign extended
        shift, bias = {"e4m3": (4, 7), "e4m3fnuz": (4, 8), "e5m2": (5, 15)}[code]
        steps = f"prmt.b32 x, $1, 0, {0xA280 + 0x1111 * plane}; shl.b32 x, x, {shift};"
        steps += f" and.b32 x, x, {both * (sign | 127 << shift)};"
        factor, term = power(127 - bias), sign
    constants = f"mov.b32 a, {both * factor}; mov.b32 b, {both * term};"
    return f"{{ .reg .b32 x, a, b; {steps} {constants} fma.rn.bf16x2 $0, x, a, b; }}"


@triton.jit
def plane_of(words: tl.tensor, PLANE: tl.constexpr, DTYPE: tl.constexpr, PLAN: tl.constexpr) -> tl.tensor:
    """With packed arithmetic, the codes for NaN and infinity give finite numbers."""
    CODE: tl.constexpr = PLAN.code
    BITS: tl.constexpr = 8 // PLAN.per_byte
    if CODE == "raw":
        x = words
    elif PLAN.packed_arithmetic:
        x = tl.inline_asm_elementwise(_ptx(CODE, PLANE, PLAN.offset), "=r,r", [words], tl.bfloat16, True, pack=2)
    else:
        x = decode(((words >> BITS * PLANE) & (2**BITS - 1)).to(tl.uint8), CODE, PLAN.native_fp8)
        if PLAN.integers:
            x = (x - PLAN.offset) * (1 / INTEGER_UNIT)
    return x.to(DTYPE)


@triton.jit
def interleave(planes: tl.tuple) -> tl.tensor:
    """The rows that have these planes."""
    if len(planes) == 1:
        rows = planes[0]
    elif len(planes) == 2:
        rows = tl.join(planes[0], planes[1])
    else:
        rows = tl.join(tl.join(planes[0], planes[2]), tl.join(planes[1], planes[3]))
    return tl.reshape(rows, (planes[0].shape[0], planes[0].shape[1] * len(planes)))
