"""The manual's links lead somewhere, and its commands are accepted."""

import re
import shlex
from pathlib import Path

import pytest

from docs.tools import league, reference
from flags.main import exit_status
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("deploy/*.md")]
BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.S)
# These have no dry run, or need a run, a file or a host of the reader's. Other tests cover them.
NO_DRY_RUN = re.compile(r"--mode=(?!train|study)|--branch_from|--job_name|mine:")


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    for target in re.findall(r"\]\((?!https:)([^)]+)\)", prose(page)):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def commands(page):
    text = page.read_text().replace("\\\n", " ")
    lines = [x for kind, block in BLOCK.findall(text) if kind == "sh" for x in block.splitlines()]
    for line in lines + re.findall(r"`([^`]+)`", prose(page)):
        if re.match(r"python experiment.py --|--study=", line) and not NO_DRY_RUN.search(line):
            flags = [x for x in shlex.split(line, comments=True) if x.startswith("--")]
            yield shlex.join(dict.fromkeys([*flags, "--dry_run"]))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    for file, anchor in links(page):
        assert file.exists() and (not anchor or anchor in anchors(file)), (file, anchor)


def test_the_readme_lists_each_page_and_each_figure_is_shown():
    assert {file for file, _ in links(PAGES[0])} >= {*ROOT.glob("docs/**/*.md")}
    assert {file for page in PAGES for file, _ in links(page)} >= {*ROOT.glob("docs/figures/*")}


@pytest.mark.parametrize("tool", [reference, league], ids=["reference", "league"])
def test_what_is_generated_is_what_the_code_and_the_stored_rows_say(tool):
    for path, text in tool.pages().items():
        assert path.read_text() == text, "Run `make reference`."


@pytest.mark.slow
@pytest.mark.parametrize("command", sorted({x for page in PAGES for x in commands(page)}))
def test_a_command_is_accepted(command, monkeypatch):
    for name in ("benchmarks", "examples"):
        Path(name).symlink_to(ROOT / name)
    monkeypatch.syspath_prepend(ROOT)
    assert exit_status(shlex.split(command)) == 0
