"""The lines that `compare` and `report` lead with. Second runs and the second GPU are published rows, changed."""

import html
import re

import pytest
from markdown_it import MarkdownIt
from sheets import HOSTILE, invoke, on_other_gpu, published, save, scaled

ROWS = list({row["case_id"]: row for row in published() if row["median_us"] and row["impl"] == "triton"}.values())
WRITES = sorted((row for row in ROWS if row["op"] == "kv_write"), key=lambda row: float(row["median_us"]))
SMALL, LARGE = WRITES[0], WRITES[-1]
PRODUCT = next(row for row in ROWS if row["op"] == "encoder")
UNTIMED = dict.fromkeys(["median_us", "ci_low_us", "ci_high_us", "timer", "cache", "gb_per_s", "ceiling_us"], "")


def failing(row, reason="a stray write"):
    return row | UNTIMED | {"status": "fail", "reason": reason}


def at_share(row, share):
    return row | {"ceiling_us": f"{float(row['median_us']) * share:.6g}"}


@pytest.fixture
def answer(tmp_path, monkeypatch):
    """What `compare` prints before its first table, with one line for each sentence that it wrapped."""
    monkeypatch.chdir(tmp_path)

    def run(*runs, flags=()):
        paths = [save(tmp_path / f"{name}.csv", rows).name for name, rows in zip("abc", runs, strict=False)]
        before, tables, _ = invoke("compare", *paths, *flags).stdout.partition("\nRuns")
        assert tables
        return [" ".join(line.split()) for line in re.split(r"\n- |\n\n", before.strip())]

    return run


@pytest.fixture
def summary(tmp_path):
    def run(rows):
        assert invoke("report", save(tmp_path / "a.csv", rows), "--out", tmp_path / "page.html").exit_code == 0
        [section] = re.findall(r'<section id="summary".*?</section>', (tmp_path / "page.html").read_text(), re.DOTALL)
        return [html.unescape(line) for line in re.findall(r"<(?:p|li) class[^>]*>([^<]*)</", section)]

    return run


def test_no_change_takes_one_line(answer):
    assert answer([SMALL, LARGE], [SMALL, scaled(LARGE, 1.01)]) == [
        "From a.csv to b.csv, nothing broke, and nothing is slower by more than 3% in 2 timings."
    ]


def test_what_broke_and_what_got_slower_are_named(answer):
    before = [SMALL, *WRITES[-3:]]
    after = [failing(SMALL), before[1], scaled(before[2], 2), scaled(LARGE, 8)]
    verdict, gate, broke, slower, *_ = answer(before, after, flags=["--fail-slower", "5%"])
    assert verdict == "From a.csv to b.csv, 1 case broke, and 2 of 3 timings got slower by more than 5%."
    assert gate.startswith("The 5% gate fails")
    assert re.fullmatch(rf"Broke: kv_write by triton, in {SMALL['case_id']}.*: a stray write", broke)
    assert slower.startswith(
        f"Slower: kv_write by triton, 4.00 times as long in 2 of 3 cases. The worst is {LARGE['case_id']}"
    )
    assert "machine" not in slower


@pytest.mark.parametrize(
    ("before", "after", "verdict", "detail"),
    [
        ([], [failing(LARGE)], "1 new case failed", "New and failing: kv_write by triton"),
        ([LARGE], [], "nothing broke", "Passed before, and not compared now: kv_write by triton (1)."),
        ([failing(LARGE)], [failing(LARGE)], "nothing broke", "Still failing: kv_write by triton (1)."),
        ([failing(LARGE)], [LARGE], "nothing broke", "Fixed: kv_write by triton (1)."),
        ([LARGE], [scaled(LARGE, 0.5)], "nothing is slower", "Faster: kv_write by triton (1); 2.00 times as fast"),
        ([LARGE], [scaled(LARGE, 1.2) | {"ci_low_us": 1}], "nothing is clearly slower", "too noisy to tell"),
        ([LARGE], [on_other_gpu(LARGE, 2, 2) | {"device": LARGE["device"]}], "got slower", "suspect the machine"),
    ],
)
def test_each_kind_of_change_has_its_line(answer, before, after, verdict, detail):
    lines = answer([SMALL, *before], [SMALL, *after])
    assert verdict in lines[0] and detail in lines[1]


def test_runs_that_share_nothing_are_not_called_sound(answer):
    assert answer([SMALL], [LARGE])[0] == "a.csv and b.csv have no checked case in common."


def test_many_changes_still_take_a_few_lines(answer):
    before = [LARGE | {"impl": f"mine.py:v{number}"} for number in range(20)]
    lines = answer(before, [scaled(row, 2 + number) for number, row in enumerate(before)])
    assert re.findall(r"^Slower: kv_write by mine.py:(\w+)", "\n".join(lines), re.MULTILINE) == ["v19", "v18", "v17"]
    assert lines[4].endswith("and 14 more.") and len(lines) <= 7


