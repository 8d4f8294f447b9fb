"""Opens a decoder through transformers' own classes, or says why it cannot be measured."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from kvbench.core.errors import UsageError, out_of_memory
from kvbench.core.resources import usable_memory


@contextmanager
def explaining(what: str) -> Iterator[None]:
    """Puts `what` before the cause. transformers and the hub raise errors of many types, whose first line names it."""
    try:
        yield
    except Exception as error:
        if out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        if "trust_remote_code" in str(error):
            cause = "it needs code from its repository, which kvbench never runs"
        raise UsageError(f"{what}: {cause[:400]}") from None


def open_config(name: str) -> Any:
    if os.path.isfile(name):
        raise UsageError(f"--model {name} is a file; name the folder that holds the weights and the tokenizer too")
    if not os.path.isdir(name) and (not name or name.startswith((".", "/", "~"))):
        raise UsageError(f"--model: there is no folder {name!r}")
    if os.path.isdir(name) and not os.path.isfile(os.path.join(name, "config.json")):
        raise UsageError(f"--model {name} has no config.json")
    with explaining(f"cannot open --model {name}"):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    fills_in_words = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", 0)
    if config.is_encoder_decoder or fills_in_words or _auto_class(config) is None:
        raise UsageError(f"--model {name} is a {config.model_type} model, and accuracy takes only decoder-only ones")
    if getattr(config, "quantization_config", None):
        raise UsageError(f"--model {name} has quantised weights; name the checkpoint that they were made from")
    return config


def _auto_class(config: Any) -> Any:
    if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForCausalLM
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:  # these take text alone too
        return transformers.AutoModelForImageTextToText
    return None


def open_tokenizer(name: str) -> Any:
    with explaining(f"cannot open the tokenizer of {name}"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # Without its files, transformers makes one that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise UsageError(f"--model {name} has no tokenizer")
    return tokenizer


def _check_memory(config: Any, dtype: torch.dtype, device: torch.device) -> None:
    """Before the download. The weights pass through the host's memory, whose end would kill the process."""
    with torch.device("meta"):
        needed = _auto_class(config).from_config(config, trust_remote_code=False).num_parameters() * dtype.itemsize
    room = {"this machine": usable_memory()}
    if device.type == "cuda":
        room[str(device)] = torch.cuda.mem_get_info(device)[0]
    for place, size in room.items():
        if needed > size:
            advice = "; --dtype bf16 halves them" if dtype.itemsize > 2 else ""
            sizes = f"{needed / 2**30:,.1f} GiB, and {place} has {size / 2**30:,.1f}"
            raise UsageError(f"they take {sizes}{advice}")


def open_model(name: str, config: Any, dtype: torch.dtype, device: torch.device) -> Any:
    with explaining(f"cannot load the weights of {name}"):
        _check_memory(config, dtype, device)
        model, loaded = _auto_class(config).from_pretrained(
            name,
            dtype=dtype,
            attn_implementation="eager",  # the fused ones drop soft caps or sinks
            trust_remote_code=False,
            use_safetensors=True,
            output_loading_info=True,
        )
    if missing := sorted(loaded["missing_keys"]):  # transformers has filled them with random numbers
        raise UsageError(f"--model {name} lacks {len(missing):,} of a language model's weights, such as {missing[0]}")
    return model.to(device).eval()
