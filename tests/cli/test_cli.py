"""The commands, run as a user runs them."""

import re
import subprocess
import sys
from typing import get_type_hints

import pandas as pd
import pytest
from conftest import DEVICE
from helpers import OPS, ROOT, invoke, kvbench, read_rows
from typer.main import get_command
from typer.models import OptionInfo

from kvbench.cli.app import app
from kvbench.report.rows import columns_for

MINE = """
import ctypes
import kvbench

def write(key, value, k_cache, v_cache, slots):
    page = k_cache.shape[1]
    k_cache[slots // page, slots % page] = key
    v_cache[slots // page, slots % page] = value

def forgets_v(key, k_cache, slots):
    write(key, key, k_cache, k_cache, slots)

def dies_on_two(key, value, k_cache, v_cache, slots):
    if len(slots) == 2:
        ctypes.string_at(0)
    write(key, value, k_cache, v_cache, slots)

def declines(key):
    raise kvbench.Unsupported("=HYPERLINK(1) [red]\\x1b[2J")

def odd(key, mystery):
    pass
"""


@pytest.fixture
def cli(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "broken.py").write_text("import nothing_of_this_name")
    (tmp_path / "c.yaml").write_text("sweeps: [{op: kv_write, matrix: {tokens: [1, 2, 3]}}]")
    monkeypatch.chdir(tmp_path)
    return lambda line: invoke(*line.split())


def test_quick_passes_and_writes_a_table_that_pivots(cli, tmp_path):
    result = kvbench("verify", "quick", cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert max(map(len, result.stdout.splitlines())) <= 100
    assert ("A CPU cannot check" in result.stdout) == (DEVICE.type == "cpu")
    rows = pd.read_csv(*(tmp_path / "kvbench-runs").iterdir())
    statuses = rows.pivot(index=["op", "case_id"], columns="impl", values="status")
    assert set(rows.status) == {"pass"} and statuses.loc[list(OPS), "triton"].notna().all()
    assert set(rows.impl) == {"triton", "torch"}
    assert set(rows[rows.impl == "triton"].backend) == {"interpreter" if DEVICE.type == "cpu" else "gpu"}
    assert rows.median_us.isna().all()


def test_a_failure_comes_first_and_exits_1(cli, tmp_path):
    result = cli("verify c.yaml --impl mine.py:forgets_v --impl mine.py:write --out r.csv")
    assert result.exit_code == 1
    assert result.stdout.startswith("3 failures\nFAIL mine.py:forgets_v kv_write-")
    assert [row["status"] for row in read_rows(tmp_path / "r.csv")] == ["fail", "pass"] * 3
    assert "never written; V only" in read_rows(tmp_path / "r.csv")[0]["reason"]


def test_fail_fast_stops_a_suite(cli, tmp_path):
    result = cli("verify --op kv_write --impl mine:forgets_v --depth quick --fail-fast --workers 1 --out r.csv")
    assert result.exit_code == 1 and "not run" in result.stdout
    assert len(read_rows(tmp_path / "r.csv")) == 1


def test_a_crash_costs_one_row(cli, tmp_path):
    assert cli("verify c.yaml --impl mine.py:dies_on_two --impl torch --out r.csv").exit_code == 1
    rows = read_rows(tmp_path / "r.csv")
    assert [row["status"] for row in rows] == ["pass", "pass", "crash", "pass", "pass", "pass"]
    assert "SIGSEGV" in rows[2]["reason"]


def test_a_run_that_checks_nothing_exits_3_and_keeps_text_as_text(cli, tmp_path):
    result = cli("verify c.yaml --impl mine.py:declines --out r.csv")
    assert result.exit_code == 3 and "nothing was checked" in result.stdout
    assert r"=HYPERLINK(1) [red]\x1b[2J" in result.stdout
    assert read_rows(tmp_path / "r.csv")[0]["reason"].startswith("'=HYPERLINK")


def test_require_all_fails_on_a_declined_case(cli):
    line = "verify c.yaml --impl mine.py:write --set quant=none,int8"
    assert (cli(line).exit_code, cli(f"{line} --require-all").exit_code) == (0, 1)


def test_bench_times_only_what_passed_and_never_the_interpreter(cli, tmp_path):
    result = cli("bench c.yaml --set tokens=64 --impl triton --impl torch --impl mine.py:forgets_v --out r.csv")
    unwrapped = ("  Next: ", "  v_cache[")  # a command and a fault stay on one line, to be copied
    lines = [line for line in result.stdout.splitlines() if not line.startswith(unwrapped)]
    assert result.exit_code == 1 and max(map(len, lines)) <= 100
    rows = {row["impl"]: row for row in read_rows(tmp_path / "r.csv")}
    assert rows["mine.py:forgets_v"]["median_us"] == ""
    assert (rows["triton"]["median_us"] == "") == (DEVICE.type == "cpu")
    timed = rows["torch"]
    assert timed["timer"] == ("cpu_clock" if DEVICE.type == "cpu" else "graph")
    assert 0 < float(timed["ci_low_us"]) <= float(timed["median_us"]) <= float(timed["ci_high_us"])
    assert ("others, µs" in result.stdout) == (DEVICE.type != "cpu") and "% ceiling" in result.stdout
    assert int(timed["bytes"]) == 64 * (2 * 2 * 8 * 128 * 2 + 8)
    assert float(timed["gb_per_s"]) == pytest.approx(int(timed["bytes"]) / float(timed["median_us"]) / 1e3, rel=1e-4)


def test_an_existing_results_file_is_kept_unless_told(cli, tmp_path):
    (tmp_path / "r.csv").write_text("precious")
    result = cli("verify c.yaml --out r.csv")
    assert (result.exit_code, (tmp_path / "r.csv").read_text()) == (2, "precious")
    assert cli("verify c.yaml --impl mine.py:odd --out r.csv --overwrite").exit_code == 2
    assert (tmp_path / "r.csv").read_text() == "precious"
    assert cli("verify c.yaml --impl torch --out r.csv --overwrite").exit_code == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("verify quik", "did you mean 'quick'"),
        ("verify mine.py", "mine.py:"),
        ("verify --op kv_rite", "did you mean 'kv_write'"),
        ("verify c.yaml --op kv_fill", "no sweep in c.yaml has that op"),
        ("verify c.yaml --set token=1", "did you mean 'tokens'"),
        ("verify c.yaml --set tokens", "write axis=value"),
        ("verify c.yaml --set tokens=-1", "tokens cannot be '-1'"),
        ("verify c.yaml --device gpu", "cpu, cuda or cuda:N"),
        ("verify c.yaml --device cuda:99", "GPU"),
        ("verify c.yaml --seed x", "--seed"),
        ("verify c.yaml --out .", "is a folder"),
        ("verify c.yaml --out c.yaml/r.csv", "cannot write"),
        ("verify --impl mine.py:write", "say with --op which op"),
        ("verify c.yaml --impl mine.py", "write mine.py:function"),
        ("verify c.yaml --impl mine.py:wrte", "did you mean 'write'"),
        ("verify c.yaml --impl mine.py:odd", "needs `mystery`"),
        ("verify c.yaml --impl broken.py:f", "No module named 'nothing_of_this_name'"),
        ("bench c.yaml --timer sundial", "--timer"),
        ("verify c.yaml --timeout 0", "seconds above 0"),
        ("verify c.yaml --timeout nan", "seconds above 0"),
        ("verify c.yaml --resume", "needs the --out file"),
        ("verify c.yaml --resume --overwrite --out r.csv", "choose one"),
        ("verify c.yaml --junit mine.py", "is no kvbench report"),
        ("verify c.yaml --junit c.yaml/r.xml", "cannot write"),
        ("verify c.yaml --junit r.csv --out r.csv", "the same file"),
        ("verify c.yaml --shard 0/2", "from 1 to N"),
        ("verify c.yaml --shard 2", "write I/N"),
        ("verify c.yaml --partition gpu", "need --slurm"),
        ("verify c.yaml --tp 2", "--model"),
        ("merge c.yaml", "not a results file"),
        ("merge absent.csv", "cannot be read"),
        ("ops kv", "unknown op"),
        ("verify defaults --op kv_write --set head_size=64", "did you mean 'head_dim'"),
        ("verify defaults --op kv_write --set haeds=64", "did you mean 'heads'"),
    ],
)
def test_bad_usage_exits_2_with_the_cause(cli, tmp_path, line, cause):
    result = cli(line)
    assert result.exit_code == 2 and cause in result.stderr
    assert not (tmp_path / "kvbench-runs").exists()


