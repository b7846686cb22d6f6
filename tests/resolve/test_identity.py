"""Runs that differ in anything that shapes their results are never pooled, or mistaken."""

import argparse
import functools
import importlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest

from scalable_agent_v2 import Config, train
from scalable_agent_v2.report import words
from scalable_agent_v2.report.collect import collect
from scalable_agent_v2.report.results import Results
from scalable_agent_v2.resolve.fingerprints import fingerprint
from scalable_agent_v2.resolve.identity import default_logdir, sources_of
from scalable_agent_v2.resolve.plans import make_plan
from scalable_agent_v2.study.builtin import Condition
from scalable_agent_v2.study.identity import Identities
from scalable_agent_v2.study.jobs import Design, list_jobs
from scalable_agent_v2.study.sweeps import Search
from tests.helpers import finished, run, world
from tests.report.logs import write_run
from tests.worlds import Signpost

QUICK = {"agent": "a2c", "total_environment_frames": 256, "evaluations_per_phase": 1}
MINE = '''"""My things."""
import keras
from lab import helpers
from scalable_agent_v2 import Method

class Torso(keras.layers.Dense):
    def __init__(self):
        super().__init__(helpers.width())

class Mine(Method):
    def penalties(self):
        from .costs import cost
        return {}  # Nothing yet.

def unrelated():
    return "a plot"
'''
TASK = """from tests.worlds import Signpost
PAY = 1
def task():
    return Signpost(actions=1, pay=PAY)
"""


@pytest.fixture
def edit(monkeypatch):
    """Writes a user's package, and returns a function that replaces text in it."""
    Path("lab").mkdir()
    files = {"__init__": "", "mine": MINE, "tasks": TASK, "helpers": "def width():\n    return 8\n"}
    for name, text in (files | {"costs": "def cost():\n    return 0.5\n"}).items():
        Path(f"lab/{name}.py").write_text(text)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    importlib.invalidate_caches()

    def replace(name, old, new):
        assert old in (text := (path := Path(f"lab/{name}.py")).read_text())
        path.write_text(text.replace(old, new))

    yield replace
    assert "lab.mine" not in sys.modules  # Hashing runs none of it.


@pytest.mark.parametrize(
    "change, changed",
    [
        (("tasks", "PAY = 1", "PAY = 10"), {"task lab.tasks:task"}),
        (("helpers", "8", "9"), {"torso"}),
        (("costs", "0.5", "0.6"), {"method lab.mine:Mine"}),
        (("mine", "a plot", "a table"), set()),
        (("mine", "# Nothing yet.", "\n\n"), set()),
        (("mine", "My things.", "Documented."), set()),
    ],
)
def test_an_edit_changes_the_hash_of_whatever_depends_on_it(edit, change, changed):
    config = Config(level_name="lab.tasks:task", torso="lab.mine:Torso", method="lab.mine:Mine")
    before = sources_of(config)
    edit(*change)
    assert len(before) == 3
    assert {name for name, own in sources_of(config).items() if own != before[name]} == changed


def test_a_factory_is_known_by_the_values_that_it_holds():
    def makers(pay):
        table = np.full(5000, 1.0)
        table[2500] = pay
        space = {"__name__": "__main__", "flags": argparse.Namespace(pay=pay), "Task": Signpost}
        exec("class Scripted(Task):\n  def reset(self): return flags.pay", space)
        return [
            functools.partial(Signpost, pay=pay),
            lambda: Signpost(pay=pay),
            lambda own=pay: Signpost(pay=own),
            lambda: Signpost(pay=table[2500]),
            eval("lambda: Task(pay=flags.pay)", space),
            space["Scripted"],
        ]

    first, again, other = ([*map(fingerprint, makers(pay))] for pay in (1, 1, 50))
    assert first == again and len({*first, *other}) == 12


def test_a_scripts_seed_and_generator_are_no_part_of_its_task():
    def maker(seed):
        space = {"flags": argparse.Namespace(pay=1, seed=seed), "rng": np.random.default_rng()}
        return eval("lambda: (flags.pay, rng)", space | {"__name__": "__main__"})

    assert fingerprint(maker(1)) == fingerprint(maker(2))


