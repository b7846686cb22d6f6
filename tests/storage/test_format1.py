"""What format 1's release stored opens whole."""

import contextlib
import json
import os
import shutil
import sqlite3
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import zstandard

from flags.definitions import parse
from flags.main import exit_status
from scalable_agent_v2 import Config, agents
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve.plans import make_plan
from scalable_agent_v2.settings.method_text import method_names
from scalable_agent_v2.storage import checkpoints
from scalable_agent_v2.storage.folder import RunFolder
from scalable_agent_v2.study.identity import Identities
from scalable_agent_v2.study.jobs import design_of, find_study, list_jobs
from tests.helpers import ROOT, contents, golden, run, saved_frames, weights

STORED = ROOT / "tests" / "stored_runs"
FIXTURES = sorted(STORED.glob("format*/*"))
METHODS = {"anchor": "anchor", "impala": "clear", "ewc": "ewc", "teacher": "clear,teacher,ewc"}
each_run = pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
# Some of each fixture's names, with the position that f70694e gave to them.
POSITIONS = {
    "anchor": {
        "policy/encoder/vector_torso/1/kernel": "policy/2",
        "policy/value_encoder/vector_torso/1/kernel": "policy/6",
        "optimizer/momentum/value_encoder/vector_torso/1/kernel": "optimizer/1",
        "optimizer/mean_square/encoder/vector_torso/0/kernel": "optimizer/12",
        "method/teacher/network/policy_head/linear/kernel": "teacher/8",
        "method/absent_cloning/centre": "absence/1",
    },
    "ewc": {
        "optimizer/mean_square/encoder/vector_torso/0/kernel": "optimizer/0",
        "target/baseline_head/bias": "target/11",
        "method/ewc/anchors/encoder/vector_torso/0/kernel": "ewc/0",
        "method/ewc/importances/encoder/vector_torso/0/kernel": "ewc/12",
        "method/ewc/fisher_sums/encoder/vector_torso/0/kernel": "ewc/24",
    },
    "td3": {"target/actor/head/kernel": "target/4", "critics/1/1/kernel": "critics/10"},
}


@each_run
def test_every_stored_tensor_reaches_its_name(fixture):
    shutil.copytree(fixture, "run")
    before, plan = weights(), make_plan(Config(logdir="run"))
    module = agents.module_of(plan.config.agent)
    policy = module.make_policy(plan.config, plan.spec)
    items = {"policy": policy.named_variables}
    items |= module.make_agent(plan, policy, threading.Event()).checkpoint_items()
    checkpoints.save(RunFolder(Path("new")), items, checkpoints.restore(plan.folder, items))
    after = weights("new")
    assert not [name for name in after if "unnamed" in name]
    assert after.pop("format") == 2 and after.pop("boundary/unannounced", -1) == -1
    old, new = (sorted(np.asarray(x).tobytes() for x in each.values()) for each in (before, after))
    assert old == new
    for name, position in POSITIONS.get(fixture.name, {}).items():
        np.testing.assert_array_equal(after[name], before[position])


@each_run
def test_a_stored_run_tests_exports_and_goes_on_with_its_method_and_its_replay(fixture):
    shutil.copytree(fixture, "run")
    folder, start = RunFolder(Path("run")), saved_frames()
    before, old_rows, old = contents(folder.path), folder.read_rows(), folder.read_document()
    assert exit_status(["--mode=test", "--logdir=run", "--test_num_episodes=2"]) == 0
    assert exit_status(["--mode=export", "--logdir=run", "--export_path=model"]) == 0
    assert contents(folder.path) == before
    counters = sorted(x for x in weights().values() if np.ndim(x) == 0 and type(x) is np.int64)
    run(frames=start + 1)
    assert start < saved_frames() < 1.5 * start and folder.read_rows()[: len(old_rows)] == old_rows
    new, saved = folder.read_document(), weights()
    assert method_names(new["method"]) == METHODS.get(fixture.name, "none") and new["format"] == 2
    changed = {name for name in old if old[name] != new[name]}
    assert changed <= {
        "format",
        "logdir",
        "total_environment_frames",
        "versions",
        "spec",
        "precision",
    }
    assert folder.read_spec() == RunFolder(fixture).read_spec()  # Written with today's fields.
    counted = [x for name, x in saved.items() if name.endswith(("count", "calls", "updates"))]
    assert min(counted) > min(counters) > 0
    if "replay/npz" in saved:
        assert len(saved["replay/npz"]) > 1000
    if folder.replay.exists():  # Old rows and new ones lie side by side.
        with contextlib.closing(sqlite3.connect(folder.replay)) as replay:
            sizes = {
                len(zstandard.decompress(x)) for (x,) in replay.execute("SELECT data FROM unrolls")
            }
        assert max(sizes) - min(sizes) == 4 * 4


