"""A report replaces only the files that an earlier one wrote."""

import os
import shutil
from pathlib import Path

import pytest

from scalable_agent_v2.report import write_report
from scalable_agent_v2.report.ownership import page_in, write_files
from tests.helpers import ROOT
from tests.report.logs import write_run

FILES = {"report.html": b"page", "results.tex": b"table", "figures/curves.pdf": b"figure"}


@pytest.mark.parametrize("own", [*FILES, "figures"])
def test_a_users_file_stays_and_the_report_goes_beside_it(own):
    Path(own).parent.mkdir(exist_ok=True)
    Path(own).write_text("mine")
    for _ in range(2):
        assert write_files(Path(), FILES) == Path("report")
    assert Path(own).read_text() == "mine" and Path("report/results.tex").read_bytes() == b"table"


def test_our_own_files_are_replaced_until_the_user_edits_one():
    assert write_files(Path(), FILES) == write_files(Path(), {"results.tex": b"new"}) == Path()
    assert Path("results.tex").read_bytes() == b"new"
    Path("results.tex").write_text("new, with my caption")
    Path("report").write_text("a file by that name")
    assert write_files(Path(), FILES) == Path("report-2") and page_in(Path()) == Path("report.html")
    assert Path("results.tex").read_text() == "new, with my caption"


@pytest.mark.parametrize("is_edited", [False, True])
def test_the_report_of_an_earlier_release_is_replaced_unless_it_was_edited(is_edited):
    shutil.copytree(ROOT / "tests/stored_runs/study2/runs/games", folder := Path("games"))
    (folder / "report.html").write_text('<p class="finding">As that release wrote it.</p>')
    if is_edited:
        os.utime(folder / "results.csv", (2e9, 2e9 + (folder / "report.html").stat().st_mtime))
    written = write_files(folder, FILES | {"results.csv": b"rows"})
    assert written == (folder / "report" if is_edited else folder)


def test_a_report_on_a_project_folder_leaves_the_paper_alone():
    write_run(Path("project/run"), {"a": [0, 1]})
    Path("project/results.tex").write_text("my paper's")
    assert write_report(Path("project")) == Path("project/report/report.html")
    assert Path("project/results.tex").read_text() == "my paper's"
    assert Path("project/report/figures/curves.pdf").exists()
