"""A suite fits the kernel, says what it covered, and passes no kernel that did no work."""

import shutil
from xml.etree import ElementTree

import pytest
import small_op
from helpers import invoke, read_rows


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    shutil.copy(small_op.__file__, tmp_path / "mine.py")
    monkeypatch.chdir(tmp_path)


def run(command, kernel, *flags, out="r.csv"):
    usual = "--op", "mine.py:Double", "--device", "cpu", "--workers", 1, "--out", out
    result = invoke(command, *usual, "--impl", f"mine.py:{kernel}", *flags)
    return result.exit_code, " ".join(result.stdout.split()), read_rows(out)


def having(rows, status):
    return [row for row in rows if row["status"] == status]


@pytest.mark.parametrize("kernel", ["narrow_and_wraps", "declared_and_wraps"])
def test_a_narrow_kernel_still_meets_the_far_offsets(kernel):
    code, said, rows = run("verify", kernel)
    assert code == 1 and "with far_tensor=x" in said
    assert {(row["dtype"], row["width"], row["far_tensor"]) for row in having(rows, "fail")} == {
        ("fp16", "96", "x"),
        ("fp16", "112", "x"),
    }
    failure = having(rows, "fail")[0]["case_id"]
    assert invoke("repro", "r.csv", failure, "--device", "cpu").exit_code == 1


def test_a_branch_that_takes_nothing_does_not_end_the_search():
    code, said, _ = run("verify", "narrow_with_a_dead_end", "--depth", "quick")
    assert code == 0 and "width=96,112; dtype=fp16" in said


def test_shards_and_a_resumed_run_arrive_at_the_same_suite(tmp_path):
    def ids(rows):
        return sorted(row["case_id"] for row in rows)

    code, _, whole = run("verify", "narrow")
    shards = [run("verify", "narrow", "--shard", f"{number}/2", out=f"{number}.csv")[2] for number in (1, 2)]
    assert code == 0 and ids(shards[0] + shards[1]) == ids(whole)
    (tmp_path / "r.csv").write_text("".join((tmp_path / "r.csv").read_text().splitlines(keepends=True)[:9]))
    code, said, resumed = run("verify", "narrow", "--resume")
    assert code == 0 and "Resuming:" in said and ids(resumed) == ids(whole)


def test_a_pass_says_what_it_did_not_cover():
    code, said, _ = run("verify", "takes_dense_inputs", "--set", "dtype=fp32", "--junit", "r.xml")
    assert code == 0 and "Domain: tokens=0,1,5,33; width=1,16,46; dtype=fp32" in said
    lines = "strided_tensor=x; far_tensor=x (declined)", "replays=2; repeats=5; early_signal=true (graph replay"
    reported = ElementTree.parse("r.xml").find(".//system-out").text
    assert all(f"Not exercised: {line}" in text for line in lines for text in (said, reported))
    assert "Pairs of values covered: " in reported and "covered: 100%" not in reported


@pytest.mark.parametrize(("kernel", "beside"), [("takes_no_work", "takes_no_work"), ("takes_nothing", "right")])
def test_a_kernel_that_passes_no_work_exits_3(kernel, beside):
    code, said, rows = run("verify", kernel, "--impl", f"mine.py:{beside}", "--depth", "quick")
    assert code == 3 and having(rows, "pass")
    assert said.endswith(f"mine.py:{kernel} passed no case with work in it")


def test_where_everything_is_declined_the_depth_is_not_blamed():
    flags = "--op", "moe_combine", "--depth", "quick", "--device", "cpu", "--workers", 1
    said = " ".join(invoke("verify", *flags, "--impl", "mine.py:declines_rows").stdout.split())
    assert "DeepSeek-V3 at tokens 70 (declined)" in said and "at this depth" not in said


def test_a_value_that_crashes_has_one_row_and_hides_no_other_fault():
    code, _, rows = run("verify", "dies_on_one_column")
    assert code == 1 and [row["width"] for row in having(rows, "crash")] == ["1"]
    assert {row["dtype"] for row in having(rows, "fail")} == {"bf16", "fp16", "fp32"}


def test_a_crash_while_the_suite_is_fitted_fails_the_run():
    code, _, rows = run("verify", "dies_once", "--depth", "quick")
    assert code == 1 and [row["width"] for row in having(rows, "crash")] == ["46"]


def test_the_fuzzer_finds_and_shrinks_a_fault_between_the_probes():
    code, said, rows = run("fuzz", "wrong_between_the_probes", "--cases", 60)
    smallest = having(rows, "fail")[-1]
    assert code == 1 and "Shrunk:" in said
    assert (smallest["tokens"], smallest["width"]) == ("1", "100")
    assert invoke("repro", "r.csv", smallest["case_id"], "--device", "cpu").exit_code == 1


def test_the_fuzzer_learns_the_domain():
    code, _, rows = run("fuzz", "narrow", "--cases", 30)
    assert code == 0 and len(having(rows, "pass")) == 30
    assert {row["width"] for row in rows} == {"96", "112"}


def test_the_fuzzer_gives_no_empty_pass():
    assert run("fuzz", "takes_nothing", "--cases", 30)[0] == 3
