"""`step`."""

from typing import Annotated

import typer
from typer import Option

from kvbench.cli import options
from kvbench.cli.bench import CacheState, TimerName


def step(
    context: typer.Context,
    model: Annotated[
        str, Option(metavar="NAME", help="A Hugging Face name, a config.json, its folder, or a bundled model.")
    ],
    tp: options.Tp = None,
    batches: Annotated[
        list[str] | None, Option("--batch", metavar="B1,B2", help="Requests in a step; by default 1 and 32.")
    ] = None,
    contexts: Annotated[
        list[str] | None, Option("--context", metavar="L1,L2", help="Tokens of each request; by default 4096.")
    ] = None,
    settings: options.Settings = None,
    ops: options.Ops = None,
    impls: options.Impls = None,
    cache: Annotated[CacheState, Option(help="What the GPU's L2 holds.")] = CacheState.cold,
    timer: Annotated[TimerName, Option(help="As in bench.")] = TimerName.isolated,
    device: options.Devices = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    resume: options.Resume = False,
    junit: options.Junit = None,
    known: options.Known = None,
    timeout: options.Timeout = None,
    fail_fast: options.FailFast = False,
    require_all: options.RequireAll = False,
    dry_run: options.DryRun = False,
    seed: options.Seed = None,
    workers: options.Workers = None,
) -> None:
    """Verify and time these ops' share of one decoding step of a model.

    Matrix products and communication are left out. KV formats are chosen with --set quant=none,fp8.
    """
    from kvbench.run.execute import execute
    from kvbench.run.step import StepRequest

    with options.reporting_mistakes():
        raise typer.Exit(execute(StepRequest(configs=None, **context.params)))
