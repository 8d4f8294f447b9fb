"""A table of plain text, and its forms for a terminal and for Markdown."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.text import Text

from kvbench.core.text import printable
from kvbench.report.terminal import table, text

# An underscore inside a word, and a colon or dot that starts no link, mean nothing to Markdown.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.IGNORECASE)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\u200b"})
_STYLES = {"slower": "bold red", "newly fails": "bold red", "unclear": "yellow", "faster": "green", "fixed": "green"}


@dataclass(frozen=True)
class Listing:
    title: str
    left: Sequence[str]  # the columns of words, which come first
    right: Sequence[str]  # the columns of figures
    rows: Sequence[Sequence[str]]
    note: str = ""


def figure(value: float, places: int) -> str:
    return "" if math.isnan(value) else f"{value:,.{places}f}" if value < 1e9 else f"{value:.2g}"


def microseconds(value: float) -> str:
    return figure(value, 2 if value < 100 else 0)


def shortened(words: str, most: int) -> str:
    return words if len(words) <= most else words[: most - 1] + "…"


def _columns_that_fit(listing: Listing, width: int) -> list[list[int]]:
    """The columns of figures, for one table after another. A terminal folds words, but would shorten figures."""
    widths = [max(map(len, column)) + 2 for column in zip([*listing.left, *listing.right], *listing.rows, strict=True)]
    room = width - min(sum(widths[: len(listing.left)]), width // 3)
    parts: list[list[int]] = [[]]
    for column in range(len(listing.left), len(widths)):
        if parts[-1] and sum(widths[one] for one in (*parts[-1], column)) > room:
            parts.append([])
        parts[-1].append(column)
    return parts


def for_terminal(listing: Listing, width: int) -> RenderableType:
    header, words = [*listing.left, *listing.right], range(len(listing.left))
    shown: list[RenderableType] = []
    for figures in _columns_that_fit(listing, width):
        made = table("" if shown else listing.title, listing.left, [header[column] for column in figures])
        made.collapse_padding = True
        for row in listing.rows:
            made.add_row(*(text(row[column], _STYLES.get(row[column], "")) for column in (*words, *figures)))
        shown += [Text(), made] if shown else [made]
    return Group(*shown, text(listing.note, "dim"), Text()) if listing.note else Group(*shown, Text())


def some(words: Sequence[str], most: int) -> str:
    shown = ", ".join(words[:most])
    return f"{shown} and {len(words) - most:,} more" if len(words) > most else shown


def escaped(words: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(words)).translate(_ENTITIES)


def for_markdown(listing: Listing) -> str:
    rule = ["---"] * len(listing.left) + ["---:"] * len(listing.right)
    lines = [map(escaped, (*listing.left, *listing.right)), rule, *(map(escaped, row) for row in listing.rows)]
    body = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return "\n\n".join(filter(None, (f"**{escaped(listing.title).strip()}**", body, escaped(listing.note)))) + "\n"
