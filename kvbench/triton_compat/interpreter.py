"""Corrects Triton's interpreter, so that a kernel gives on a CPU what it gives on a GPU.

Stock, it rounds wrongly to bf16 and fp8, does bf16 arithmetic on raw bits, and lacks dependent launch. This module
patches Triton's private parts, so `probes.py` tests the result on every start.
"""

import inspect
import math
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra import cuda as tl_cuda
from triton.language.extra import libdevice
from triton.runtime import interpreter

from kvbench.core.chips import INTERPRETED
from kvbench.core.errors import Skipped
from kvbench.triton_compat.driver import Driver
from kvbench.triton_compat.scalars import typed_arguments

# At a few milliseconds a program, more would look like a hang.
MOST_PROGRAMS = 4096
_GRID_LIMITS = (2**31 - 1, 65535, 65535)
# torch converts them; the references have tables of their own.
_STORED_AS_BITS = {
    "bf16": torch.bfloat16,
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "fp8e4b8": torch.float8_e4m3fnuz,
    "fp8e5b16": torch.float8_e5m2fnuz,
}
_INTEGERS = {1: torch.uint8, 2: torch.int16}
_LIBDEVICE: dict[str, Callable[..., Any]] = {
    "rint": np.rint,
    "nearbyint": np.rint,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x.astype(np.float64))),
    "trunc": np.trunc,
    "floor": np.floor,
    "ceil": np.ceil,
    "tanh": np.tanh,
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log2": np.log2,
    "div_rn": np.divide,
    "fast_dividef": np.divide,
    "fast_expf": np.exp,
}
_Handle = interpreter.TensorHandle
_Builder = interpreter.InterpreterBuilder

launches = 0


@cache
def _values(kind: torch.dtype) -> Any:
    return torch.arange(256**kind.itemsize).to(_INTEGERS[kind.itemsize]).view(kind).float().numpy()


def _numbers(data: Any, dtype: Any) -> Any:
    kind = _STORED_AS_BITS.get(dtype.scalar.name)
    return np.asarray(_values(kind)[data.view(f"u{kind.itemsize}")]) if kind else data


def _fp32_rounded_to_odd(numbers: Any) -> Any:
    """Rounding that further gives what rounding `numbers` once would."""
    single = np.array(numbers, np.float32)
    bits, inexact = single.view(np.uint32), (single != numbers) & np.isfinite(single)
    grew = np.abs(single) > np.abs(np.asarray(numbers, np.float64))
    return np.where(inexact, (bits - grew) | 1, bits).view(np.float32)


def _nearest(numbers: Any, dtype: Any) -> Any:
    storage = interpreter._get_np_dtype(dtype)
    if (kind := _STORED_AS_BITS.get(dtype.scalar.name)) is None:
        return np.asarray(numbers).astype(storage)
    narrow = torch.from_numpy(_fp32_rounded_to_odd(numbers)).to(kind)
    return narrow.view(_INTEGERS[kind.itemsize]).numpy().view(storage)


def _rounded(numbers: Any, dtype: Any, toward_zero: bool = False) -> Any:
    if dtype.scalar.is_fp8():  # the hardware's conversion saturates
        largest = torch.finfo(_STORED_AS_BITS[dtype.scalar.name]).max
        numbers = np.clip(numbers, -largest, largest)
    result = _nearest(numbers, dtype)
    if not toward_zero:
        return result
    grew = np.abs(_numbers(result, dtype).astype(np.float64)) > np.abs(numbers)
    smaller = (result.view(f"u{result.itemsize}") - grew).view(result.dtype)
    # A format without a negative zero keeps its NaN there.
    return np.where(grew & np.isnan(_numbers(smaller, dtype)), np.zeros_like(result), smaller)


def _widened(value: Any) -> Any:
    if isinstance(value, _Handle) and value.dtype.scalar.name in _STORED_AS_BITS:
        return _Handle(_numbers(value.data, value.dtype), tl.float32)
    return value