def test_every_runs_answer_comes_before_any_table(answer):
    lines = answer([SMALL], [SMALL], [failing(SMALL)])
    assert "b.csv, nothing broke" in lines[0] and "c.csv, 1 case broke" in lines[1]


@pytest.mark.parametrize(
    ("row", "factor", "ceiling_factor", "why"),
    [
        (at_share(LARGE, 0.9), 2, 2, "Memory speed is why: a plain copy, fill or read of the same bytes is 2.00 times"),
        (at_share(SMALL, 0.9), 2, 2, "Launch and memory latency are why"),
        (at_share(PRODUCT, 0.3), 2, 2, "Arithmetic is why"),
        (at_share(LARGE, 0.9), 4, 2, "(4.00, its ceiling 2.00). The kernels reach unlike shares"),
        (at_share(LARGE, 0.9), 1.04, 1, "(1.04, its ceiling 1.00). The kernels reach unlike shares"),
        (at_share(LARGE, 0.2), 2, 2, "under half the ceiling on both"),
        (LARGE | {"ceiling_us": ""}, 2, 2, "No ceiling was timed"),
    ],
)
def test_the_faster_gpu_and_the_reason(answer, row, factor, ceiling_factor, why):
    verdict, reason, *_ = answer([row], [on_other_gpu(row, factor, ceiling_factor)])
    assert verdict.startswith(f"{row['device']} is {factor:.2f} times as fast as Made-up GPU") and why in reason


def test_each_gpu_is_judged_by_its_fastest_implementation(answer):
    here = [LARGE, scaled(LARGE, 5) | {"impl": "vllm"}]
    there = [on_other_gpu(here[0], 9, 1), on_other_gpu(here[1], 0.2, 1)]
    assert answer(here, there)[0].startswith(f"{LARGE['device']} and Made-up GPU are within 3% of each other")


def test_the_order_of_two_gpus_does_not_change_the_answer(answer):
    runs = [SMALL, LARGE], [on_other_gpu(row, 2, 2) for row in (failing(SMALL), LARGE)]
    lines = answer(*runs)[:3]
    assert lines[1].startswith("Failed only on Made-up GPU: kv_write by triton")
    assert answer(*reversed(runs))[:3] == lines


def test_names_and_reasons_stay_text_in_markdown(tmp_path):
    for names in HOSTILE[:3], HOSTILE[3:]:
        before = save(tmp_path / "*a*.csv", [SMALL | {"impl": name} for name in names])
        after = save(tmp_path / "b.csv", [failing(SMALL, name) | {"impl": name} for name in names])
        printed = invoke("compare", before, after, "--format", "markdown").stdout.partition("**Runs**")[0]
        verdict, *lines = (token for token in MarkdownIt().enable("strikethrough").parse(printed) if token.children)
        assert str(before) in "".join(part.content for part in verdict.children)
        assert {part.type for line in lines for part in line.children} == {"text"}
        assert {line.children[0].content.replace("\u200b", "").rpartition(": ")[2] for line in lines} == set(names)


def test_the_page_says_who_failed_and_which_gpu_is_faster(summary):
    lines = summary([LARGE, failing(LARGE) | {"impl": "vllm"}, on_other_gpu(LARGE, 2, 2)])
    assert lines[:3] == [
        f"1 of 3 checked cases failed, on {LARGE['device']}.",
        "vllm failed 1 of 1 case, in kv_write (1).",
        "Nothing failed in triton.",
    ]
    assert lines[3].startswith(f"{LARGE['device']} is 2.00 times as fast as Made-up GPU")


def test_the_page_holds_a_commit_against_the_first_on_its_own_gpu(summary):
    there = on_other_gpu(LARGE, 2, 2)
    lines = summary([LARGE, there | {"commit": "old"}, scaled(there, 1.5) | {"commit": "new"}])
    assert lines[1].startswith("From Made-up GPU at old to Made-up GPU at new, nothing broke, and 1 of 1 timing got")


def test_the_page_does_not_call_an_unchecked_run_sound(summary):
    assert summary([SMALL | UNTIMED | {"status": "skipped"}]) == ["No case was checked: each was declined or skipped."]


def test_a_users_kernel_is_held_against_other_kernels_and_not_the_baseline(summary):
    mine = [at_share(row, 0.5) | {"impl": "mine.py:write"} for row in (SMALL, LARGE)]
    lines = summary([*mine, scaled(LARGE, 0.8), scaled(SMALL, 100) | {"impl": "torch"}])
    assert "mine.py:write is 0.80 times as fast as the best other kernel (1 case)" in lines[-1]
    assert "a median 50% of the ceiling" in lines[-1]
