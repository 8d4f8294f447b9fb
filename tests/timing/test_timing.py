import itertools
import random
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from helpers import kvbench, read_rows, reads_slots_on_the_host, run_case

from kvbench import Staged, staged, supports
from kvbench.core.errors import Skipped
from kvbench.ops.kv_write import baseline
from kvbench.sweep.cases import make_case
from kvbench.timing import pacing
from kvbench.timing.race import race
from kvbench.timing.rotation import plan_rotation
from kvbench.timing.statistics import estimate, estimate_over_sets
from kvbench.timing.timers import ClockTimer, busy_times

L2 = 50 << 20


def test_the_interval_matches_the_binomial_tables():
    assert estimate(range(1, 13)) == (6.5, 3, 10, 12)
    assert estimate(range(1, 101)) == (50.5, 40, 61, 100)


def test_a_race_takes_turns_and_samples_a_noisy_timer_longer():
    noise, turns = random.Random(0), []
    steady = SimpleNamespace(different_samples=1, sample=lambda count: [1.0] * count)
    noisy = SimpleNamespace(different_samples=1, sample=lambda count: [noise.uniform(1, 2) for _ in range(count)])
    first, second = race([steady, noisy], lambda index: nullcontext(turns.append(index)))
    assert turns[:4] == [0, 1, 0, 1]
    assert first.samples == 12 < second.samples


def raced_on_sets(slow, factor=1.0):
    """Eight sets, of which `slow` take 7% longer."""
    times = itertools.cycle([107.0] * slow + [100.0] * (8 - slow))
    return race([SimpleNamespace(different_samples=8, sample=lambda count: [next(times) * factor] * count)])[0]


def test_luck_with_addresses_is_no_slowdown_but_a_tenth_more_is():
    lucky, unlucky = raced_on_sets(2), raced_on_sets(6)
    assert (lucky.median, unlucky.median) == (101.75, 105.25)
    assert lucky.high == pytest.approx(104.46, abs=0.01) and unlucky.low < lucky.high
    assert raced_on_sets(4, 1.1).low > raced_on_sets(4).high


@pytest.mark.parametrize("count", range(1, 9))
def test_an_interval_over_any_number_of_sets_stays_among_their_times(count):
    found = estimate_over_sets([[1.0 + 50 * place] * 3 for place in range(count)])
    assert 1 <= found.low <= found.median <= found.high <= 1 + 50 * (count - 1)


@pytest.mark.parametrize("rests", [True, False])
def test_matrix_work_rests_after_each_turn_and_a_passing_throttle_is_still_flagged(rests, monkeypatch):
    free, capped, events = ({"sm_clock_mhz": 1980}, []), ({"sm_clock_mhz": 1830}, ["throttled by power cap"]), []
    readings = iter([free, capped, free, free])
    monkeypatch.setattr(pacing, "read_clocks", lambda _: events.append("read") or next(readings))
    monkeypatch.setattr(pacing, "time", SimpleNamespace(sleep=events.append))
    pace = pacing.Pace(torch.device("cuda"), rests)
    timer = SimpleNamespace(different_samples=1, rotation=SimpleNamespace(calls=2), sample=lambda count: [1e3] * count)
    race([timer], ended=pace.after_turn)
    assert events == ["read", 0.024] * 4 * rests
    assert pace.clocks() == (capped if rests else free)


@pytest.mark.parametrize("touched", [8, 8 << 10, 1 << 20, 100 << 20, 1 << 30, 30 << 30])
def test_cold_means_that_no_call_finds_its_data_in_l2(touched, monkeypatch):
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: SimpleNamespace(L2_cache_size=L2, total_memory=80 << 30)
    )
    rotation = plan_rotation("cold", touched, 2 * touched, torch.device("cuda"))
    if rotation.evicts:
        assert rotation.calls == rotation.copies
    else:
        assert (rotation.copies - 1) * touched >= 2 * L2 and rotation.calls % rotation.copies == 0


def test_a_warm_sample_keeps_to_one_set_and_the_samples_cover_several(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=80 << 30))
    rotation, used = plan_rotation("warm", 1 << 20, 1 << 20, torch.device("cuda")), []
    timer = ClockTimer([lambda copy=copy: used.append(copy) for copy in range(rotation.copies)], rotation)
    race([timer])
    samples = [set(used[start : start + rotation.calls]) for start in range(0, 24 * rotation.calls, rotation.calls)]
    assert samples == [{copy} for copy in range(8) for _ in range(3)]
    used.clear()
    timer.run()
    assert set(used) == set(range(8))


