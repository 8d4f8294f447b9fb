import gc

import pytest
import torch
from hypothesis import settings

from kvbench.run.machine import open_device

# Before any test imports Triton: without a GPU, this turns on the corrected interpreter.
DEVICE = open_device(None)
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """A case past 2^32 elements takes tens of GiB, so on a GPU `-n auto` means one process."""
    return 0 if DEVICE.type == "cuda" else None


def pytest_runtest_teardown():
    if DEVICE.type == "cuda" and torch.cuda.memory_reserved(DEVICE) > 1 << 30:  # other tests start processes
        gc.collect()
        torch.cuda.empty_cache()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and DEVICE.type != "cuda":
        pytest.skip("needs a GPU")
