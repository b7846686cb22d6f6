"""Follows docs/tutorial.md as a reader would, after its installation."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scalable_agent_v2 import load_results
from tests.helpers import ROOT

STEP = re.compile(r"(?:as `([\w.]+)`:\n\n)?```\w+\n(.*?)```", re.S)


@pytest.mark.parametrize("seeds", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_the_tutorial_leads_to_a_paper_in_which_the_method_keeps_what_none_forgets(seeds):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    _, *steps = STEP.findall((ROOT / "docs/tutorial.md").read_text())
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for file, text in steps:
        if file:
            Path(file).write_text(text)
            continue
        command = ["bash", "-ec", text.replace("--seeds=3", f"--seeds={seeds}")]
        subprocess.run(command, check=True, env=variables, stdin=subprocess.DEVNULL)
    first = load_results("forgets").set_index("task").loc["first"]
    assert first.peak_return > 0.9 and first.final_return < 0.5
    means = load_results("runs/lamps").groupby(["condition", "task"]).final_return.mean()
    assert means["none", "first"] < 0.5 and means["Rehearse"].min() > 0.7
    assert Path("paper.pdf").stat().st_size > 10_000
