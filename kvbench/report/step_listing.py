"""A step's table as text, for any renderer; and its form for a terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.console import Group, RenderableType
from rich.text import Text

from kvbench.report.listing import Listing, for_terminal, microseconds
from kvbench.report.step_table import BEST_ENGINE, StepTable, Time
from kvbench.report.terminal import text

LEFT_OUT = "Matrix products and communication are left out, as is every op not listed: this is not a whole step's time."
_GIB = 1 << 30


def _cell(time: Time | None, absent: str) -> str:
    if time is None or time.us is None:
        return time.why if time else absent
    return "".join([microseconds(time.us), "!" if time.flagged else "", "*" if time.cupti else ""])


def _ceiling(us: float | None) -> str:
    return "" if us is None else microseconds(us)


def _subject(step: StepTable) -> str:
    ranks = f", one of {step.tp} ranks" if step.tp > 1 else ""
    return f"{step.model}{ranks}: {step.setting}"


def _cache_words(step: StepTable) -> Iterator[str]:
    if step.kv_bytes:
        place = " on each rank" if step.tp > 1 else ""
        yield f"KV cache{place}: {step.kv_bytes:,} bytes a token, so {_GIB // step.kv_bytes:,} tokens fit in a GiB."
    if (kept := step.kv_kept_bytes) and kept != step.kv_bytes:
        yield (
            f"If windowed layers keep only their window: {kept:,} bytes a token at this context, "
            f"and {_GIB // kept:,} tokens."
        )


def notes_of(step: StepTable) -> Iterator[str]:
    yield from _cache_words(step)
    if step.gaps:
        yield f"There is no total, as these are not timed: {'; '.join(step.gaps)}."
    yield from step.remarks
    times = [time for line in step.lines for time in line.times.values()]
    if any(time.flagged for time in times):
        yield "! Throttled, or above the ceiling: see the flags column."
    if any(time.cupti for time in times):
        yield "* Timed by CUPTI, which leaves out the gaps between kernels."
    yield LEFT_OUT


def listing_of(step: StepTable) -> Listing:
    columns = [
        [impl, *(_cell(line.times.get(impl), "no row") for line in step.lines), _cell(step.total(impl), "no total")]
        for impl in step.impls
    ]
    ceilings = ["ceiling", *(_ceiling(line.ceiling_us) for line in step.lines), _ceiling(step.ceiling_us)]
    # After a dozen engines, it would be off the screen.
    columns.insert(step.impls.index(BEST_ENGINE) + 1 if BEST_ENGINE in step.impls else len(columns), ceilings)
    names = ["op", *(line.name for line in step.lines), "partial sum" if step.gaps else "total"]
    layers = ["layers", *(str(line.layers or "") for line in step.lines), ""]
    header, *rows = map(list, zip(names, layers, *columns, strict=True))
    timer = "" if step.device.startswith("cpu") else f", {step.timer} timer"
    title = f"{_subject(step)}. µs a decoding step on {step.device}{timer}"
    return Listing(title, header[:1], header[1:], rows, " ".join(notes_of(step)))


def totals_by_device(steps: Sequence[StepTable]) -> Iterator[Listing]:
    """For each step that several devices have run with one timer."""
    alike: dict[tuple[str, str, str], list[StepTable]] = {}
    for step in steps:
        alike.setdefault((step.shapes, step.setting, step.timer), []).append(step)
    for own in alike.values():
        if len(whole := [step for step in own if not step.gaps]) > 1:
            impls = dict.fromkeys(impl for step in whole for impl in step.impls if step.total(impl))
            rows = [[impl, *(_cell(step.total(impl), "no total") for step in whole)] for impl in impls]
            rows.append(["ceiling", *(_ceiling(step.ceiling_us) for step in whole)])
            title = f"{_subject(whole[0])}. Total µs a decoding step"
            yield Listing(title, ["impl"], [step.device for step in whole], rows, LEFT_OUT)


def for_a_terminal(step: StepTable, width: int) -> RenderableType:
    listing = listing_of(step)
    figures = for_terminal(replace(listing, title="", note=""), width)
    return Group(Text(), text(listing.title, "bold"), figures, *map(text, notes_of(step)))
