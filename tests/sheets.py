"""Results files for tests: the published rows, changed, and saved as a spreadsheet would."""

import csv
import io
import re
import tarfile
import tempfile
from pathlib import Path

from typer.testing import CliRunner

from kvbench.cli.app import app

RESULTS = Path(__file__).parents[1] / "results"
RELEASED = Path(__file__).parent / "released"  # files as releases wrote them, which must always open
HOSTILE = ["=1+1", 'a,"b";=c', "@a|b\\|`c`", "[red]x[/red]", "<img src=x>&lt;", "[a](b)*c*_d_~~e~~"]
_SCRATCH = tempfile.TemporaryDirectory(prefix="kvbench-tests-")


def unpacked(name):
    with tarfile.open(RELEASED / f"b3ff9fa-{name}.tar.xz") as archive:
        archive.extractall(_SCRATCH.name, filter="data")
    return Path(_SCRATCH.name, name)


# Real rows of two GPUs that stay as they are, whatever is measured later.
TWO_GPUS = unpacked("results")


def invoke(*arguments):
    """In this process, and letting an exception through."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def scaled(row, factor):
    powers = {"median_us": 1, "ci_low_us": 1, "ci_high_us": 1, "gb_per_s": -1, "ceiling_pct": -1}
    return row | {name: f"{float(row[name]) * factor**power:.6g}" for name, power in powers.items() if row[name]}


def on_other_gpu(row, factor, ceiling_factor):
    ceiling = row["ceiling_us"] and f"{float(row['ceiling_us']) * ceiling_factor:.6g}"
    return scaled(row, factor) | {"device": "Made-up GPU", "ceiling_us": ceiling}


def published(name="h200-sweep.csv"):
    """The rows of a file in TWO_GPUS, or at a whole path."""
    with open(TWO_GPUS / name, newline="") as file:
        return list(csv.DictReader(file))


def table_of(rows):
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def text_of(table, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(table)
    return text.getvalue()


def save(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text_of(table_of(rows)), encoding="utf-8")
    return path


def with_commas(table):
    return [
        [cell.replace(".", ",") if re.fullmatch(r"-?\d+\.\d+(e-?\d+)?", cell) else cell for cell in row]
        for row in table
    ]
