"""The tutorial's commands do what it says, and the manual's links lead somewhere."""

import re
import shlex

import pytest
from conftest import DEVICE
from helpers import ROOT, invoke

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page):
    return re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)


def test_the_tutorial_finds_shrinks_mends_and_times_its_kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kernel, results = tmp_path / "mine.py", []
    for kind, text in blocks_of(TUTORIAL):
        if kind == "python":
            kernel.write_text(text)
        elif kind == "diff":
            old, new = (line[1:] for line in text.splitlines())
            kernel.write_text(kernel.read_text().replace(old, new))
        elif kind == "sh":
            one_worker = ["--workers", 1] if " verify " in text or " bench " in text else []
            results.append(invoke(*shlex.split(text)[1:], *one_worker))
        elif DEVICE.type == "cpu":
            assert text in results[-1].stdout
    assert [result.exit_code for result in results] == [0, 1, 1, 0, 0], results[-1].output
    assert re.search(r"tokens=64 +(torch|mine.py:kv_write) +\d", results[-1].stdout)


def test_the_readme_opens_with_the_tutorials_failure():
    assert blocks_of((ROOT / "README.md").read_text())[0] in blocks_of(TUTORIAL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}, path
