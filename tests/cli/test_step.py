"""`kvbench step` from its flags to its table, and the same table from its file."""

import json
import re

import pytest
from helpers import invoke, read_rows

from kvbench.report.step_listing import listing_of
from kvbench.report.step_table import stored_step_tables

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
    [table] = stored_step_tables([tmp_path / "r.csv"], pytest.fail)
    assert table.total("torch").us == pytest.approx(total) and table.total("wrong.py") is None

    printed = " ".join(result.output.split())
    assert f"{NAME}: batch=2 context=8." in printed and "Matrix products and communication are left out" in printed
    assert "KV cache: 192 bytes a token, so 5,592,405 tokens fit in a GiB" in printed
    assert re.search(r"paged_attention, windowed 2 [\d,.]+ failed", printed)
    assert all(" ".join(row[:2]).strip() in printed for row in listing_of(table).rows)

    resumed = step(*flags, "--resume")
    assert "5 of 5 rows are done" in resumed.output
    assert all(" ".join(row) in " ".join(resumed.output.split()) for row in listing_of(table).rows[:-1])


def test_a_bad_flag_runs_nothing(step, tmp_path):
    result = step("--tp", "3")
    assert result.exit_code == 2 and "--tp 3 does not divide its 2 attention heads" in result.output
    assert not (tmp_path / "r.csv").exists()
