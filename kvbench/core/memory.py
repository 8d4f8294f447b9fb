"""The tensors that a kernel is handed (`Arena`), and copies of their bytes (`Snapshot`)."""

import mmap
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kvbench.core.errors import Skipped
from kvbench.core.layout import Layout
from kvbench.core.random import Random
from kvbench.core.tensors import Operand, torch_dtype

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_MAP_NORESERVE = 0x4000


def bits_of(tensor: Tensor) -> Tensor:
    return tensor.view(_INTEGERS[tensor.itemsize])


def _view(raw: Tensor, operand: Operand, start: int, pitch: int) -> Tensor:
    """`operand` inside the bytes `raw`, from byte `start`; a far operand steps by `pitch` bytes."""
    strides = list(operand.strides)
    if operand.far:
        strides[operand.far_axis] = pitch // operand.itemsize
    offset = (int(raw.storage_offset()) + start) // operand.itemsize + operand.offset
    return raw.view(torch_dtype(operand.dtype)).as_strided(operand.shape, strides, offset)


def _as_passed(tensor: Tensor, operand: Operand) -> Tensor | list[Tensor]:
    return tensor if operand.pieces is None else [tensor[piece] for piece in operand.pieces]


@dataclass
class Snapshot:
    """Every watched byte of a case, region by region."""

    layout: Layout
    device: torch.device
    regions: dict[str, Tensor]

    @classmethod
    def poisoned(cls, layout: Layout, random: Random, device: torch.device) -> "Snapshot":
        sizes = {name: region.windows * region.window for name, region in layout.regions.items()}
        return cls(layout, device, {name: (random / name).bytes(size, device) for name, size in sizes.items()})

    def __getitem__(self, name: str) -> Tensor:
        home = self.layout.region_of(name)
        region = self.layout.regions[home]
        return _view(self.regions[home], self.layout.operands[name], region.guard, region.window)

    def changes(self, name: str, other: "Snapshot") -> tuple[int, int] | None:
        """The first byte of a region that differs in `other`, and how many do."""
        if self.regions[name].equal(other.regions[name]):
            return None
        changed = self.regions[name] != other.regions[name]
        return int(changed.byte().argmax()), int(changed.sum())

    @cached_property
    def tensors(self) -> dict[str, Any]:
        """As a kernel gets them, but that a far tensor's rows are close together."""
        return {name: _as_passed(self[name], operand) for name, operand in self.layout.operands.items()}


def _allocate(size: int, sparse: bool, device: torch.device) -> Tensor:
    if not (sparse and device.type == "cpu"):
        return torch.empty(size, dtype=torch.uint8, device=device)
    try:  # address space only: the few pages that are touched are all that it costs
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    except OSError as error:
        raise Skipped(f"needs {size / 2**30:.0f} GiB of address space: {error.strerror}") from error
    return torch.frombuffer(pages, dtype=torch.uint8)


def moved_together(regions: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """Flat copies, made in one transfer: where workers share a GPU, every transfer waits for its turn."""
    if not regions:
        return {}
    flat = [raw.reshape(-1) for raw in regions.values()]
    return dict(zip(regions, torch.cat(flat).to(device).split([len(raw) for raw in flat]), strict=True))


class Arena:
    """`copies` complete sets of a case's tensors on the device under test."""

    def __init__(self, layout: Layout, device: torch.device, copies: int = 1) -> None:
        self.layout, self.device, self.copies = layout, device, copies
        self._pinned = layout.host_regions if device.type == "cuda" else set()
        self._raw = {
            name: torch.empty(copies, region.size, dtype=torch.uint8, device="cpu", pin_memory=True)
            if name in self._pinned
            else _allocate(copies * region.size, region.windows > 1, device).view(copies, region.size)
            for name, region in layout.regions.items()
        }
        self._tables = [name for name, operand in layout.operands.items() if operand.addresses_of]

    def _tensor(self, name: str, copy: int) -> Any:
        home, operand = self.layout.region_of(name), self.layout.operands[name]
        region = self.layout.regions[home]
        return _as_passed(_view(self._raw[home][copy], operand, region.lead + region.guard, region.pitch), operand)

    def tensors(self, copy: int = 0) -> dict[str, Any]:
        """New views each time, so that an implementation which rebinds or reshapes one spoils no other's."""
        return {name: self._tensor(name, copy) for name in self.layout.operands}

    def watched(self, name: str) -> Tensor:
        """[copies, windows, bytes] of one region."""
        region = self.layout.regions[name]
        shape = (self.copies, region.windows, region.window)
        return self._raw[name].as_strided(shape, (region.size, region.pitch, 1), region.lead)

    def _addresses(self, table: str, copy: int) -> Tensor:
        lists = [self._tensor(name, copy) for name in self.layout.operands[table].addresses_of]
        return torch.tensor([[piece.data_ptr() for piece in pieces] for pieces in lists])

    def _apart_from(self, snapshot: Snapshot) -> list[str]:
        """The regions on a GPU, if the snapshot is on the host, as a small case's is."""
        return [name for name, raw in self._raw.items() if raw.is_cuda and snapshot.device.type == "cpu"]

    def load(self, snapshot: Snapshot) -> None:
        moved = moved_together({name: snapshot.regions[name] for name in self._apart_from(snapshot)}, self.device)
        for name, contents in (snapshot.regions | moved).items():
            watched = self.watched(name).data  # unseen by torch's version counters, as another kernel's writes are
            watched.copy_(contents.to(self.device).view(watched.shape[1:]))
        for table in self._tables:
            for copy in range(self.copies):
                self._tensor(table, copy).copy_(self._addresses(table, copy))

    def snapshot(self, loaded: Snapshot, copy: int = 0) -> Snapshot:
        """The bytes now. Address tables are this arena's own, so they are written into `loaded` for comparison."""
        for table in self._tables:
            loaded[table].copy_(self._addresses(table, copy))
        if self._pinned:  # the host's own reads wait for no kernel
            torch.cuda.synchronize(self.device)
        moved = moved_together({name: self.watched(name)[copy] for name in self._apart_from(loaded)}, loaded.device)
        regions = {
            name: moved[name] if name in moved else self.watched(name)[copy].to(loaded.device, copy=True).reshape(-1)
            for name in self._raw
        }
        return Snapshot(self.layout, loaded.device, regions)