def _in_fp32(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a builder's operation, so that it works on bf16's values and rounds once."""

    def corrected(builder: Any, *operands: Any) -> Any:
        if not any(isinstance(operand, _Handle) and operand.dtype.scalar.is_bf16() for operand in operands):
            return method(builder, *operands)
        result = method(builder, *map(_widened, operands))
        return result if result.data.dtype == bool else _Handle(_rounded(result.data, tl.bfloat16), tl.bfloat16)

    return corrected


def _correct_arithmetic() -> None:
    def cast(_: Any, source: Any, dtype: Any, mode: Any = None) -> Any:
        toward_zero = mode == interpreter._ir.ROUNDING_MODE.RTZ
        return _Handle(_rounded(_numbers(source.data, source.dtype), dtype, toward_zero), dtype.scalar)

    def fma(_: Any, x: Any, y: Any, z: Any) -> Any:
        return _Handle((x.data.astype(np.float64) * y.data + z.data).astype(z.data.dtype), z.dtype.scalar)

    def clamp(builder: Any, x: Any, low: Any, high: Any, nans: Any) -> Any:
        at_least, at_most = (np.fmax, np.fmin) if nans == tl.PropagateNan.NONE else (np.maximum, np.minimum)
        return builder.binary_op(builder.binary_op(x, low, at_least), high, at_most)

    def binary(builder: Any, a: Any, b: Any, operation: Any) -> Any:
        # Stock, a comparison keeps its operands' type, and a scalar one then broadcasts into a mask of integers.
        result = stock_binary(builder, a, b, operation)
        return _Handle(result.data, tl.int1) if result.data.dtype == bool else result

    stock_binary, stock_dot = _Builder.binary_op, _Builder.create_dot
    _Builder.cast_impl = _Builder.create_fp_to_fp = cast
    _Builder.binary_op = _in_fp32(binary)
    _Builder.unary_op = _in_fp32(_Builder.unary_op)
    _Builder.create_fma = _in_fp32(fma)
    _Builder.create_clampf = clamp
    _Builder.create_minnumf = lambda builder, a, b: builder.binary_op(a, b, np.fmin)
    _Builder.create_maxnumf = lambda builder, a, b: builder.binary_op(a, b, np.fmax)
    _Builder.create_dot = lambda builder, a, b, *rest: stock_dot(builder, _widened(a), _widened(b), *rest)
    _Builder.get_bf16 = lambda _, value: _Handle(_rounded(np.array([value], np.float32), tl.bfloat16), tl.bfloat16)


def _correct_reductions() -> None:
    stock = interpreter.ReduceScanOpInterface.apply

    def retyped(tensor: Any, data: Any, dtype: Any) -> Any:
        return tl.tensor(_Handle(data, dtype), tl.block_type(dtype, list(data.shape)) if tensor.shape else dtype)

    def apply(operation: Any, inputs: Any) -> Any:
        if not isinstance(inputs, tuple) or not any(x.dtype.is_bf16() for x in inputs):
            return stock(operation, inputs)
        wide = tuple(
            retyped(x, _numbers(x.handle.data, x.dtype), tl.float32) if x.dtype.is_bf16() else x for x in inputs
        )
        return tuple(
            retyped(y, _rounded(y.handle.data, x.dtype), x.dtype) if x.dtype.is_bf16() else y
            for x, y in zip(inputs, stock(operation, wide), strict=True)
        )

    def min_max(operation: Any, values: Any, val_reduce_op: Any, idx_reduce_op: Any = None) -> Any:
        def index(
            data: Any, axis: Any, keepdims: bool
        ) -> Any:  # NumPy refuses a row of NaN, where a GPU gives some index
            all_nan = (data != data).all(axis=axis, keepdims=True)
            return idx_reduce_op(np.where(all_nan, np.zeros_like(data), data), axis=axis, keepdims=keepdims)

        return stock_min_max(operation, values, val_reduce_op, idx_reduce_op and index)

    stock_min_max = interpreter.ReduceOps.min_max
    interpreter.ReduceScanOpInterface.apply, interpreter.ReduceOps.min_max = apply, min_max


def _beyond_the_interpreter(what: str) -> Callable[..., Any]:
    def refuse(*_: Any, **__: Any) -> None:
        raise Skipped(f"Triton's interpreter cannot run {what}")

    return refuse


def _correct_extensions() -> None:
    def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(x: Any, *rest: Any) -> Any:
            others = (other.handle.data if isinstance(other, tl.tensor) else other for other in rest)
            data = function(x.handle.data, *others).astype(x.handle.data.dtype)
            return tl.tensor(_Handle(data, x.dtype), x.type if data.shape == x.handle.data.shape else rest[0].type)

        return call

    for module in tl_cuda, tl_cuda.gdc:  # programs run one after another, so there is nothing to wait for
        module.gdc_wait = module.gdc_launch_dependents = lambda: None
    for module in libdevice, tl_cuda.libdevice:
        for name, _ in inspect.getmembers(libdevice, inspect.isfunction):
            known = _LIBDEVICE.get(name)
            setattr(module, name, elementwise(known) if known else _beyond_the_interpreter(f"libdevice.{name}"))
    _Builder.create_inline_asm = _beyond_the_interpreter("inline assembly")
    _Builder.create_extern_elementwise = _beyond_the_interpreter("external functions")


def _patch_aliases(names: dict[str, Any]) -> None:
    """Stock, a builtin that a module has under a name of its own, as in `exp = tl.exp`, cannot be called."""
    if not names.get("__name__", "").startswith("triton."):
        for name, value in names.items():
            if inspect.isfunction(value) and tl.core.is_builtin(value):
                names[name] = partial(value, _semantic=interpreter.interpreter_semantic)


def _correct_launches() -> None:
    stock_launch, stock_grid = interpreter.GridExecutor.__call__, _Builder.set_grid_dim
    stock_patch, stock_patch_tensor = interpreter._patch_lang, interpreter._patch_lang_tensor
    scopes: dict[int, Any] = {}

    def patch_once(function: Any) -> Any:
        # Stock, every call of a helper patches the whole language anew, which is most of the run time.
        if id(function.__globals__) not in scopes:
            scopes[id(function.__globals__)] = stock_patch(function)
            _patch_aliases(function.__globals__)
        return scopes[id(function.__globals__)]

    def patch_tensor(tensor: Any, scope: Any) -> None:
        stock_patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    def launch(executor: Any, *args: Any, **kwargs: Any) -> Any:
        global launches
        launches += 1
        positional, named = typed_arguments(executor, args, kwargs)
        try:
            # NumPy warns of NaN and overflow, and a fake GPU must not deceive the interpreter.
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning), torch._C.DisableTorchFunction():
                return stock_launch(executor, *positional, **named)
        except interpreter.InterpreterError as error:
            cause: BaseException = error
            while isinstance(cause, interpreter.InterpreterError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None
        finally:
            scopes.clear()

    def set_grid(builder: Any, *grid: int) -> None:
        if any(size > limit for size, limit in zip(grid, _GRID_LIMITS, strict=True)):
            raise RuntimeError(f"a GPU refuses the grid {grid}: its second and third axes end at 65,535")
        if math.prod(grid) > MOST_PROGRAMS:
            raise Skipped(f"more than {MOST_PROGRAMS:,} programs are too slow in Triton's interpreter")
        stock_grid(builder, *grid)

    interpreter._patch_lang, interpreter._patch_lang_tensor = patch_once, patch_tensor
    interpreter.GridExecutor.__call__, _Builder.set_grid_dim = launch, set_grid


def _answer_for_the_driver() -> None:
    triton.runtime.driver.set_active(Driver([INTERPRETED]))


PATCHES = {
    "driver": _answer_for_the_driver,
    "launches": _correct_launches,
    "arithmetic": _correct_arithmetic,
    "reductions": _correct_reductions,
    "extensions": _correct_extensions,
}
