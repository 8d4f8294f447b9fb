"""`report` and `headline`."""

import re
import shutil

import pytest
from sheets import HOSTILE, RESULTS, TWO_GPUS, invoke, on_other_gpu, published, save, scaled

from kvbench.report.rows import BAD

DOCS = RESULTS.parent / "docs"
SCRIPT = '"></title></style></svg><script>document.title="run"</script><img src="absent.png">'
LONG = "folder/" * 30 + "mine.py:write"
# Whatever is wider than the window must be inside a box that scrolls, and a chart's text must be inside the chart.
STRAYS = """() => {
    const outside = (inner, outer) => inner.left < outer.left - 1 || inner.right > outer.right + 1;
    const box = element => element.getBoundingClientRect(), page = box(document.documentElement);
    const wide = [...document.querySelectorAll('body *:not(.scroll *, svg *)')].filter(e => outside(box(e), page));
    const cut = [...document.querySelectorAll('svg text')].filter(e => outside(box(e), box(e.ownerSVGElement)));
    return [...wide, ...cut].map(e => e.outerHTML.slice(0, 80));
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, out, *paths):
    """The report, once it has been seen to fit a laptop and a phone, to fetch nothing and to raise no error."""
    assert invoke("report", *paths, "--out", out).exit_code == 0
    page, requests, errors = browser.new_page(viewport={"width": 1280, "height": 800}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", errors.append)
    page.on("pageerror", errors.append)
    page.goto(out.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(STRAYS) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert (requests, errors) == ([out.as_uri()], [])
    return page


def test_a_page_says_when_it_lists_only_some_failures(tmp_path):
    path = RESULTS / "h100-engines-fuzz.csv"
    failed = sum(row["status"] in BAD for row in published(path))
    invoke("report", path, "--out", tmp_path / "report.html")
    assert f"The first 500 of {failed:,};" in (tmp_path / "report.html").read_text()


def test_the_published_results_in_a_browser(browser, tmp_path):
    paths = RESULTS / "h100-isolated.csv", RESULTS / "h100-engines-shrunk.csv", TWO_GPUS / "h200-sweep.csv"
    page = opened(browser, tmp_path / "report.html", *paths)
    failed = [row for path in paths for row in published(path) if row["status"] in BAD]
    text = page.inner_text("body")
    assert sum(map(int, re.findall(r"passed, (\d+) failed", text))) == len(failed) > 0
    assert all(row["case_id"] in text for row in failed)
    assert page.locator(".matrix td.fail").count() == len({(row["device"], row["op"], row["impl"]) for row in failed})
    drawn = "[...document.querySelectorAll('svg')].map(chart => chart.textContent)"
    assert all("ceiling" in chart or "signal to noise" in chart for chart in page.evaluate(drawn))
    hints = page.evaluate("[...document.querySelectorAll('svg title')].map(title => title.textContent)")
    assert {"triton tokens=32768: 68.39 µs", "triton tokens=32768: 94.66 µs"} <= set(hints)
    assert "nvfp4: 20.3 dB, 59.99 µs, 1,152 bytes a token" in hints


def test_the_page_opens_with_its_summary_and_folds_the_plots_away(browser, tmp_path):
    rows = [row for row in published() if (row["op"], row["impl"]) == ("kv_gather", "triton")]
    assert invoke("report", save(tmp_path / "a.csv", rows), "--out", tmp_path / "report.html").exit_code == 0
    page = browser.new_page(viewport={"width": 360, "height": 640})
    page.goto((tmp_path / "report.html").as_uri())
    assert page.inner_text("h1 + #summary").startswith(f"Nothing failed in {len(rows)} checked cases.")
    summary = page.locator("#summary").bounding_box()
    assert summary["y"] + summary["height"] < 640
    assert page.locator("svg:visible").count() == 0
    page.click("#op-kv_gather > summary")
    assert page.locator("svg:visible").count() == page.locator("#op-kv_gather svg").count() > 0


def test_two_gpus_and_hostile_names_in_a_browser(browser, tmp_path):
    names = [*HOSTILE, SCRIPT, LONG]
    own = [row for row in published() if (row["op"], row["impl"], row["quant"]) == ("kv_write", "vllm", "fp8_e4m3")][:3]
    here = [row | {"impl": name, "commit": SCRIPT} for row in own for name in names]
    there = [on_other_gpu(row, 3, 2) | {"device": SCRIPT} for row in here]
    there[0] |= {"status": "fail", "reason": SCRIPT + "x" * 300}
    page = opened(browser, tmp_path / "report.html", save(tmp_path / "a.csv", here), save(tmp_path / "b.csv", there))
    assert page.locator("script, img, body style").count() == 0
    assert set(names) <= set(page.locator(".matrix th").all_text_contents())
    assert page.locator("figure").first.locator("svg").count() == 2
    assert re.search(r"\t3\t3\.000\t2\.000\t", page.locator("h4:text('Geometric means') + div").inner_text())
    assert SCRIPT in page.locator("h4:text('Where correctness differs') + div").inner_text()


@pytest.mark.parametrize(
    ("change", "name"), [({"commit": "0123456789"}, "at 01234567"), ({"impl_version": "2"}, "b.csv")]
)
def test_two_states_of_a_kernel_are_two_runs(tmp_path, change, name):
    [row] = published("h200-cupti.csv")
    files = save(tmp_path / "a.csv", [row]), save(tmp_path / "b.csv", [scaled(row, 1.5) | change])
    assert invoke("report", *files, "--out", tmp_path / "report.html").exit_code == 0
    assert re.search(rf"B: NVIDIA H200[^<]*{name}</h3>.*>1\.500<", (tmp_path / "report.html").read_text(), re.DOTALL)


@pytest.mark.parametrize(("command", "flag"), [("report", "--out"), ("headline", "--plot")])
def test_nothing_is_overwritten_unasked(tmp_path, command, flag):
    source, existing = save(tmp_path / "a.csv", published("h200-cupti.csv")), tmp_path / "mine"
    existing.write_text("mine")
    for target, cause in (
        ([existing], "exists"),
        ([source, "--overwrite"], "one of the results"),
        ([tmp_path], "folder"),
    ):
        result = invoke(command, source, flag, *target)
        assert (result.exit_code, cause in result.stderr) == (2, True)
    assert (existing.read_text(), source.read_text()[:6]) == ("mine", "schema")


@pytest.fixture(scope="module")
def headline(tmp_path_factory):
    plot = tmp_path_factory.mktemp("headline") / "plot.svg"
    return invoke("headline", RESULTS, "--plot", plot).stdout, plot


def test_the_plot_in_the_docs_is_current(headline):
    remedy = "run: kvbench headline results --plot docs/throughput.svg --overwrite"
    assert headline[1].read_bytes() == (DOCS / "throughput.svg").read_bytes(), remedy


def tables_in(text):
    return re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE)


def test_the_docs_have_each_timers_headline_under_its_name_and_the_readme_has_the_isolated_one(headline):
    page, readme = (DOCS / "results.md").read_text(), (DOCS.parent / "README.md").read_text()
    titles = re.findall(r"kernels on NVIDIA (\w+).*, (\w+) timer", headline[0])
    assert titles == [(gpu, timer) for gpu in ("H100", "H200") for timer in ("isolated", "graph")]
    isolated, graph, on_an_h200, _ = tables_in(headline[0])
    assert f"**Isolated, on an H200**\n\n{on_an_h200}" in page
    assert f"**Isolated**\n\n{isolated}" in page and f"**By graph replay**\n\n{graph}" in page
    assert isolated in readme and graph not in readme


def test_each_pair_of_times_in_the_docs_is_of_one_published_case():
    times = {}
    for timer in "isolated", "graph":
        for row in published(RESULTS / f"h100-{timer}.csv"):
            if row["median_us"]:
                times.setdefault((timer, row["case_id"]), {})[row["impl"]] = float(row["median_us"])
    races = [(own.pop("triton"), own) for own in times.values()]
    found = {f"{ours:.2f} / {min(theirs.values()):.2f}" for ours, theirs in races if theirs}
    quoted = set(re.findall(r"\d+\.\d\d / \d+\.\d\d", (DOCS / "results.md").read_text()))
    assert len(quoted) > 20 and quoted <= found


@pytest.mark.parametrize(
    ("change", "runs"), [({}, 1), ({"op": "moe_topk"}, 2), ({"impl_version": "2"}, 2), ({"status": "fail"}, 2)]
)
def test_commits_make_one_run_unless_they_say_different_things(tmp_path, change, runs):
    ours = {row["op"]: row for row in published() if row["impl"] == "triton"}
    topk, route = ours["moe_topk"], ours["moe_route"]
    untimed = dict.fromkeys(["median_us", "ci_low_us", "ci_high_us", "gb_per_s", "timer", "cache"], "")
    again = topk if "op" in change else topk | untimed | change
    files = (
        save(tmp_path / "a.csv", [topk]),
        save(tmp_path / "b.csv", [row | {"commit": "b"} for row in (route, again)]),
    )
    assert invoke("headline", *files).stdout.count("kernels on") == runs


def test_the_published_sweeps_and_steps_make_one_run_for_each_gpu(tmp_path):
    paths = RESULTS / "h100-isolated.csv", RESULTS / "h200-isolated.csv", RESULTS / "step"
    assert invoke("report", *paths, "--out", tmp_path / "report.html").exit_code == 0
    page = (tmp_path / "report.html").read_text()
    assert "HBM3 at " not in page and re.search(r"impl</th>[^/]*H100[^/]*/th>[^/]*H200</th>", page)


def test_two_commits_steps_name_their_gpu_once(tmp_path):
    rows = published(RESULTS / "step/h200-llama-3.1-8b.csv")
    files = [save(tmp_path / f"{commit}.csv", [row | {"commit": commit} for row in rows]) for commit in "ab"]
    assert invoke("report", *files, "--out", tmp_path / "report.html").exit_code == 0
    assert re.search(r">NVIDIA H200 at a</th>[^/]*>NVIDIA H200 at b</th>", (tmp_path / "report.html").read_text())


def test_a_later_check_of_a_changed_kernel_does_not_split_the_timings(tmp_path):
    ours = {row["op"]: row for row in published() if row["impl"] == "triton"}
    untimed = dict.fromkeys(["median_us", "ci_low_us", "ci_high_us", "gb_per_s", "timer", "cache"], "")
    rows = [
        ours["moe_topk"] | {"commit": "a"},
        ours["moe_route"] | {"commit": "b"},
        ours["moe_topk"] | untimed | {"commit": "c", "impl_version": "2"},
    ]
    files = [save(tmp_path / f"{row['commit']}.csv", [row]) for row in rows]
    assert re.findall("kernels on (.*),", invoke("headline", *files).stdout) == ["NVIDIA H200"]
    assert invoke("report", *files, "--out", tmp_path / "report.html").exit_code == 0
    assert "NVIDIA H200 at a and b" in (tmp_path / "report.html").read_text()