class Killed(BaseException):
    pass


@pytest.mark.slow
def test_a_kill_before_any_rename_of_the_migration_loses_nothing(monkeypatch):
    """Every file of a run changes by a rename, or by a transaction of SQLite."""

    def dying(rename):
        def counted(*paths):
            if not next(lives):
                raise Killed
            return rename(*paths)

        return counted

    for survived in range(4):
        shutil.copytree(STORED / "format1/anchor", logdir := f"{survived}")
        lives = iter([True] * survived + [False] * 9)
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(os, "replace", dying(os.replace))
            patch.setattr(os, "rename", dying(os.rename))
            run(frames=900, logdir=logdir)
        assert saved_frames(logdir) >= 800
        run(frames=1000, logdir=logdir)
        assert weights(logdir)["optimizer/count"] == saved_frames(logdir) // 16


def test_variables_that_change_places_keep_their_values_and_another_network_is_refused():
    a, b, folder = tf.Variable([1.0]), tf.Variable([2.0]), RunFolder(Path())
    checkpoints.save(folder, {"policy": {"a": a, "b": b}}, checkpoints.Moment(5, 0))
    checkpoints.restore(folder, {"policy": {"b": a, "a": b}})
    assert (a.numpy(), b.numpy()) == (2, 1)
    for other in ({"a": a}, {"a": a, "b": b, "c": b}, {"a": a, "b": tf.Variable([1.0, 2.0])}):
        with pytest.raises(ConfigError, match="another network: policy/[bc] is"):
            checkpoints.restore(folder, {"policy": other}, set_aside_damaged=True)


@pytest.mark.parametrize(
    "case", golden("studies")["cases"], ids=lambda x: f"{x['study']} {x['flags']}"
)
def test_a_built_in_study_finds_its_folders(case):
    identities = Identities.from_manifest({"format": 1, "runs": case["runs"]})
    given = parse(case["flags"].split())[1]
    jobs = list_jobs(design_of(find_study(case["study"])[1], given, 1), identities)
    jobs = [job for job in jobs if job.condition != "modules"]  # It came later.
    assert [{"condition": x.condition, "folder": x.folder.path.name} for x in jobs] == case["runs"]


def test_a_study_goes_on_with_the_learners_that_it_began_with(capsys):
    shutil.copytree(STORED / "study1", ".", dirs_exist_ok=True)
    done = {folder: contents(folder) for folder in Path("runs").glob("impala-*")}
    assert exit_status(["--study=games.toml", "--seeds=1"]) == 0
    said = capsys.readouterr().out
    assert "3 runs, 2 of them finished" in said
    assert done == {folder: contents(folder) for folder in done}
    runs = json.loads(Path("runs/games/study.json").read_text())["runs"]
    configs = [RunFolder(Path("runs", each["folder"])).read_config() for each in runs]
    ran = [(method_names(config.method), config.optimizer) for config in configs]
    assert ran == [("none", "adam"), ("clear", "adam"), ("anchor", "muon")]
    differing = said.partition("the conditions differ:\n")[2].splitlines()[0].split()
    assert {"entropy_cost", "optimizer", "relative_losses", "boredom_noise"} < {*differing}
    assert "learning_rate" not in differing
    assert exit_status(["--study=games.toml", "--seeds=2", "--dry_run"]) == 0
    assert "6 runs, 3 of them finished" in capsys.readouterr().out
