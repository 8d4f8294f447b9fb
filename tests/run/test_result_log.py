"""Shards, resumed rows and merged files, on rows that no kernel had to run for."""

from contextlib import closing
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from helpers import OPS, invoke, read_rows
from sheets import TWO_GPUS

from kvbench.core.errors import UsageError
from kvbench.report.junit import write_junit
from kvbench.report.rows import Row
from kvbench.report.writing import ResultsFile
from kvbench.run.result_log import ResultLog, Shard
from kvbench.sweep.cases import Job, make_case

CASES = [make_case("kv_write", {"tokens": tokens}) for tokens in range(10)]
JOBS = [Job(case, ("triton", "torch"), cache) for case in CASES for cache in ("cold", "warm")]
WHOLE = Shard()


def rows_of(shard=WHOLE, jobs=JOBS, timer=None, status="pass", **details):
    log = ResultLog(jobs, timer, shard)
    details = {"device": "card", "impl_version": "1", "time": "2000-01-01T00:00:00+00:00"} | details
    return [log.enter(Row(job.case, n, status, "", details, job.cache)) for job in log.owed() for n in job.impls]


@pytest.mark.parametrize("count", [1, 3, 10, 12])
def test_shards_part_the_cases_evenly_whatever_their_order(count):
    shares = [Shard(number + 1, count).share_of(JOBS) for number in range(count)]
    cases = [{job.case for job in share} for share in shares]
    assert sum(map(len, cases)) == len(CASES) and {job for share in shares for job in share} == set(JOBS)
    assert max(map(len, cases)) - min(map(len, cases)) <= 1
    assert set(Shard(1, count).share_of(JOBS[::-1])) == set(shares[0])


def test_a_row_without_a_timing_is_resumed_as_the_job_that_made_it():
    warm = rows_of(timer="graph", status="unsupported")[2]
    log = ResultLog(JOBS, "graph", WHOLE)
    assert log.enter_stored(replace(warm, cache="cold")) == warm
    assert log.owed() == [JOBS[0], replace(JOBS[1], impls=("torch",)), *JOBS[2:]]


def test_a_run_resumes_with_cases_added_to_its_config():
    log = ResultLog(JOBS, None, WHOLE)
    assert [log.enter_stored(row) for row in rows_of(jobs=JOBS[4:])] == rows_of()[8:]
    assert log.owed() == JOBS[:4]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (rows_of(timer="graph"), "comes from bench --timer graph"),
        (rows_of() * 2, "it holds twice"),
        (rows_of(jobs=[Job(make_case("kv_write", {}, seed=1), ("torch",))]), "seed 1, which this run does not have"),
    ],
)
def test_rows_of_another_run_are_not_resumed(rows, cause):
    with pytest.raises(UsageError, match=cause):
        list(map(ResultLog(JOBS, None, WHOLE).enter_stored, rows))


def test_two_runs_never_write_one_file(tmp_path):
    (tmp_path / "r.csv").write_text("old")
    with closing(ResultsFile(tmp_path / "r.csv", may_exist=True)) as file:
        file.begin([OPS["kv_write"]], rows_of())
        with pytest.raises(UsageError, match="another run is writing"):
            ResultsFile(tmp_path / "r.csv", may_exist=True)
    assert len(read_rows(tmp_path / "r.csv")) == 40


def test_junit_fails_a_declined_case_only_when_all_are_required(tmp_path):
    for require_all, totals in (False, ["0", "40"]), (True, ["40", "0"]):
        write_junit(tmp_path / "r.xml", rows_of(status="unsupported"), require_all)
        assert [ElementTree.parse(tmp_path / "r.xml").getroot().get(name) for name in ("failures", "skipped")] == totals


ONE, TWO, THREE = (rows_of(Shard(number, 3)) for number in (1, 2, 3))


@pytest.mark.parametrize(
    ("files", "code", "count", "words"),
    [
        ([THREE, ONE, TWO, []], 0, 40, "40 passed, 0 failed, 0 declined, 0 skipped"),
        ([ONE, THREE], 1, 28, "a gap of 12 rows; no row from shard 2 of 3"),
        ([ONE, TWO[:-2], THREE], 1, 38, "a gap of 2 rows; shard 2 of 3 has 10 of its 12 rows"),
        ([rows_of()[:-1]], 1, 39, "a gap of 1 rows"),
        ([ONE, TWO, TWO, THREE], 0, 40, "12 doubles"),
        ([ONE, TWO, THREE, rows_of(Shard(2, 3), status="fail")[:1], TWO], 1, 40, "(pass and fail)"),
        ([ONE, TWO, rows_of(Shard(3, 3), device="other")], 1, 40, "on other: a gap of 28 rows"),
        ([ONE, TWO, rows_of(Shard(3, 3), impl_version="2")], 1, 40, "triton for kv_write changed between the files"),
        ([rows_of(), rows_of(device="other")], 0, 80, "Correctness on other"),
        ([rows_of(), rows_of(jobs=JOBS[:1])], 0, 42, "2 rows are doubled by runs of different configs"),
        ([[]], 3, 0, "nothing was checked"),
    ],
)
def test_merge_reports_gaps_and_doubles(tmp_path, files, code, count, words):
    for number, rows in enumerate(files):
        with closing(ResultsFile(tmp_path / "shards" / f"{number}.csv")) as file:
            file.begin([OPS["kv_write"]], rows)
    result = invoke("merge", tmp_path / "shards", "--out", tmp_path / "all.csv")
    assert result.exit_code == code and words in " ".join(result.stdout.split())
    assert len(read_rows(tmp_path / "all.csv")) == count
    assert invoke("merge", tmp_path / "shards", "--out", tmp_path / "all.csv").exit_code == 2


def test_merge_keeps_every_cell_of_stored_files(tmp_path):
    files = [TWO_GPUS / name for name in ("h200-repeat.csv", "h200-cupti.csv")]
    assert invoke("merge", *files, "--out", tmp_path / "all.csv").exit_code == 0
    merged = read_rows(tmp_path / "all.csv")
    for row, kept in zip((row for file in files for row in read_rows(file)), merged, strict=True):
        assert {name: kept[name] for name in row} == row
