"""Triton's real dispatch, on a driver that only records what reaches its launcher. Nothing is compiled.

It cannot be undone, so it is for a process of its own. Import it before any kernel.
"""

import threading
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel

from kvbench.kernels import _device

TARGETS = [GPUTarget("cuda", 90, 32), GPUTarget("hip", "gfx942", 64)]


class Driver(threading.local):
    device = 0
    stream = 0
    dispatches = 0  # launches that went through JITFunction.run
    utils = SimpleNamespace(get_device_properties=lambda _: {"max_shared_mem": 64 << 10})

    def __init__(self):
        self.launches = []

    def get_current_device(self):
        return self.device

    def get_current_stream(self, device):
        return self.stream

    def get_current_target(self):
        return TARGETS[self.device]


def as_read(argument, kind):
    """What Triton's launcher makes of an argument of this type."""
    if isinstance(kind, tuple):
        return tuple(as_read(*pair) for pair in zip(argument, kind, strict=True))
    if isinstance(argument, torch.Tensor):
        return argument.data_ptr()
    return ("constexpr", argument.value) if isinstance(argument, tl.constexpr) else argument


class Kernel(CompiledKernel):
    def __init__(self, source, target, options):
        self.src, self.name, self.options = source, source.name, options
        self.module = self.function = self.packed_metadata = None

    def _init_handles(self):
        return None

    def run(self, x, y, z, stream, function, packed_metadata, launch_metadata, enter_hook, exit_hook, *arguments):
        read = as_read(arguments, tuple(self.src.signature.values()))
        if enter_hook is not None:
            enter_hook(launch_metadata)
        driver.launches.append(SimpleNamespace(kernel=self, grid=(x, y, z), stream=stream, arguments=read))


def counted_run(*arguments, **options):
    driver.dispatches += 1
    return stock_run(*arguments, **options)


def become(device):
    driver.device = device
    torch.version.hip = "stand-in" if TARGETS[device].backend == "hip" else None
    stock_chip_of.cache_clear()


driver, stock_run, stock_chip_of = Driver(), triton.JITFunction.run, _device.chip_of
triton.runtime.driver.set_active(driver)
triton.compiler.compile, triton.JITFunction.run = Kernel, counted_run
torch.cuda.get_device_properties = lambda _: SimpleNamespace(major=9, minor=0, multi_processor_count=132)
_device.chip_of = lambda _: stock_chip_of(torch.device("cuda"))
