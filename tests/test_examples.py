import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from flags.main import exit_status
from tests.helpers import PAIR, ROOT, finished, rows, run, saved_frames, started, wait_for, weights

SHORT = ("auxiliary_head", "prioritized_unrolls", "stored_features")
OWN_METHODS = [f"own_method:{x}" for x in ("PullToStart", "ResetHeads(period=5)", "KeepRewarding")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [*sorted(ROOT.glob("examples/own_*.py")), *(ROOT / f"examples/{x}.py" for x in SHORT)],
    ids=lambda path: path.stem,
)
def test_an_example_runs(script, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert len(list(Path("runs").glob("*/report.html"))) == 1


@pytest.mark.slow
def test_optuna_prunes_a_run(monkeypatch):
    pytest.importorskip("optuna")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    said = subprocess.check_output([sys.executable, ROOT / "examples/prune_with_optuna.py"])
    assert b"['COMPLETE', 'PRUNED'," in said


def test_the_example_studies_are_valid(capsys):
    assert exit_status([f"--study={ROOT}/examples/sweep.toml", "--dry_run"]) == 0
    assert re.search("tuning: 6 runs.*kept states take.*Then 9", capsys.readouterr().out, re.S)
    assert exit_status([f"--study={ROOT}/examples/replay_or_not.toml", "--dry_run"]) == 0
    assert "9 runs" in capsys.readouterr().out and not list(Path().iterdir())


def test_the_method_of_the_docs_trains(monkeypatch):
    page = (ROOT / "docs/writing_methods.md").read_text()
    Path("from_the_docs.py").write_text(page.partition("```python\n")[2].partition("```")[0])
    monkeypatch.syspath_prepend(Path.cwd())
    run("Match", 600, method="clear,from_the_docs:PullToStart(cost=0.1)", evaluations_per_phase=0)
    assert rows("training")[-1]["pull_to_start"] > 0


def survives_a_kill(program, method, **variables):
    flags = [f"--tasks={','.join(PAIR)}", "--frames_per_task=2000", "--evaluations_per_phase=0"]
    flags += [f"--method={method}", "--logdir=run", "--checkpoint_seconds=0.2"]
    shutil.rmtree("run", ignore_errors=True)
    with started(*flags, "--total_environment_frames=1e7", program=program, **variables) as process:
        wait_for(lambda: saved_frames() > 3000, process)
    before = weights()
    more = f"--total_environment_frames={before['frames'] + 2000}"
    assert f"from frame {before['frames']:,}" in finished(
        *flags, more, program=program, **variables
    )
    after = weights()
    for name in (name for name in before if "/start/" in name):
        np.testing.assert_array_equal(after[name], before[name])
    if "ResetHeads" in method:
        assert after["method/reset_heads/resets"] == after["updates/count"] // 5 > 2
    if "PullToStart" in method:
        assert rows("training")[-1]["pull_to_start"] > 0
    if "KeepRewarding" in method:
        assert rows("training")[-1]["replay_shares"][PAIR[0]] > 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["agem,keep_recent,l2,mas,ewc_per_task", "redo,shrink_and_perturb,l2_init,reset"]
)
def test_the_baselines_survive_a_kill(method):
    survives_a_kill(ROOT / "experiment.py", method)


@pytest.mark.slow
def test_the_three_methods_survive_a_kill_together_with_clear():
    shutil.copy(ROOT / "examples/own_method.py", ".")
    survives_a_kill(ROOT / "experiment.py", ",".join(["clear", *OWN_METHODS]))


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_each_method_runs_against_an_installed_wheel():
    source = shutil.copytree(
        ROOT, "source", ignore=shutil.ignore_patterns(".*", "runs", "*.egg-info")
    )
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", f"./{source}"], check=True)
    subprocess.run(
        [*pip, "install", "--no-deps", "--target=site", *Path().glob("*.whl")], check=True
    )
    shutil.rmtree(source)
    shutil.copy(ROOT / "examples/own_method.py", ".")
    shutil.copytree(ROOT / "tests", "tests", ignore=shutil.ignore_patterns("test_*", "stored_runs"))
    site = {"PYTHONPATH": str(Path("site").absolute())}
    where = [sys.executable, "-c", "import scalable_agent_v2 as ours; print(ours.__file__)"]
    assert site["PYTHONPATH"] in subprocess.check_output(where, env=os.environ | site, text=True)
    for method in OWN_METHODS:
        for text in (method, f"clear,{method}"):
            survives_a_kill("site/bin/scalable-agent", text, **site)


def test_the_extension_in_the_docs_is_trained():
    page = (ROOT / "docs/writing_methods.md").read_text()
    (code,) = (x for x in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "Shortcut" in x)
    exec(code, space := {"tf": tf, "__name__": "docs"})
    run("Match", 512, agent="a2c", method=space["WithShortcut"](), evaluations_per_phase=0)
    (matrix,) = (x for name, x in weights().items() if re.fullmatch("policy/.*/matrix", name))
    assert matrix.any()
