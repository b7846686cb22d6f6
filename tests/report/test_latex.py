import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from scalable_agent_v2.environments.suites import SUITES
from scalable_agent_v2.report import latex
from scalable_agent_v2.report.collect import collect
from scalable_agent_v2.report.results import Results
from tests.report.logs import random_study, write_run

pytestmark = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
PAPER = r"""\documentclass{article}\usepackage{booktabs}\begin{document}
\setbox0=\vbox{\input{results.tex}}\typeout{HEIGHT \the\dimexpr\ht0+\dp0}
\begin{table}\centering\input{results.tex}\caption{Final returns.}\end{table}\end{document}"""
ODD = ["[a] *b", "=1+1 <i> $x^_ 50% & #1 {~} \\input", 'λ=0.1 "é" ą 世界 🙂|', "W" * 60]


def compiled(folder, options=""):
    """Returns the table's height in points, once LaTeX has found no fault."""
    Path("results.tex").write_text(latex.as_latex(Results(collect(folder))))
    Path("paper.tex").write_text(PAPER.replace("{article}", f"[{options}]{{article}}"))
    command = "pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout
    return float(re.search(r"HEIGHT ([\d.]+)pt", done.stdout)[1])


@pytest.mark.parametrize(
    "conditions, tasks",
    [
        (["sequential", "CLEAR without cloning", "Anchor"], SUITES["minatar"]),
        ([f"method number {i}" for i in range(12)], SUITES["minihack"]),
        (ODD, ["my_module:cart(gravity=30,length=0.1)", *ODD]),
    ],
)
def test_the_table_compiles_with_booktabs_alone_and_fits_a_page(conditions, tasks, tmp_path):
    study = random_study(tmp_path, conditions, tasks, 3, np.random.default_rng(0))
    assert compiled(study) < 550 - 22  # An article's page, less a caption.


def test_one_unfinished_run_with_tiny_and_huge_returns_compiles(tmp_path):
    curves = {"a": [0, -1e-6, None], "b": [0, 3e12, None]}
    assert compiled(write_run(tmp_path / "run", curves)) < 100
    table = Path("results.tex").read_text()
    assert r"$-1{\cdot}10^{-6}{}^\dagger$" in table and r"3{\cdot}10^{12}" in table


@pytest.mark.parametrize("tasks", [SUITES["minatar"], SUITES["minihack"][:6]])
def test_the_table_fits_one_of_two_columns(tasks, tmp_path):
    conditions = ["sequential", "CLEAR without cloning", "Anchor"]
    study = random_study(tmp_path, conditions, tasks, 5, np.random.default_rng(0))
    assert compiled(study, "twocolumn") < 300


@pytest.mark.parametrize(
    "name, printed",
    [("λ≥0.5", r"$\lambda$\allowbreak{}${\geq}$"), ("Łódź", r"\L{}"), ("Δε₁→ąčő", r"\H{o}")],
)
def test_letters_and_signs_are_printed_as_such(name, printed, tmp_path):
    compiled(write_run(tmp_path / "run", {name: [0, 1]}))
    assert printed in (table := Path("results.tex").read_text()) and "U+" not in table


def test_the_table_has_the_seeds_the_best_and_what_a_method_is_told(tmp_path):
    for seed, (method, score) in enumerate([("none", 2), ("none", 2), ("ewc", 7)]):
        flags = {"seed": seed, "replay_ratio": 0, "ewc_cost": float(method == "ewc")}
        write_run(tmp_path / f"runs/{seed}", {"a": [0, score]}, **flags)
    compiled(tmp_path / "runs")
    lines = Path("results.tex").read_text().splitlines()
    ewc, none = (next(x for x in lines if f"{{}}{name}" in x) for name in ("ewc", "none"))
    assert r"$^b$\strut} & 1 & $\mathbf{7" in ewc and " & 2 & " in none and "mathbf" not in none
