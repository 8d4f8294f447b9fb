"""`--timer isolated`, from the graph that it builds to the tables that hold its times."""

from types import SimpleNamespace

import pytest
import torch
from helpers import invoke, run_case
from sheets import published, save, scaled

from kvbench.sweep.cases import make_case
from kvbench.timing import timers
from kvbench.timing.rotation import Rotation


@pytest.fixture
def launches(monkeypatch):
    """A pretend GPU, on which a call costs the number that it launches and a fill costs 1."""
    launched = []

    class Event:
        def __init__(self, enable_timing): ...

        def record(self):
            self.at = sum(launched)

        def elapsed_time(self, end):
            return (end.at - self.at) / 1e3

    monkeypatch.setattr(timers, "capture", lambda calls: SimpleNamespace(replay=lambda: [call() for call in calls]))
    monkeypatch.setattr(torch.Tensor, "fill_", lambda tensor, value: launched.append(tensor.numel()))
    for name, value in {"Event": Event, "_sleep": lambda cycles: None, "synchronize": lambda: None}.items():
        monkeypatch.setattr(torch.cuda, name, value)
    return launched


@pytest.mark.parametrize(("cache", "order"), [("cold", [1, 5, 1, 7] * 2), ("warm", [1, 5] * 4 + [1, 7] * 4)])
def test_a_fill_comes_before_each_call_and_its_time_is_taken_off(launches, cache, order):
    rotation = Rotation(torch.device("cpu"), cache, copies=2, calls=4, evicts=False)
    timer = timers.IsolatedTimer([lambda: launches.append(5), lambda: launches.append(7)], rotation)
    launches.clear()
    timer.run()
    assert launches == order
    assert timer.sample(2) + timer.sample(1) == pytest.approx([6, 6, 6] if cache == "cold" else [5, 5, 7])


def test_noise_gives_no_negative_time(launches):
    timer = timers.IsolatedTimer([lambda: launches.append(-0.1)], Rotation(torch.device("cpu"), "cold", 1, 4, False))
    assert timer.sample(1) == [0]


@pytest.mark.gpu
@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_a_kernel_and_its_ceiling_are_timed_in_isolation(cache):
    outcome = run_case(make_case("kv_write", {"tokens": 16}), "triton", timer="isolated", cache=cache)
    assert (outcome.status, outcome.columns.get("timer")) == ("pass", "isolated"), outcome.reason
    assert outcome.columns["median_us"] > 0 and outcome.columns["ceiling_us"] > 0


def results(path, *timings):
    """One published case, timed as (impl, timer, the factor on its time)."""
    row = next(row for row in published() if (row["op"], row["impl"]) == ("moe_route", "triton"))
    return save(path, [scaled(row, factor) | {"impl": impl, "timer": timer} for impl, timer, factor in timings])


def leads(path):
    lines = invoke("headline", path).stdout.splitlines()
    titles = [line for line in lines if "kernels on" in line]
    cells = [line.split("|")[3].strip() for line in lines if line.startswith("| moe")]
    return [(title.split()[-2], cell) for title, cell in zip(titles, cells, strict=True)]


def test_the_headline_has_a_table_a_timer_and_counts_pairings(tmp_path):
    graph = [("triton", "graph", 1), ("vllm", "graph", 3), ("vllm", "cupti", 0.5), ("triton", "cupti", 0.1)]
    isolated = [("triton", "isolated", 4), ("vllm", "isolated", 8), ("sglang+flashinfer", "isolated", 6)]
    assert leads(results(tmp_path / "a.csv", *graph, *isolated)) == [("isolated", "1.50"), ("graph", "3.00")]


def test_an_engine_that_no_graph_can_hold_stays_in_the_headline_with_a_mark(tmp_path):
    path = results(tmp_path / "a.csv", ("triton", "isolated", 1), ("vllm", "cupti", 2), ("sglang", "graph", 0.5))
    assert leads(path) == [("isolated", "2.00 †")]


def test_compare_and_report_keep_the_timers_apart(tmp_path):
    paths = [results(tmp_path / f"{timer}.csv", ("triton", timer, 1)) for timer in ("graph", "isolated")]
    assert (invoke("compare", *paths).exit_code, invoke("compare", paths[1], paths[1]).exit_code) == (3, 0)
    assert invoke("report", *paths, "--out", tmp_path / "page.html").exit_code == 0
    page = (tmp_path / "page.html").read_text()
    assert "triton (graph, warm)" in page and "triton (isolated, warm)" in page


def test_a_run_is_resumed_only_with_its_own_timer(tmp_path):
    command = "bench", "defaults", "--op", "kv_write", "--impl", "torch", "--workers", 1, "--out", tmp_path / "a.csv"
    assert invoke(*command, "--timer", "isolated").exit_code == 0
    result = invoke(*command, "--resume")
    assert result.exit_code == 2 and "--timer isolated" in " ".join(result.stderr.split())


def test_the_headline_gives_each_side_its_best_page_size(tmp_path):
    row = next(row for row in published() if row["impl"] == "triton")
    row = {name: row[name] for name in ("schema", "seed", "status", "reason", "device", "timer", "cache", "bytes")}

    def timed(impl, microseconds, **axes):
        case = make_case("paged_attention", axes)
        named = {"case_id": case.id, "op": "paged_attention", "impl": impl}
        times = dict.fromkeys(("median_us", "ci_low_us", "ci_high_us"), microseconds)
        return row | named | times | {name: case.by_axis[name] for name in ("seqs", "block_size")}

    ours = [timed("triton", 10, block_size=16), timed("triton", 8, block_size=256), timed("triton", 1, seqs=1)]
    theirs = [timed("flashinfer", 30, block_size=16), timed("lmdeploy", 12, block_size=64)]
    printed = invoke("headline", save(tmp_path / "a.csv", ours + theirs)).stdout
    [line] = (line for line in printed.splitlines() if line.startswith("| paged"))
    assert [cell.strip() for cell in line.split("|")[2:4]] == ["1 of 1", "1.50"]
    assert "each side has its best block" in printed
