"""Turns whatever a case raises into a status and a reason."""

import traceback
from contextlib import suppress
from pathlib import Path

import torch

from kvbench.declare import Unsupported
from kvbench.errors import Skipped, Wrong
from kvbench.run.trial import take_launch_error

_HARNESS = [Path(__file__).parents[1] / part for part in ("ops", "oracle", "run", "timing")]
_TORCH = Path(torch.__file__).parent
# Only torch's GPU allocator has an exception of its own.
_NO_MEMORY = ("DefaultCPUAllocator", "CUDA error: out of memory", "[CUDA]: out of memory", "_STATUS_ALLOC_FAILED")


def out_of_memory(error: BaseException) -> bool:
    in_words = isinstance(error, RuntimeError) and any(mark in str(error) for mark in _NO_MEMORY)
    return in_words or isinstance(error, torch.OutOfMemoryError | MemoryError)


def raised_by_harness(error: BaseException) -> bool:
    """As against by the implementation, through whatever part of torch."""
    files = (Path(frame.filename) for frame in reversed(traceback.extract_tb(error.__traceback__)))
    culprit = next(file for file in files if not file.is_relative_to(_TORCH))
    return any(culprit.is_relative_to(part) for part in _HARNESS)


def _gpu_error(device: torch.device) -> str | None:
    """The error that has made this process's CUDA context useless, if one has."""
    if device.type == "cuda":
        try:
            torch.cuda.synchronize(device)
        except RuntimeError as error:
            return str(error).strip().splitlines()[0]
    return None


def _described(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((frame for frame in reversed(frames) if "site-packages" not in frame.filename), frames[-1])
    while type(error).__module__.startswith("triton.") and error.__cause__:
        error = error.__cause__
    message = str(getattr(error, "error_message", None) or error)
    if isinstance(error, torch.AcceleratorError):  # the other lines are the same advice each time
        message = message.partition("\n")[0]
    message = " ".join(message.split())
    return f"{type(error).__name__}: {message[:400]} ({Path(frame.filename).name}:{frame.lineno})"


def status_of(error: BaseException, device: torch.device) -> tuple[str, str]:
    with suppress(torch.OutOfMemoryError):
        take_launch_error(device)
    if isinstance(error, Wrong):
        return "fail", str(error)
    if fatal := _gpu_error(device):
        return "crash", fatal
    if out_of_memory(error):
        return "crash", f"ran out of memory: {_described(error)}"
    if isinstance(error, Unsupported):
        return "unsupported", str(error) or "declined"
    if isinstance(error, Skipped):
        return "skipped", str(error)
    return "fail", _described(error)
