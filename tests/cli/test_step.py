"""`kvbench step` from its flags to its table, and the same table from its file."""

import json
import re

import pytest
from helpers import invoke, read_rows

from kvbench.report.comparison import Run
from kvbench.report.runs import load
from kvbench.report.stored_steps import step_listings

MODEL = {
    "num_hidden_layers": 3,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "sliding_window": 4,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "rope_theta": 1e4,
}
NAME = "=[red]m.json"  # a formula to a spreadsheet, and markup to a terminal
WRONG = "def paged_attention(out, **others):\n    out.zero_()\n"


@pytest.fixture
def step(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / NAME).write_text(json.dumps(MODEL))
    (tmp_path / "wrong.py").write_text(WRONG)
    line = f"step --model {NAME} --batch 2 --context 8 --device cpu --workers 1 --out r.csv"
    return lambda *flags: invoke(*line.split(), *flags)


def test_a_step_is_verified_timed_and_weighted_by_layers(step, tmp_path):
    flags = "--impl", "torch", "--impl", "wrong.py:paged_attention"
    result = step(*flags)
    assert result.exit_code == 1, result.output
    rows = read_rows(tmp_path / "r.csv")
    assert {(row["status"], row["median_us"]) for row in rows if row["impl"] != "torch"} == {("fail", "")}
    assert {row["step_model"] for row in rows} == {f"'{NAME}"}

    times = {row["step_line"]: float(row["median_us"]) for row in rows if row["impl"] == "torch"}
    total = 3 * times["rope_write"] + 2 * times["paged_attention, windowed"] + times["paged_attention, full"]
    [table] = step_listings([Run("", load([tmp_path / "r.csv"], pytest.fail))])
    totals = dict(zip(table.right, table.rows[-1][1:], strict=True))
    assert float(totals["torch"].replace(",", "")) == pytest.approx(total, rel=0.01)
    assert totals["wrong.py"] == "no total"

    printed = " ".join(result.output.split())
    assert f"{NAME}: batch=2 context=8." in printed and "Matrix products and communication are left out" in printed
    assert "KV cache: 192 bytes a token, so 5,592,405 tokens fit in a GiB" in printed
    assert re.search(r"paged_attention, windowed 2 [\d,.]+ failed", printed)
    assert all(" ".join(row[:2]).strip() in printed for row in table.rows)

    elsewhere = (tmp_path / "r.csv").read_text().replace(rows[0]["device"], "Made-up GPU")
    (tmp_path / "other.csv").write_text(elsewhere)
    compared = " ".join(invoke("compare", "r.csv", "other.csv").output.split())
    assert "Total µs a decoding step" in compared and f"torch {totals['torch']} {totals['torch']}" in compared
    assert invoke("report", "r.csv", "other.csv", "--out", "page.html").exit_code == 0
    page = (tmp_path / "page.html").read_text()
    assert page.index('id="summary"') < page.index("µs a decoding step on Made-up GPU") < page.index('id="correctness"')

    resumed = step(*flags, "--resume")
    assert "5 of 5 rows are done" in resumed.output
    assert all(" ".join(row) in " ".join(resumed.output.split()) for row in table.rows[:-1])


def test_a_bad_flag_runs_nothing(step, tmp_path):
    result = step("--tp", "3")
    assert result.exit_code == 2 and "--tp 3 does not divide its 2 attention heads" in result.output
    assert not (tmp_path / "r.csv").exists()
