"""Shares the GPU's memory between test processes: a tensor that reaches past 2^32 elements takes tens of GiB."""

import fcntl
import gc
import itertools
import os
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch
from conftest import DEVICE

# What a far tensor of 16-bit values needs.
_SLOT_BYTES = 13 << 30
# The rest is for contexts, and for cases too small to ask.
_SHARED_PART = 0.7


def _lock_file(name):
    return open(Path(tempfile.gettempdir(), f"kvbench-tests-{os.getuid()}-{name}.lock"), "w")


def _take(wanted, slots):
    """One process at a time collects slots, so two cannot each wait for the other's."""
    taken = set()
    with _lock_file("queue") as queue:
        fcntl.flock(queue, fcntl.LOCK_EX)
        for slot in itertools.cycle(slots):
            with suppress(BlockingIOError):
                fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
                taken.add(slot)
            if len(taken) == wanted:
                return
            time.sleep(0.002)


@contextmanager
def room_on_the_gpu(size):
    if DEVICE.type != "cuda":
        yield
        return
    count = max(int(torch.cuda.get_device_properties(DEVICE).total_memory * _SHARED_PART / _SLOT_BYTES), 1)
    with ExitStack() as stack:
        slots = [stack.enter_context(_lock_file(number)) for number in range(count)]
        _take(min(-(-size // _SLOT_BYTES), count), slots)
        try:
            yield
        finally:
            gc.collect()
            torch.cuda.empty_cache()
