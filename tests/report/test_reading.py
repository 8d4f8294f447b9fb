import csv
from contextlib import closing

import pytest
from helpers import OPS
from pandas.testing import assert_frame_equal
from sheets import RESULTS, published, save, table_of, text_of, with_commas

from kvbench.core.errors import UsageError
from kvbench.report.reading import read_results
from kvbench.report.rows import Row
from kvbench.report.stored import case_of
from kvbench.report.writing import ResultsFile
from kvbench.sweep.cases import make_case

PUBLISHED = sorted(path for path in RESULTS.rglob("*.csv") if path.parent.name != "accuracy")
ROWS = published()[::45]
TABLE = table_of(ROWS)


def read(tmp_path, content, warn=pytest.fail):
    path = tmp_path / "saved.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_results(path, warn)


@pytest.mark.parametrize("path", PUBLISHED, ids=lambda path: str(path.relative_to(RESULTS)))
def test_every_published_file_opens_whole(path):
    rows = read_results(path, pytest.fail)
    assert [case_of(row, OPS[row["op"]]).id for row in rows.to_dict("records")] == [
        row["case_id"] for row in published(path)
    ]


def test_what_is_written_is_read_back(tmp_path):
    case = make_case("encoder", {"model": "=models/a,b", "seqs": 5}, seed=2**70)
    with closing(ResultsFile(tmp_path / "a.csv")) as file:
        file.begin([OPS["encoder"], OPS["kv_write"]])
        file.write(
            Row(case, "-m.py:f", "fail", '=1+1; "µ"', {"bytes": 2**40 + 1, "snr_db": -float("inf"), "time": "x" * 25})
        )
    row = read_results(tmp_path / "a.csv", pytest.fail).iloc[0]
    assert (case_of(row, OPS[row["op"]]), row["impl"], row["reason"]) == (case, "-m.py:f", '=1+1; "µ"')
    assert (row["bytes"], row["snr_db"], row["tokens"]) == (2**40 + 1, -float("inf"), "")


def cells(change):
    return [TABLE[0], *([change(name, cell) for name, cell in row.items()] for row in ROWS)]


SAVED = {
    "bom and crlf": text_of(TABLE, lineterminator="\r\n").encode("utf-8-sig"),
    "utf-16 and tabs": text_of(TABLE, delimiter="\t").encode("utf-16"),
    "utf-16 without bom": text_of(TABLE).encode("utf-16-be"),
    "cp1252 and cr": ("Times in µs\r" + text_of(TABLE, lineterminator="\r")).encode("cp1252"),
    "semicolons and decimal commas": "sep=;\n" + text_of(with_commas(TABLE), delimiter=";"),
    "quoted decimal commas": text_of(with_commas(TABLE)),
    "all quoted": text_of(TABLE, quoting=csv.QUOTE_ALL),
    "no last newline": text_of(TABLE).rstrip(),
    "capitals": text_of(cells(lambda _, cell: {"true": "TRUE", "false": "FALSE"}.get(cell, cell))),
    "german": text_of(cells(lambda _, cell: {"true": "WAHR", "false": "FALSCH"}.get(cell, cell))),
    "thousands": text_of(cells(lambda name, cell: f"{int(cell):,}" if cell and name in ("bytes", "tokens") else cell)),
    "reordered and extra": text_of([["", "my\nnote", *reversed(row), "", "x"] for row in TABLE]),
    "titles and blanks": text_of([["Monday's run"], [], *TABLE[:4], [""] * 9, ["MoE", ""], *TABLE[4:], [], ["end"]]),
    "two files joined": text_of(TABLE[:5] + TABLE[:1] + TABLE[5:]),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_saved_again_reads_the_same(tmp_path, how):
    expected = read(tmp_path, text_of(TABLE)).reset_index(drop=True)
    assert_frame_equal(read(tmp_path, SAVED[how])[expected.columns].reset_index(drop=True), expected)


def test_a_cut_off_last_line_loses_that_row_only(tmp_path):
    rows = published("h200-repeat.csv")[:2]
    whole = text_of(table_of([rows[0], rows[1] | {"reason": "µ, µ"}])).encode()
    start = whole.rindex(b"\n", 0, -1) + 1
    quoted = whole.index("µ".encode())
    for end in (start + 1, start + 9, quoted + 1, quoted + 3, start + 200, len(whole) - 26, len(whole) - 2):
        warnings = []
        assert list(read(tmp_path, whole[:end], warnings.append)["seed"]) == [0]
        assert warnings == [f"{tmp_path / 'saved.csv'} line 3 is cut off, and is left out"]


def changed(**columns):
    first, *rest = published("h200-repeat.csv")[:3]
    return text_of(table_of([first, rest[0] | columns, rest[1]]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not a results file"),
        (b"PK\x03\x04", "workbook"),
        (changed(schema="2", status="flaky"), "line 3: schema is '2'.*newer"),
        (changed(status="ok"), "line 3: status is 'ok'"),
        (changed(case_id="1.2E+10"), "line 3: case_id"),
        (changed(op="kv_fill"), "line 3: case_id belongs to another op"),
        (changed(seed="1.2E+19"), "line 3: seed"),
        (changed(median_us="01.Sep"), "line 3: median_us is '01.Sep'"),
        (changed(host_us="1,9714"), "decimal mark"),
        (changed(median_us="3"), "outside"),
        (changed(median_us="197140", ci_low_us="196739", ci_high_us="197330"), "decimal mark lost"),
        (changed(median_us="2", ci_low_us="2", ci_high_us="2"), "rounded"),
        (changed(reason="@").replace("@", "a,b"), "line 3 has .* cells"),
        (changed(reason="@").replace("@", '"a'), "line 3 has broken quotes"),
        (changed().replace("host_us", "median_us"), "more than one column median_us"),
        (changed().replace("status", "state"), "no column status"),
        (changed() + text_of(TABLE), "line 5 is a second header"),
        ("schema;case_id;op;impl;seed;status;median_us\n1;a-0123456789;a;b;0;pass;1,234\n", "'1,234' is decimal or"),
    ],
    ids=lambda value: value if len(value) < 45 else "",
)
def test_anything_ambiguous_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, content)


def test_a_header_alone_is_no_rows(tmp_path):
    assert read(tmp_path, text_of(TABLE[:1])).empty


def test_changed_axes_are_not_taken_for_the_case(tmp_path):
    rows = read_results(save(tmp_path / "a.csv", [ROWS[0] | {"heads": "3"}]), pytest.fail)
    with pytest.raises(UsageError, match="another case"):
        case_of(rows.iloc[0], OPS[rows.iloc[0]["op"]])


def test_an_axis_has_the_type_that_its_rows_op_gives_it(tmp_path):
    cases = make_case("kv_fill", {"window": 8, "sinks": 1}), make_case("paged_attention", {"sinks": True})
    with closing(ResultsFile(tmp_path / "r.csv", False)) as file:
        file.begin([case.op for case in cases], [Row(case, "torch", "pass", "", {}) for case in cases])
    (tmp_path / "r.csv").write_text((tmp_path / "r.csv").read_text().replace("true", "WAHR"))
    assert read_results(tmp_path / "r.csv", print)["sinks"].tolist() == ["1", "true"]
