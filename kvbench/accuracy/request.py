"""The flags of `accuracy`, checked before torch and transformers take their seconds to load."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from kvbench.core.errors import UsageError, suggestion
from kvbench.core.formats import SCHEMES
from kvbench.registry import built_in_ops
from kvbench.report.output_files import check_target

_OLDEST_TRANSFORMERS = 5


def _check_transformers() -> None:
    needed = f"accuracy needs transformers {_OLDEST_TRANSFORMERS} or later"
    remedy = f"run: pip install 'transformers>={_OLDEST_TRANSFORMERS}'"
    try:
        installed = version("transformers")
    except PackageNotFoundError:
        raise UsageError(f"{needed}, which is not installed; {remedy}") from None
    if int(installed.partition(".")[0]) < _OLDEST_TRANSFORMERS:
        raise UsageError(f"{needed}, and {installed} is installed; {remedy}")


@dataclass(frozen=True)
class Request:
    model: str
    text: Path | None
    calibration: Path | None
    tokens: int
    context: int | None
    settings: Sequence[str] | None
    precision: str
    device: str | None
    form: str
    out: Path | None
    overwrite: bool

    def formats(self) -> list[str]:
        """Those that `--set` names, by the axis that chooses a format in the ops, or else all."""
        axes = [axis.name for op in built_in_ops().values() for axis in op.own_axes.values() if axis.kind == "format"]
        names = []
        for assignment in self.settings or ():
            axis, _, values = assignment.lower().partition("=")
            if axis.strip() not in axes or not values:
                raise UsageError(f"--set {assignment}: accuracy takes only {axes[0]}=FORMAT,FORMAT")
            names += [name.strip() for name in values.split(",")]
        for name in names:
            if name not in (*SCHEMES, "none"):
                raise UsageError(f"--set: unknown format {name!r}; {suggestion(name, SCHEMES)}")
        if set(names) == {"none"}:
            raise UsageError("--set: none is what the formats are held against; name one of them")
        return [name for name in SCHEMES if name in names or not names]

    def check(self) -> None:
        if self.device is not None and not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", self.device):
            raise UsageError(f"--device cannot be {self.device!r}; it is cpu, cuda or cuda:N")
        if self.out:
            texts = [path for path in (self.text, self.calibration) if path]
            check_target(self.out, "--out", texts, self.overwrite, "texts")
        self.formats()
        _check_transformers()
