"""The process of one rank."""

import importlib
import os
from multiprocessing.connection import Connection

import torch
import torch.distributed as dist

from kvbench.core.errors import Skipped, out_of_memory
from kvbench.core.process import parent_connection
from kvbench.ops.encoder.ranks import Orders
from kvbench.ops.encoder.share import Share
from kvbench.triton_compat import use_interpreter


def _serve(parent: Connection, orders: Orders) -> None:
    place, rank = orders.place, orders.place.stage * orders.place.tp + orders.place.part
    torch.set_num_threads(1)
    if orders.device.type == "cuda":
        torch.cuda.set_device(orders.device)
    else:
        use_interpreter()
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    dist.init_process_group(orders.backend, f"file://{orders.meeting_file}", rank=rank, world_size=place.tp * place.pp)
    groups = [dist.new_group(list(range(stage * place.tp, (stage + 1) * place.tp))) for stage in range(place.pp)]
    share = Share(orders.model, importlib.import_module(orders.steps_module).STEPS, orders.dtype, orders.device, place)
    wire = orders.device if orders.backend == "nccl" else torch.device("cpu")

    def summed(partial: torch.Tensor) -> torch.Tensor:
        total = partial.to(wire, torch.float32)
        dist.all_reduce(total, group=groups[place.stage])
        return total.to(orders.device)

    while True:
        ids, cu_seq_lens, longest = parent.recv()
        ids, cu_seq_lens = (torch.from_numpy(array).to(orders.device) for array in (ids, cu_seq_lens))
        if place.stage == 0:
            stream = share.embed(ids, cu_seq_lens)
        else:
            stream = share.blank_stream(len(ids)).to(wire)
            dist.recv(stream, rank - place.tp)
        stream = share.forward(stream.to(orders.device), cu_seq_lens, longest, summed)
        if place.stage < place.pp - 1:
            dist.send(stream.to(wire), rank + place.tp)
        parent.send(stream.float().cpu().numpy() if place.stage == place.pp - 1 else None)


def _report_of(error: Exception) -> Exception | str:
    """A full device may be the doing of other workers, so the parent must be able to tell that from a fault."""
    if out_of_memory(error):
        return MemoryError(str(error))
    return error if isinstance(error, Skipped) else f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    connection = parent_connection()
    try:
        _serve(connection, connection.recv())
    except Exception as error:
        connection.send(_report_of(error))
        connection.poll(None)  # leaving now would make the other ranks fail too, and hide the cause
