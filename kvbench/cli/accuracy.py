"""`accuracy`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from kvbench.cli.options import Device, Overwrite, reporting_mistakes


class Precision(StrEnum):
    fp32 = "fp32"
    bf16 = "bf16"
    fp16 = "fp16"


class Form(StrEnum):
    table = "table"
    markdown = "markdown"


def accuracy(
    model: Annotated[str, Option(metavar="NAME", help="A Hugging Face name, or a folder with weights and tokenizer.")],
    text: Annotated[Path | None, Option(metavar="FILE", help="The text to measure on, in place of ours.")] = None,
    calibration: Annotated[
        Path | None, Option(metavar="FILE", help="Another text, for the static scales, in place of ours.")
    ] = None,
    tokens: Annotated[int, Option(min=128, metavar="N", help="The most tokens to measure.")] = 1024,
    context: Annotated[
        int | None, Option(min=16, metavar="N", help="Tokens that the model sees at once; by default 512.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="quant=F1,F2", help="Only these formats. Repeatable.")
    ] = None,
    precision: Annotated[
        Precision, Option("--dtype", case_sensitive=False, help="What the model computes in.")
    ] = Precision.fp32,
    device: Device = None,
    form: Annotated[Form, Option("--format", case_sensitive=False, help="How the table is printed.")] = Form.table,
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="Also write the figures, with each layer's.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure what each KV format does to a real model.

    Runs the model on some text, and reports each format's size, its error in K, V and attention, and the change in
    perplexity. Needs transformers.
    """
    from kvbench.accuracy.request import Request

    with reporting_mistakes():
        request = Request(model, text, calibration, tokens, context, settings, precision, device, form, out, overwrite)
        request.check()
        from kvbench.accuracy.command import execute  # after the mistakes, since it loads torch

        execute(request)
