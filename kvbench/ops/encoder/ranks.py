"""Runs an encoder in this process, or on tp * pp ranks that it starts on this machine."""

import importlib
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path

import torch
from torch import Tensor

from kvbench.core.declare import Staged
from kvbench.core.errors import Misbehaved, Skipped
from kvbench.core.process import Child
from kvbench.ops.encoder.model import Model
from kvbench.ops.encoder.share import Place, Share

PATIENCE_SECONDS = 600.0


@dataclass(frozen=True)
class Orders:
    model: Model
    steps_module: str
    dtype: torch.dtype
    device: torch.device
    place: Place
    backend: str
    meeting_file: Path


class Ranks:
    def __init__(self, model: Model, steps_module: str, out: Tensor, tp: int, pp: int) -> None:
        self._folder, self._tp = tempfile.TemporaryDirectory(), tp
        own_gpus = out.is_cuda and torch.cuda.device_count() >= tp * pp
        self.children = [Child("kvbench.ops.encoder.rank") for _ in range(tp * pp)]
        for rank, child in enumerate(self.children):
            device, backend = (torch.device("cuda", rank), "nccl") if own_gpus else (out.device, "gloo")
            place, meeting = Place(tp, pp, rank % tp, rank // tp), Path(self._folder.name, "meeting")
            child.connection.send(Orders(model, steps_module, out.dtype, device, place, backend, meeting))

    def encode(self, ids: Tensor, cu_seq_lens: Tensor, longest: int) -> Tensor:
        for child in self.children:
            with suppress(OSError):  # its death is noticed below
                child.connection.send((ids.cpu().numpy(), cu_seq_lens.cpu().numpy(), longest))
        answers, deadline = {}, time.monotonic() + PATIENCE_SECONDS
        while waiting := [rank for rank in range(len(self.children)) if rank not in answers]:
            ready = wait([self.children[rank].connection for rank in waiting], deadline - time.monotonic())
            if not ready:
                raise Misbehaved(f"ranks {waiting} gave no answer within {PATIENCE_SECONDS:g} s")
            for rank in (rank for rank in waiting if self.children[rank].connection in ready):
                try:
                    answers[rank] = self.children[rank].connection.recv()
                except (EOFError, OSError):
                    raise Misbehaved(f"rank {rank} {self.children[rank].ending()}") from None
                if isinstance(answers[rank], Skipped | MemoryError):
                    raise answers[rank]
                if isinstance(answers[rank], str):
                    raise Misbehaved(f"rank {rank}: {answers[rank]}")
        last_stage = [answers[rank] for rank in sorted(answers)[-self._tp :]]
        if not all(answer.tobytes() == last_stage[0].tobytes() for answer in last_stage):
            raise Misbehaved("the ranks of the last stage disagree")
        return torch.from_numpy(last_stage[0])

    def close(self) -> None:
        for child in self.children:
            child.stop()
        self._folder.cleanup()


def stage_encoder(
    steps_module: str,
    input_ids: Tensor,
    cu_seq_lens: Tensor,
    max_seq_len: int,
    out: Tensor,
    model: Model,
    tp: int,
    pp: int,
) -> Staged:
    """`steps_module` has the `STEPS` to run on."""
    if not len(input_ids):
        return Staged(lambda: None)
    if tp * pp > 1:
        ranks = Ranks(model, steps_module, out, tp, pp)
        return Staged(lambda: out.copy_(ranks.encode(input_ids, cu_seq_lens, max_seq_len)), close=ranks.close)
    share = Share(model, importlib.import_module(steps_module).STEPS, out.dtype, out.device, Place())
    return Staged(
        lambda: out.copy_(share.forward(share.embed(input_ids, cu_seq_lens), cu_seq_lens, max_seq_len, lambda x: x))
    )
