"""The `kvbench` program."""

from typing import Annotated

import typer
from typer import Option

from kvbench import __version__
from kvbench.cli.accuracy import accuracy
from kvbench.cli.bench import bench
from kvbench.cli.compare import compare
from kvbench.cli.fuzz import fuzz
from kvbench.cli.golden import golden
from kvbench.cli.headline import headline
from kvbench.cli.merge import merge
from kvbench.cli.ops import ops
from kvbench.cli.program import Program
from kvbench.cli.replay import replay
from kvbench.cli.report import report
from kvbench.cli.repro import repro
from kvbench.cli.schema import schema
from kvbench.cli.selftest import selftest
from kvbench.cli.step import step
from kvbench.cli.targets import targets
from kvbench.cli.verify import verify

app = typer.Typer(
    cls=Program, add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)
_RUNNING = (verify, fuzz, replay, bench, step, repro)
for _command in (*_RUNNING, accuracy, compare, report, headline, merge, selftest, targets, ops, schema, golden):
    app.command()(_command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"kvbench {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, Option("--version", is_eager=True, callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Is a GPU kernel right, and how close does it run to the hardware's limit?

    Exit codes: 0 all checked cases passed, 1 a case failed, 2 bad usage or config, 3 nothing was checked.
    """