def test_other_arguments_give_a_new_run_and_the_same_find_theirs_again(capsys):
    def result(pay):
        tasks = {"a": functools.partial(Signpost, actions=1, pay=pay)}
        return train(Config(tasks=tasks, **QUICK))["tasks"]["a"]["final_return"]

    assert [result(pay) for pay in (1, 50, 1, 50)] == [1, 50, 1, 50]
    assert capsys.readouterr().out.count("This run is finished") == 2
    assert len(collect(Path("runs")).conditions) == 2


def test_a_named_folder_goes_on_after_an_edit_and_the_report_says_so(edit, caplog):
    settings = {"level_name": "lab.tasks:task", "agent": "a2c"}
    run(None, 256, "runs/edited", seed=1, **settings)
    edit("tasks", "PAY = 1", "PAY = 10")
    run(None, 512, "runs/edited", seed=1, max_episode_frames=99, **settings)
    assert "have changed: task lab.tasks:task" in caplog.text
    run(None, 512, "runs/new", seed=2, max_episode_frames=99, **settings)
    assert len((collection := collect(Path("runs"))).conditions) == 2
    notes = " ".join(words.notes(Results(collection)))
    assert (
        "of a run: task lab.tasks:task, --max_episode_frames in" in notes and "frame 256" in notes
    )


def folders_of_a_study(identities, **settings):
    conditions = [Condition("only", {})]
    design = Design(
        Config(**QUICK, **settings), conditions, {}, Search(), range(1, 2), Path("runs")
    )
    stored = json.loads(json.dumps({"format": 3, **identities.for_manifest()}))
    (job,) = list_jobs(design, identities := Identities.from_manifest(stored))
    return identities, job.config.logdir


def test_a_study_has_other_runs_after_an_edit_and_its_first_ones_when_that_is_undone(edit):
    identities, first = folders_of_a_study(Identities(), level_name="lab.tasks:task")
    edit("tasks", "PAY = 1", "PAY = 10")
    identities, second = folders_of_a_study(identities, level_name="lab.tasks:task")
    edit("tasks", "PAY = 10", "PAY = 1")
    assert folders_of_a_study(identities, level_name="lab.tasks:task")[1] == first != second


def test_a_parent_that_has_trained_further_has_other_children():
    def hashes():
        return [sources_of(Config(**{x: "parent"})) for x in ("init_from", "branch_from")]

    child = {"level_name": world("Signpost"), "init_from": "parent"}
    run("Signpost", 256, "parent", agent="a2c")
    before, (identities, first) = hashes(), folders_of_a_study(Identities(), **child)
    assert hashes() == before
    run("Signpost", 512, "parent", agent="a2c")
    assert all(old != new for old, new in zip(before, hashes(), strict=True))
    assert folders_of_a_study(identities, **child)[1] != first


@pytest.mark.parametrize(
    "flag",
    [{"precision": "bfloat16"}, {"environments_per_actor": 7}, {"max_episode_frames": 50}]
    + [{"num_actors": 3}, {"evaluation_episodes": 5}],
)
def test_a_flag_that_shapes_the_result_has_a_folder_and_a_condition_of_its_own(flag, tmp_path):
    assert default_logdir(Config(level_name="CartPole-v1", **flag)) != default_logdir(
        Config(level_name="CartPole-v1")
    )
    write_run(tmp_path / "plain", {"a": [0, 1]}, seed=1)
    write_run(tmp_path / "other", {"a": [0, 1]}, seed=2, **flag)
    assert len(collect(tmp_path).conditions) == 2


def test_a_hash_is_the_same_in_every_process():
    script = """
from scalable_agent_v2.resolve.fingerprints import fingerprint
class Mine:
    kinds = {"a", "b", "c"}
    def step(self): return super().step() in {"x", "y", "z"}
print(fingerprint(Mine, lambda: Mine(), "tests.worlds:Match"))
"""
    Path("script.py").write_text(script)
    assert len({finished(program="script.py", PYTHONHASHSEED=x) for x in "12"}) == 1


@pytest.mark.parametrize("name", ["shifted", "crossings", "gymnax", "cw20"])
def test_a_users_name_for_a_task_hides_a_suite_of_that_name(name):
    config = Config(tasks=("Acrobot-v1", name.upper()), task_names={name: "CartPole-v1"})
    assert make_plan(config).config.tasks == ("Acrobot-v1", name)
