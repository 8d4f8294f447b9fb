import gc
import importlib
import os
import sys

import pytest
import torch
import warm_start
from hypothesis import settings
from torch.cuda import synchronize

from kvbench.core import process
from kvbench.core.resources import usable_cores
from kvbench.run.machine import open_device

# Before any test imports Triton: without a GPU, this turns on the corrected interpreter.
DEVICE = open_device(None)
torch.set_num_threads(1)
# Or a worker's idle threads spin, which starves all of them where the cores are busy.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
warm_start.install(process)
# For a few tiny graphs, torch.compile need not start a pool, probe each instruction set or precompile its headers.
for name, value in {"COMPILE_THREADS": "1", "VEC_ISA_OK": "0", "CPP_CACHE_PRECOMPILE_HEADERS": "0"}.items():
    os.environ.setdefault(f"TORCHINDUCTOR_{name}", value)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture
def pretend_chip(monkeypatch):
    """Makes an op's launchers plan for another chip, until the test ends."""
    from kvbench.kernels._plans import clear_plans
    from kvbench.registry import op_named

    def pretend(op, chip):
        op_named(op).part("kernel") or importlib.import_module(f"kvbench.kernels.{op}")
        importlib.import_module("kvbench.kernels._attention.plan")
        for name, module in list(sys.modules.items()):
            # A module that is imported later must not keep the stand-in, so `_device` keeps the real one.
            if name.startswith("kvbench.kernels.") and not name.endswith("._device") and hasattr(module, "chip_of"):
                monkeypatch.setattr(module, "chip_of", lambda _: chip)
        monkeypatch.setattr("kvbench.kernels._attention.plan._shared_memory", lambda _: 227 << 10)
        clear_plans()

    yield pretend
    clear_plans()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Each process holds a context on the GPU, and starts workers that hold more."""
    return min(usable_cores(), 8) if DEVICE.type == "cuda" else None


def pytest_runtest_teardown(item):
    if DEVICE.type != "cuda":
        return
    try:
        synchronize()
    except RuntimeError as error:  # every later test in this process would fail with it
        if hasattr(item.config, "workerinput"):
            os._exit(1)  # xdist reports the test, and starts another process
        pytest.exit(f"{item.nodeid} has made the GPU unusable: {error}")
    if torch.cuda.memory_reserved(DEVICE) > 1 << 30:  # other tests start processes
        gc.collect()
        torch.cuda.empty_cache()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and DEVICE.type != "cuda":
        pytest.skip("needs a GPU")
