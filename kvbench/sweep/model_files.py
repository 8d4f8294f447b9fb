"""Finds the config that `--model` names: a file, a folder, a bundled one, or one on the Hugging Face Hub."""

import json
import os
import re
from pathlib import Path
from typing import Any

from kvbench.core.errors import UsageError
from kvbench.core.text import read_text
from kvbench.sweep import limits

_BUNDLED = Path(__file__).parents[1] / "configs" / "models"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.json)", re.ASCII)
_TAKES = "--model takes a config.json or its folder, or a Hugging Face name"


def bundled_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUNDLED.glob("*.json"))}


def _downloaded(name: str) -> Path:
    """The config alone: no weights, and none of the repository's code."""
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, "config.json"))
    except errors.GatedRepoError:
        cause = "it is gated; accept its licence on huggingface.co, and run `hf auth login`"
    except errors.RepositoryNotFoundError:
        cause = "the Hub has no such model, or it is private"
    except errors.LocalEntryNotFoundError as error:  # its own words blame the connection, whatever the cause
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        cause = f"the Hub answers with status {status}" if status else "the Hub is out of reach, and no copy is cached"
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    bundled = ", ".join(bundled_models())
    raise UsageError(f"{_TAKES}; {name} is no file, and cannot be downloaded: {cause}. These are bundled: {bundled}")


def _path_of(given: str) -> Path:
    if os.path.isdir(given):
        return Path(given, "config.json")
    if os.path.lexists(given) or not _HUB_NAME.fullmatch(given):
        return Path(given)
    return bundled_models().get(given.lower()) or _downloaded(given)


def config_named(given: str) -> dict[str, Any]:
    path = _path_of(given)
    try:
        config = json.loads(read_text(path, limits.MODEL_CONFIG_MIB))
    except UsageError as error:
        raise UsageError(f"{_TAKES}; {error}") from None
    except json.JSONDecodeError as error:
        raise UsageError(f"--model {path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise UsageError(f"--model {path}: it is nested too deeply, or has a number too long to read") from None
    if not isinstance(config, dict):
        raise UsageError(f"--model {path}: not a Hugging Face config, which is a JSON object")
    return config
