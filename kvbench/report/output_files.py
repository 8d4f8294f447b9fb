"""Files that a command writes in one piece, and never over another one unasked."""

import os
from collections.abc import Sequence
from pathlib import Path

from kvbench.core.errors import UsageError


def check_target(path: Path, flag: str, sources: Sequence[Path], overwrite: bool, kind: str) -> None:
    """`sources` are the files that the command reads, and `kind` is what they are."""
    if os.path.isdir(path):
        raise UsageError(f"{flag} {path} is a folder; name a file")
    if os.path.exists(path):
        if any(os.path.exists(source) and path.samefile(source) for source in sources):
            raise UsageError(f"{flag} {path} is one of the {kind}")
        if not overwrite:
            raise UsageError(f"{path} exists; choose another {flag}, or add --overwrite")


def write_target(path: Path, content: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8", newline="\n")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
