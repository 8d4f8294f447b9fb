"""The flags that commands share. A command imports all else late, which keeps --help quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from kvbench.core.errors import UsageError


class Depth(StrEnum):
    quick = "quick"
    standard = "standard"
    deep = "deep"


Configs = Annotated[list[str] | None, Argument(metavar="[CONFIG]...", help="YAML files, or names of bundled configs.")]
Ops = Annotated[list[str] | None, Option("--op", metavar="OP", help="An op's name, or file.py:Class. Repeatable.")]
Impls = Annotated[
    list[str] | None,
    Option("--impl", metavar="IMPL", help="A built-in name, or FILE:function for Python or CUDA. Repeatable."),
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="AXIS=V1,V2", help="Replace an axis's values. Repeatable.")
]
Device = Annotated[str | None, Option(metavar="cpu|cuda|cuda:N", help="By default the GPU, if there is one.")]
Devices = Annotated[
    str | None,
    Option(metavar="cpu|cuda|cuda:N|all", help="By default the GPU, if there is one. `all` is every GPU."),
]
Out = Annotated[Path | None, Option(metavar="FILE.csv", help="By default a new file in kvbench-runs/.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the --out file if it exists.")]
FailFast = Annotated[bool, Option("--fail-fast", help="Stop at the first failure.")]
RequireAll = Annotated[bool, Option("--require-all", help="Fail the run if a case is declined or skipped.")]
DryRun = Annotated[bool, Option("--dry-run", help="List the cases and their memory, and run nothing.")]
Seed = Annotated[int | None, Option(min=0, metavar="N", help="Seed of the input data, in place of the config's.")]
Workers = Annotated[int | None, Option(min=1, max=256, metavar="N", help="Processes that verify; by default up to 16.")]
Model = Annotated[
    str | None, Option(metavar="NAME", help="Take a model's shapes: a Hugging Face name, a config.json or its folder.")
]
Tp = Annotated[int | None, Option("--tp", min=1, metavar="N", help="With --model: the shapes of one of N ranks.")]
Timeout = Annotated[
    float | None, Option(metavar="SECONDS", help="The most that one case may take, compiling included.")
]
Resume = Annotated[bool, Option("--resume", help="Finish the --out file of an interrupted run.")]
Junit = Annotated[str | None, Option(metavar="FILE.xml", help="Also write a JUnit report.")]
Sanitize = Annotated[bool, Option("--sanitize", help="Run the cases under compute-sanitizer.")]
ShardOf = Annotated[str | None, Option(metavar="I/N", help="Run the I-th of N parts, counting from 1.")]
Slurm = Annotated[bool, Option("--slurm", help="Send the shards to Slurm, and collect their rows.")]
Shards = Annotated[int | None, Option(min=1, max=1000, metavar="N", help="With --slurm: jobs a set; by default 4.")]
Partitions = Annotated[
    list[str] | None, Option("--partition", metavar="NAME", help="With --slurm: run all cases there. Repeatable.")
]
GpuTypes = Annotated[
    list[str] | None, Option("--gpu-type", metavar="NAME", help="With --slurm: run all cases on these. Repeatable.")
]
Sbatch = Annotated[
    list[str] | None, Option(metavar="OPTION=VALUE", help="With --slurm: an option of sbatch. Repeatable.")
]


Results = Annotated[list[Path], Argument(metavar="RESULTS...", help="Results files, or folders of them.")]
Known = Annotated[
    str | None, Option(metavar="RESULTS.csv", help="Expect the cases that failed there to fail; gate on the others.")
]


@contextmanager
def reporting_mistakes() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        from kvbench.core.text import printable

        for line in (f"Error: {error}", *error.details.splitlines()):
            typer.echo(printable(line), err=True)
        raise typer.Exit(2) from None
