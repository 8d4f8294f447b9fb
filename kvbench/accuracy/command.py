"""What `accuracy` does with its flags."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import transformers
import typer
from rich.console import Console
from rich.progress import Progress

from kvbench.accuracy import corpus
from kvbench.accuracy.corpus import Corpus
from kvbench.accuracy.decoder import Decoder
from kvbench.accuracy.loading import explaining, open_config, open_model, open_tokenizer
from kvbench.accuracy.measuring import calibrate, measure, perplexity, refusal
from kvbench.accuracy.request import Request
from kvbench.accuracy.tables import Findings, as_csv, listing
from kvbench.core.errors import UsageError, out_of_memory
from kvbench.report.listing import escaped, for_markdown, for_terminal
from kvbench.report.output_files import write_target
from kvbench.report.terminal import console, text
from kvbench.run.machine import describe, open_device

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_TRIAL_TOKENS = 16
_CALIBRATION_TOKENS = 2048  # even for a short measurement, or its scales would clip more


def _findings(request: Request, model: Any, measured: Corpus, calibration: Corpus, context: int) -> Findings:
    decoder, pieces = Decoder(model), measured.pieces(context)
    if max(*measured.ids, *calibration.ids) >= model.get_input_embeddings().weight.shape[0]:
        raise UsageError("its tokenizer has tokens that its weights lack")
    decoder.check(pieces[0][:_TRIAL_TOKENS])
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("Measuring", total=None)
        layers = calibrate(decoder, calibration.pieces(context))
        refusals = {name: reason for name in request.formats() if (reason := refusal(layers, name))}
        names = [name for name in request.formats() if name not in refusals]
        if not names:
            raise UsageError("; ".join(f"for {name}, {reason}" for name, reason in refusals.items()))
        progress.update(task, total=len(pieces) * len(names))
        losses, figures = measure(decoder, pieces, layers, names, partial(progress.advance, task))
    return Findings(request.model, layers, losses, figures, refusals)


def _remarks(found: Findings, setting: dict[str, Any], is_whole: bool, window: object) -> Iterator[str]:
    yield (
        f"Unquantised, the perplexity is {perplexity(found.losses):,.2f}, and a token takes "
        f"{found.bytes_a_token(None):,} bytes in 16 bits over {len(found.layers)} layers."
    )
    yield (
        f"Measured on {'all' if is_whole else 'the first'} {setting['tokens']:,} tokens of {setting['text']}, in "
        f"pieces of up to {setting['context']:,}, in {setting['model_dtype']} on {setting['device']}. Static scales "
        f"are from {setting['calibration_tokens']:,} tokens of {setting['calibration']}."
    )
    if setting["tokens"] > setting["context"]:
        yield "The errors of K, V and attention are from the first piece."
    if isinstance(window, int) and window >= min(setting["context"], setting["tokens"]):
        yield f"No piece is longer than the model's window of {window:,} tokens; --context sets their length."
    for name, reason in found.refusals.items():
        yield f"Not measured in {name}: {reason}."


def _print(found: Findings, remarks: list[str], form: str) -> None:
    if form == "markdown":
        typer.echo("\n".join([for_markdown(listing(found)), *(f"{escaped(line)}\n" for line in remarks)]), nl=False)
        return
    out = console()
    for part in (for_terminal(listing(found), out.width), *map(text, remarks)):
        out.print(part)


def execute(request: Request) -> None:
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    words = corpus.read(request.text or corpus.MEASURED)
    other_words = corpus.read(request.calibration or corpus.CALIBRATION)
    text_name = str(request.text or "the built-in text")
    calibration_name = str(request.calibration or "the built-in calibration text")
    # No kernel runs here, so a CPU needs no interpreter, which would last as long as the process.
    device = torch.device("cpu") if request.device == "cpu" else open_device(request.device)

    # All that can be refused without the weights comes before their download.
    config = open_config(request.model)
    context, tokenizer = corpus.context_for(config, request.context), open_tokenizer(request.model)
    measured = corpus.tokenised(words, text_name, tokenizer, request.tokens)
    calibration = corpus.tokenised(other_words, calibration_name, tokenizer, max(request.tokens, _CALIBRATION_TOKENS))
    corpus.check_apart(measured, calibration)
    try:
        model = open_model(request.model, config, _DTYPES[request.precision], device)
        with explaining(f"cannot measure {request.model}"):
            found = _findings(request, model, measured, calibration, context)
    except (RuntimeError, MemoryError) as error:
        if not out_of_memory(error):
            raise
        raise UsageError(f"{device} has too little memory; try a shorter --context, or --dtype bf16") from None

    setting = {
        "text": text_name,
        "tokens": len(measured.ids),
        "context": context,
        "calibration": calibration_name,
        "calibration_tokens": len(calibration.ids),
        "model_dtype": request.precision,
        **{name: value for name, value in describe(device).items() if name != "triton_version"},
        "transformers_version": transformers.__version__,
    }
    window = getattr(config.get_text_config(), "sliding_window", None)
    _print(found, list(_remarks(found, setting, measured.is_whole, window)), request.form)
    if request.out:
        write_target(request.out, as_csv(found, setting))
