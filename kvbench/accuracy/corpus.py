"""The text that is measured and the text that scales are calibrated on, as pieces that the model runs one by one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kvbench.core.errors import UsageError
from kvbench.core.text import read_text

MEASURED, CALIBRATION = (Path(__file__).with_name(f"{name}.txt") for name in ("measured", "calibration"))
FEWEST_TOKENS = 128
_USUAL_CONTEXT = 512
_MOST_MIB = 256
_LONGEST_TOKEN = 32  # characters, on average; this spares the tokenizer the rest of a large file
_PHRASE = 16  # tokens in a row, which two texts hardly share by chance


@dataclass(frozen=True)
class Corpus:
    ids: list[int]
    opening: list[int]  # what the model expects before any text, such as a BOS token
    is_whole: bool

    def pieces(self, context: int) -> list[list[int]]:
        step = context - len(self.opening)
        pieces = (self.opening + self.ids[start : start + step] for start in range(0, len(self.ids), step))
        return [piece for piece in pieces if len(piece) > 1]


def read(path: Path) -> str:
    words = read_text(path, _MOST_MIB)
    if "\0" in words:
        raise UsageError(f"{path} is not a text file")
    return words.replace("\r\n", "\n")


def _opening(tokenizer: Any) -> list[int]:
    plain, framed = (tokenizer.encode("a", add_special_tokens=special) for special in (False, True))
    return framed[: framed.index(plain[0])] if plain and plain[0] in framed else []


def tokenised(words: str, name: str, tokenizer: Any, most: int) -> Corpus:
    start = words[: most * _LONGEST_TOKEN]
    ids = tokenizer.encode(start, add_special_tokens=False)
    if len(ids) < FEWEST_TOKENS:
        raise UsageError(f"{name} is too short: it has {len(ids)} tokens, and {FEWEST_TOKENS} are the fewest")
    if ids.count(tokenizer.unk_token_id) > len(ids) / 2:
        raise UsageError(f"the model's tokenizer does not know most of {name}")
    return Corpus(ids[:most], _opening(tokenizer), len(ids) <= most and start == words)


def context_for(config: Any, asked: int | None) -> int:
    text_config = config.get_text_config()
    limits = (getattr(text_config, field, None) for field in ("max_position_embeddings", "max_seq_len"))
    longest = next((limit for limit in limits if isinstance(limit, int) and limit > 0), None)
    if asked and longest and asked > longest:
        raise UsageError(f"--context {asked} is more than the model's {longest:,} positions")
    return asked or min(_USUAL_CONTEXT, longest or _USUAL_CONTEXT)


def check_apart(measured: Corpus, calibration: Corpus) -> None:
    """Scales that have seen the measured text never clip it, which flatters the static formats."""
    ours, theirs = (
        {tuple(ids[start : start + _PHRASE]) for start in range(len(ids) - _PHRASE + 1)}
        for ids in (measured.ids, calibration.ids)
    )
    if len(ours & theirs) > min(len(ours), len(theirs)) / 4:
        raise UsageError("the measured text and the calibration text overlap; give another one with --calibration")