@pytest.mark.parametrize(
    "memo",
    [lambda key: key.data_ptr(), lambda key: key._version, lambda key: key.float().sum().item()],
    ids=["address", "version", "contents"],
)
def test_a_kernel_that_remembers_its_answer_gets_no_timing(memo):
    done = set()

    def writes_once(**arguments):
        if (seen := memo(arguments["key"])) not in done:
            done.add(seen)
            baseline.kv_write(**arguments)

    outcome = run_case(make_case("kv_write", {}), writes_once, timer="graph", cache="warm")
    assert outcome.status == "fail" and "in the form that was timed" in outcome.reason
    assert "median_us" not in outcome.columns


@pytest.fixture
def launch(monkeypatch):
    """Launches a function. The CPU's timer then works as a graph does: it keeps the launches, and replays those."""
    capturing = []

    def capture(timer, calls):
        calls[0]()
        capturing.append(launches := [])
        for call in calls:
            call()
        capturing.pop()
        return lambda: [kernel() for kernel in launches]

    monkeypatch.setattr(ClockTimer, "_as_timed", capture)
    return lambda kernel: capturing[-1].append(kernel) if capturing else kernel()


def planning_write(launch):
    """Each plan is a new tensor, as FlashInfer's are."""

    @staged
    def write(slots, **others):
        plan = {}
        return Staged(
            lambda: launch(partial(baseline.kv_write, slots=plan["slots"], **others)),
            lambda: plan.update(slots=slots.clone()),
        )

    return write


def timed_on_the_cpu(write):
    return run_case(make_case("kv_write", {}), write, timer="graph", device=torch.device("cpu"))


def test_a_graph_with_an_old_plan_fails_unless_the_implementation_declines_replays(launch):
    undeclared = timed_on_the_cpu(planning_write(launch))
    assert (undeclared.status, undeclared.columns["occasion"]) == ("fail", "timed on new data")
    declared = timed_on_the_cpu(supports(replays=0)(planning_write(launch)))
    assert declared.status == "pass" and declared.columns["median_us"] > 0


def test_declining_replays_excuses_no_graph_that_leaves_the_work_out(launch):
    def only_eagerly(kernel):
        eager = []
        launch(lambda: eager.append(True))
        return eager and kernel()

    outcome = timed_on_the_cpu(supports(replays=0)(planning_write(only_eagerly)))
    assert (outcome.status, outcome.columns["occasion"]) == ("fail", "timed")


def event(name, start, end, stream=7):
    return SimpleNamespace(name=name, time_range=SimpleNamespace(start=start, end=end), device_resource_id=stream)


def test_cupti_counts_overlap_once_and_times_no_side_stream():
    marks = [event("spin_kernel", start, start + 1) for start in (0, 20, 30)]
    assert busy_times([*marks, event("a", 2, 6), event("b", 4, 9), event("between samples", 22, 25)]) == [7]
    with pytest.raises(Skipped, match="side stream"):
        busy_times([*marks, event("a", 2, 6, stream=13)])


SIDE_STREAMS = """
import torch
from kvbench.kernels.kv_write import kv_write

side = torch.cuda.Stream()

def on_the_side(forks, joins):
    def write(**arguments):
        caller = torch.cuda.current_stream()
        if forks:
            side.wait_stream(caller)
        with torch.cuda.stream(side):
            kv_write(**arguments)
        if joins:
            caller.wait_stream(side)
    return write

apart, unjoined, joined = on_the_side(False, False), on_the_side(True, False), on_the_side(True, True)
"""


@pytest.mark.gpu
def test_only_a_side_stream_that_is_joined_gets_a_timing(tmp_path):
    (tmp_path / "s.py").write_text(SIDE_STREAMS)
    line = "bench defaults --op kv_write --impl s.py:apart --impl s.py:unjoined --impl s.py:joined --out r.csv"
    kvbench(*line.split(), cwd=tmp_path)
    rows = {row["impl"]: (row["status"], bool(row["median_us"])) for row in read_rows(tmp_path / "r.csv")}
    assert rows == {"s.py:apart": ("fail", False), "s.py:unjoined": ("fail", False), "s.py:joined": ("pass", True)}


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("impl", "asked", "used"),
    [("triton", "graph", "graph"), ("triton", "cupti", "cupti"), (reads_slots_on_the_host, "graph", "cupti")],
)
def test_each_row_names_its_timer(impl, asked, used):
    outcome = run_case(make_case("kv_write", {"tokens": 2}), impl, timer=asked)
    assert (outcome.status, outcome.columns["timer"], outcome.columns["cache"]) == ("pass", used, "cold")
