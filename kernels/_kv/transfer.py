"""The host's half of a KV transfer: checks the tensors against each other and describes them to the kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .._arguments import Constant
from .._checks import FLOATS, checked, require
from .._device import cdiv, chip_of, power_of_two
from .._launch import Launch
from .._specs import Pointer, Spec
from .formats import FORMATS, GROUP, Format
from .tiling import Tiling, Work, choose_tiling

# Unquantised rows move as integers, which keeps every NaN's payload.
_RAW = {1: torch.uint8, 2: torch.int16, 4: torch.int32}
# Some formats write these, so a custom op that quantises must declare them.
STORED_SCALES = "k_scale v_scale k_zero v_zero"


class Strided(NamedTuple):
    """A tensor addressed by block, row and head. With `chunk`, a row comes in pieces that far apart."""

    data: Pointer
    block: Any  # each stride is an int, a Constant, or None where the tensor lacks that axis
    row: Any
    head: Any
    chunk: Any = None
    chunk_length: Any = None


class Side(NamedTuple):
    """All that belongs to K, or to V."""

    src: Strided
    dst: Strided
    scale: Strided | None
    zero: Strided | None
    tensor_scale: Pointer | None


class Scales(NamedTuple):
    scale: Spec | None
    zero: Spec | None
    global_scale: Spec | None


def scales_of(side: str, scales: Sequence[Spec | None]) -> Scales:
    """A launcher passes K's three, then V's."""
    return Scales(*scales[:3]) if side == "k" else Scales(*scales[3:])


@dataclass(frozen=True)
class Plan:
    """Everything that a KV kernel is compiled for."""

    code: str
    scaling: str
    per_byte: int
    decodes: bool
    head_scales: bool
    heads: int
    k_dim: int
    v_dim: int  # 0 without V
    k_width: int
    v_width: int
    tile_tokens: int
    tile_heads: int
    head_tiles: int
    vector: int
    native_fp8: bool
    inline_ptx: bool


# Sizes and strides that a model fixes are compiled in, which saves most of the address arithmetic. Those that follow
# a batch's length are not: each new length would compile a new kernel.
_LONGEST_PAGE = 256


def block_length(length: int) -> int | Constant:
    return Constant(length) if length <= _LONGEST_PAGE else length


def linear(data: Pointer, block: int, row: int, head: int) -> Strided:
    """Describe [sequences, tokens, heads, ...] by its strides."""
    return Strided(data, block, Constant(row), Constant(head) if head < row else head)


def strided(tensor: Spec) -> Strided:
    """Describe [blocks, rows, heads, ...]."""
    block, row, head = tensor.strides[:3]
    if tensor.shape[1] > _LONGEST_PAGE:
        return linear(tensor.pointer, block, row, head)
    return Strided(tensor.pointer, Constant(block), Constant(row), Constant(head))


def is_head_major(tensor: Spec) -> bool:
    """Of [blocks, rows, heads, ...]."""
    return tensor.strides[2] > tensor.strides[1]


def token_rows(tensor: Spec) -> Strided:
    """Describe [tokens, heads, dim], each token a block."""
    token, head, _ = tensor.strides
    return Strided(tensor.pointer, Constant(token), None, Constant(head) if head < token else head)


def format_named(quant: str) -> Format:
    if quant not in FORMATS:
        raise ValueError(f"quant is {quant!r}, but must be one of {', '.join(FORMATS)}")
    return FORMATS[quant]


def sides_present(k_only: bool, **v_arguments: object) -> str:
    for name, argument in v_arguments.items():
        require(not k_only or argument is None, f"with k_only, {name} must be None")
    return "k" if k_only else "kv"


class Transfer:
    """Built from the unquantised K tensor, which fixes the device, the dtype, the heads and the head size."""

    def __init__(self, name: str, plain: Spec, heads: int, quant: str, v_head_dim: int | None, decodes: bool) -> None:
        self.form = format_named(quant)
        self.quant, self.heads, self.device, self.dtype = quant, heads, plain.device, plain.dtype
        self.decodes = decodes and quant != "none"
        self.dims = {"k": plain.shape[-1], "v": plain.shape[-1] if v_head_dim is None else v_head_dim}
        self.sides: dict[str, Side] = {}
        self._head_scales = False
        self._plans: dict[Tiling, Plan] = {}
        if quant == "none":
            require(plain.dtype.itemsize in _RAW, f"{name} has dtype {plain.dtype}, but must have 8, 16 or 32 bits")
        else:
            require(plain.dtype in FLOATS, f"{name} has dtype {plain.dtype}, but {quant} needs fp32, fp16 or bf16")
        unit = GROUP.value if self.form.scaling == "group" else self.form.per_byte
        require(heads > 0, f"{name} has no heads")
        for dim in self.dims.values():
            require(dim > 0 and dim % unit == 0, f"head size {dim} must be a positive multiple of {unit} for {quant}")

    def plain(self, name: str, tensor: object, shape: Sequence[int | str]) -> Spec:
        """Check a tensor of unquantised values."""
        found = checked(name, tensor, shape, (self.dtype,), self.device)
        return found.view(_RAW[found.dtype.itemsize]) if self.quant == "none" else found

    def coded(self, name: str, tensor: object, shape: Sequence[int | str]) -> Spec:
        """Check a tensor in the cache's format."""
        found = checked(name, tensor, shape, (self.form.dtype or self.dtype,), self.device)
        return found.view(_RAW[found.dtype.itemsize])

    def cache(self, side: str, name: str, tensor: object, block_size: int | str = "block size") -> Spec:
        found = self.coded(name, tensor, ("blocks", block_size, self.heads, self.dims[side] // self.form.per_byte))
        require(found.shape[1] > 0, f"{name} has blocks of no tokens")
        return found

    def add(self, side: str, src: Strided, dst: Strided, pages: Sequence[int], scales: Scales) -> None:
        """Add K or V. `pages` is the quantised tensor's number of blocks and block size."""
        scaling, device, fp32 = self.form.scaling, self.device, (torch.float32,)
        scale = zero = tensor_scale = None
        if scaling in ("static", "affine"):
            given = checked(f"{side}_scale", scales.scale, ("1 or heads",), fp32, device)
            lengths = (1, self.heads) if scaling == "static" else (1,)
            require(len(given) in lengths, f"{side}_scale has {len(given)} entries, but must have one of {lengths}")
            self._head_scales |= len(given) > 1
            scale = Strided(given.pointer, None, None, int(len(given) > 1))
            if scaling == "affine":
                zero = Strided(checked(f"{side}_zero", scales.zero, (1,), fp32, device).pointer, None, None, None)
        elif scaling == "group":
            shape = (*pages, self.heads, self.dims[side] // GROUP.value)
            groups = checked(f"{side}_scale", scales.scale, shape, (torch.float8_e4m3fn,), device)
            scale = strided(groups.view(torch.uint8))
            tensor_scale = checked(f"{side}_global_scale", scales.global_scale, (1,), fp32, device).pointer
        elif scaling != "none":
            scale = strided(checked(f"{side}_scale", scales.scale, (*pages, self.heads), fp32, device))
            if scaling == "minmax":
                zero = strided(checked(f"{side}_zero", scales.zero, (*pages, self.heads), fp32, device))
        for name, argument, used in zip(Scales._fields, scales, (scale, zero, tensor_scale), strict=True):
            require(argument is None or used is not None, f"quant {self.quant!r} takes no {side}_{name}")
        self.sides[side] = Side(src, dst, scale, zero, tensor_scale)

    def split_lone_keys(self) -> None:
        """A row such as MLA's 576 moves as a K of 512 and a V of 64, so that no lanes idle on padding."""
        k, dim = self.sides["k"], self.dims["k"]
        cut = power_of_two(dim) // 2
        elementwise = self.form.scaling in ("none", "static", "affine") and k.dst.chunk is None
        if elementwise and "v" not in self.sides and dim < 2 * cut:
            src, dst = (end._replace(data=end.data.plus(cut)) for end in (k.src, k.dst))
            self.sides["v"], self.dims = k._replace(src=src, dst=dst), {"k": cut, "v": dim - cut}

    def tiling(
        self, tokens: int, head_major: bool, scatters: bool = False, transposes: bool = False, rotates: bool = False
    ) -> Tiling:
        """For about `tokens` tokens."""
        sizes = tokens, self.heads, power_of_two(max(self.dims["k"], self._v_dim)), self.dtype.itemsize
        work = Work(*sizes, self.form, self.decodes, head_major, scatters, transposes, rotates)
        return choose_tiling(work, chip_of(self.device))

    def launch(self, kernel: Any, tiling: Tiling, token_tiles: int, *arguments: Any) -> Launch:
        """For a kernel that takes K's side, V's, `arguments` and the plan."""
        if tiling not in self._plans:
            self._plans[tiling] = self._plan(tiling)
        plan = self._plans[tiling]
        arguments = self.sides["k"], self.sides.get("v"), *arguments, plan
        # Without fusion, the interpreter and every chip round at the same points.
        return Launch(
            kernel,
            token_tiles * plan.head_tiles,
            self.device,
            *arguments,
            num_warps=tiling.warps,
            enable_fp_fusion=False,
        )

    @property
    def _v_dim(self) -> int:
        return self.dims["v"] if "v" in self.sides else 0

    def _plan(self, tiling: Tiling) -> Plan:
        chip = chip_of(self.device)
        return Plan(
            code=self.form.code,
            scaling=self.form.scaling,
            per_byte=self.form.per_byte,
            decodes=self.decodes,
            head_scales=self._head_scales,
            heads=self.heads,
            k_dim=self.dims["k"],
            v_dim=self._v_dim,
            k_width=power_of_two(self.dims["k"]),
            v_width=power_of_two(self._v_dim),
            tile_tokens=tiling.tokens,
            tile_heads=tiling.heads,
            head_tiles=cdiv(self.heads, tiling.heads),
            vector=tiling.vector,
            native_fp8=chip.native_fp8,
            inline_ptx=chip.inline_ptx,
        )