def test_dry_run_lists_cases_and_ops_describes_them(cli, tmp_path):
    listing = cli("bench --sweep c.yaml --set tokens=1,2,1e6 --dry-run").stdout
    assert "3 cases, 3 rows" in listing and "Peak memory: about 107.1 GiB on a GPU" in listing
    assert not (tmp_path / "kvbench-runs").exists()
    assert "kv_gather" in cli("ops").stdout


def test_ops_shows_the_arguments_and_then_the_sizes_before_the_hazards(cli):
    shown = " ".join(cli("ops kv_write").stdout.split())
    assert "kv_write(key, value, k_cache, v_cache, slots, *, quant='none'" in shown
    assert "key input bf16 [token 17, head 8, dim 128]" in shown and "k_cache output bf16 [block 5," in shown
    assert shown.index("heads 8") < shown.index("layout nhd") < shown.index("misalign false")


@pytest.mark.parametrize(("module", "absent"), [("cli.app", "pydantic"), ("run.execute", "torch")])
def test_the_command_line_stays_light(module, absent):
    code = f"import sys, kvbench.{module}; sys.exit({absent!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_no_flag_is_left_to_be_named_after_its_metavar():
    """Some releases of Typer would then spell it in capitals."""
    assert app.registered_commands
    for command in app.registered_commands:
        for name, hint in get_type_hints(command.callback, include_extras=True).items():
            for option in getattr(hint, "__metadata__", ()):
                if isinstance(option, OptionInfo) and (option.metavar or "").lower() == name:
                    assert isinstance(option.default, str), f"{command.callback.__name__} must name --{name}"


def test_the_manual_has_every_command_flag_and_column():
    page = (ROOT / "docs/commands.md").read_text()
    for name, command in get_command(app).commands.items():
        flags = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")]
        assert [word for word in (f"kvbench {name}", *flags) if not re.search(rf"`{word}[ `]", page)] == []
    assert [column for column in columns_for(()) if f"`{column}`" not in page] == []
