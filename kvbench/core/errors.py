"""The harness's own ways to stop."""

from collections.abc import Iterable
from difflib import get_close_matches

# Only torch's GPU allocator has an exception of its own.
_NO_MEMORY = ("DefaultCPUAllocator", "CUDA error: out of memory", "[CUDA]: out of memory", "_STATUS_ALLOC_FAILED")


class UsageError(Exception):
    """A bad flag, config or file. The message names the cause, in one line. `details` are a tool's own lines."""

    def __init__(self, cause: object, details: str = "") -> None:
        super().__init__(cause)
        self.details = details


class OpError(UsageError):
    """A mistake in an op's own code. It stops the run, and is never a verdict on a kernel."""


class Mistake(Exception):
    """An op's method returned something of no use. `OpInfo.own_code` makes an OpError of it."""


class Skipped(Exception):
    """This machine cannot run the case."""


class Misbehaved(Exception):
    """The implementation broke a rule that is about no tensor's values."""


def out_of_memory(error: BaseException) -> bool:
    in_words = isinstance(error, RuntimeError) and any(mark in str(error) for mark in _NO_MEMORY)
    return in_words or isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


def suggestion(name: str, valid: Iterable[str]) -> str:
    names = list(valid)
    if not (near := get_close_matches(name.lower(), names)):
        return f"choose from {', '.join(names)}"
    # Another name for the same thing tends to begin with the same word.
    alike = [one for one in near if one.partition("_")[0] == name.lower().partition("_")[0]]
    return f"did you mean {(alike or near)[0]!r}?"
