"""The lines that stand before any table, and the wording that they share."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from rich.console import Group, RenderableType
from rich.table import Table

from kvbench.report.listing import escaped, figure
from kvbench.report.terminal import text

MOST_NAMED = 3  # groups of cases of one kind; the tables have the rest
_STYLES = {"plain": "", "bad": "red", "doubt": "yellow"}


class Line(NamedTuple):
    words: str
    tone: Literal["plain", "bad", "doubt"] = "plain"


class Answer(NamedTuple):
    verdict: Line
    details: Sequence[Line] = ()


def counted(count: int, noun: str = "case") -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(words: Sequence[str], most: int = 2 * MOST_NAMED) -> str:
    shown = [*words[:most], f"{len(words) - most:,} more"] if len(words) > most + 1 else words
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)


def factor(ratio: float) -> str:
    return figure(ratio, 2) if ratio >= 0.1 else f"{ratio:.2g}"


def answer_for_terminal(answer: Answer) -> RenderableType:
    details = Table.grid(padding=(0, 1))
    details.add_column(no_wrap=True)
    details.add_column(overflow="fold")
    for line in answer.details:
        details.add_row("-", text(line.words, _STYLES[line.tone]))
    return Group(text(answer.verdict.words, f"bold {_STYLES[answer.verdict.tone]}"), details, text(""))


def answer_for_markdown(answer: Answer) -> str:
    details = "".join(f"- {escaped(line.words)}\n" for line in answer.details)
    return "\n".join(filter(None, (f"**{escaped(answer.verdict.words).strip()}**\n", details)))
