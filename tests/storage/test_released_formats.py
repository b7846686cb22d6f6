"""What each release stored opens whole."""

import contextlib
import json
import os
import re
import shutil
import sqlite3
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import zstandard

from flags.main import exit_status
from scalable_agent_v2 import Config
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve.plans import make_plan
from scalable_agent_v2.settings.method_text import method_names, read_methods
from scalable_agent_v2.storage import checkpoints, migrations
from scalable_agent_v2.storage.folder import FORMAT, RunFolder
from scalable_agent_v2.training.trainer import make_trainer
from tests.helpers import ROOT, contents, run, saved_frames, weights
from tests.storage.acting import behaviour_of

STORED = ROOT / "tests" / "stored_runs"
FIXTURES = sorted(STORED.glob("format*/*"))
METHODS = {"anchor": "anchor", "impala": "clear", "ewc": "ewc", "teacher": "clear,teacher,ewc"}
METHODS |= {"minatar": "clear", "modules": "modules", "packnet": "packnet", "clonex": "clonex"}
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
    policy = plan.make_policy()
    items = {"policy": policy.named_variables}
    items |= make_trainer(plan, policy, threading.Event()).state
    checkpoints.save(RunFolder(Path("new")), items, checkpoints.restore(plan.folder, items))
    after = weights("new")
    assert not [name for name in after if "unnamed" in name]
    assert after.pop("format") == FORMAT
    assert not any(after.pop(x).any() for x in list(after) if x.startswith("optimizer_resets/"))
    if after.pop("method/ewc/observed", None) is not None:  # Its penalty has lost a factor of ½.
        after |= {name: 2 * x for name, x in after.items() if "ewc/importances/" in name}
    for name in [x for x in after if "/teachers/" in x]:  # ClonEx's one copy teaches each task.
        former = re.sub(r"teachers/\d+", "old", name)
        np.testing.assert_array_equal(after.pop(name), before[former])
        after[former] = before[former]
    if "method/clonex/has_teacher" in after:
        after["method/clonex/has_head"] = after.pop("method/clonex/has_teacher")
    if before.pop("format", None):
        before = {name: x for name, x in before.items() if not migrations.is_obsolete(name, 2)}
        np.testing.assert_equal(after, before)
        return
    assert after.pop("boundary/unannounced", -1) == -1
    old, new = (sorted(np.asarray(x).tobytes() for x in each.values()) for each in (before, after))
    assert old == new
    for name, position in POSITIONS.get(fixture.name, {}).items():
        np.testing.assert_array_equal(after[name], before[position])


@each_run
def test_a_stored_run_acts_as_it_did(fixture):
    recorded = json.loads((STORED / f"behaviour{fixture.parent.name[6]}.json").read_text())
    for task, now in behaviour_of(fixture).items():
        then = recorded[fixture.name].pop(task)
        np.testing.assert_allclose(now["parameters"], then["parameters"], rtol=1e-3, atol=1e-5)
        np.testing.assert_allclose(now["actions"], then["actions"], atol=1e-4)
    assert not recorded[fixture.name]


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
    assert (
        method_names(new["method"]) == METHODS.get(fixture.name, "none") and new["format"] == FORMAT
    )
    then, now = RunFolder(fixture).read_config().given(), folder.read_config().given()
    for each in (then, now):  # A migration may list a method's settings in another order.
        each["method"] = read_methods(each["method"])
    changed = {name for name in then | now if then.get(name) != now.get(name)}
    assert changed <= {"logdir", "total_environment_frames", "keep"}
    assert not folder.read_config().policy_average and not folder.read_config().layer_norm
    assert folder.read_spec() == RunFolder(fixture).read_spec()  # Written with today's fields.
    counted = [x for name, x in saved.items() if name.endswith(("count", "calls", "updates"))]
    if old["format"] == 1:
        assert min(counted) > min(counters) > 0
    else:  # Some of these runs' methods reset counters of their own at a phase's end.
        name = "updates/count" if "updates/count" in saved else "optimizer/count"
        assert saved[name] > weights(fixture)[name] > 0
    if "replay/npz" in saved:
        assert len(saved["replay/npz"]) > 1000
    if folder.replay.exists() and old["format"] == 1:  # Old rows and new ones lie side by side.
        with contextlib.closing(sqlite3.connect(folder.replay)) as replay:
            sizes = {
                len(zstandard.decompress(x)) for (x,) in replay.execute("SELECT data FROM unrolls")
            }
        assert max(sizes) - min(sizes) == 4 * 4


def test_a_report_says_that_the_method_has_changed_also_after_the_run_went_on(capsys):
    shutil.copytree(STORED / "format2/packnet", "run")
    for frames in (saved_frames() + 1, None):
        assert exit_status(["--mode=report", "--logdir=run"]) == 0
        assert "another algorithm" in capsys.readouterr().out
        assert frames is None or run(frames=frames)
    assert RunFolder(STORED / "format2/modules").read_former_method() is None


@pytest.mark.parametrize(
    "method",
    [
        "l2(cost=1.0),mas(cost=0.1),ewc_per_task(cost=1.0,decay=1.0),redo(period=2,threshold=0.1)",
        "progress_and_compress(cost=10.0,decay=0.9,compress_share=0.3)",
        "agem(replay_ratio=0.25,replay_capacity_frames=400),shrink_and_perturb(period=2,share=0.1)",
    ],
)
def test_the_state_of_a_changed_method_goes_on_as_firm_as_it_was(method):
    """No fixture has these methods, so their state is written as format 2 named it."""
    shutil.copytree(STORED / "format2/minatar", "run")
    folder, stored = RunFolder(Path("run")), weights()
    Path("run/config.json").write_text(json.dumps(folder.read_document() | {"method": method}))
    of_policy = {x[7:]: value for x, value in stored.items() if x.startswith("policy/")}
    if has_penalties := "l2" in method:
        lists = "l2/anchors mas/anchors mas/importances mas/sums ewc_per_task/anchors"
        lists += " ewc_per_task/importances ewc_per_task/fisher_sums"
        stored |= {
            f"method/{x}/{k}": 0 * w + 3 for x in lists.split() for k, w in of_policy.items()
        }
        stored |= {"method/l2/has_anchors": np.float32(1), "method/redo/recycled": np.float32(5)}
        stored["boundary/unannounced"] = np.int64(-1)
    elif "compress" in method:
        own, lists = "method/progress_and_compress", "anchors importances fisher_sums active"
        stored |= {f"{own}/{x}/{k}": 0 * w + 3 for x in lists.split() for k, w in of_policy.items()}
        stored |= {f"{own}/compressing/{x}": np.float32(0) for x in ("is_on", "length")}
        stored["boundary/unannounced"] = np.int64(-1)
    stored["seconds"] = np.float64(1)
    prefix = str(folder.checkpoint(start := saved_frames()) / "variables")
    slices = {"shape_and_slices": [""] * len(stored), "tensors": list(stored.values())}
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=list(stored), **slices)
    plan = make_plan(Config(logdir="run"))
    trainer = make_trainer(plan, plan.make_policy(), threading.Event())
    checkpoints.restore(folder, trainer.state)
    if has_penalties:
        l2, mas, ewc, _ = trainer.learner.hooks.methods
        trainer.learner.hooks.end_phase(plan.clock_at(0, 0, 1))
        assert l2.phases == 0.5 + 1  # The stored phase, at its factor of ½, and the one that ended.
        np.testing.assert_allclose(mas.importances[0], 3 + 1)  # Its sums had a mean of 1.
        np.testing.assert_allclose(ewc.importances[0], (3 + 1) / 2)
    elif "compress" in method:
        np.testing.assert_allclose(trainer.learner.hooks.methods[0].importances[0], 3)
    else:
        agem, shrinking = plan.methods
        assert (agem.replay_ratio, agem.past_batch_size, shrinking.noise) == (0, 32, 0.1)
    run(frames=start + 1)
    assert saved_frames() > start and folder.read_former_method() == method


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
    "name, widths", [("minatar", (128, None)), ("images_and_vectors", (128, 8)), ("ppo", (8, None))]
)
def test_a_run_of_format2_reads_as_wide_as_it_really_is(name, widths):
    config = RunFolder(STORED / "format2" / name).read_config()
    assert (config.hidden_size, config.vector_hidden_size) == widths


def test_a_branch_and_a_new_run_begin_from_a_stored_one():
    stored = STORED / "format2"
    run(None, 480, "branch", branch_from=stored / "clonex", checkpoint="phase:1")
    assert weights("branch")["updates/count"] == 480 // 16
    sizes = {"frames_per_task": 1280, "evaluations_per_phase": 0, "learning_rate": 0}
    run(None, 640, "new", level_name="sequential", init_from=stored / "minatar", **sizes)
    name = "policy/encoder/image_torsos/0/1/kernel"
    np.testing.assert_array_equal(weights("new")[name], weights(stored / "minatar")[name])


def upgraded_study(version, *edits):
    """Copies a stored study, and rewrites its removed flags as CHANGELOG.md says."""
    shutil.copytree(STORED / f"study{version}", ".", dirs_exist_ok=True)
    text = Path("games.toml").read_text()
    for old, new in edits:
        text = text.replace(old, new)
    Path("games.toml").write_text(text)
    return {folder: contents(folder) for folder in Path("runs").glob("impala-*")}


def configs_of_study(seed, folder="runs/games"):
    runs = json.loads(Path(folder, "study.json").read_text())["runs"]
    configs = [RunFolder(Path("runs", each["folder"])).read_config() for each in runs]
    return [config for config in configs if config.seed == seed]


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_study_is_reported_as_it_lies(version, capsys):
    upgraded_study(version)
    assert exit_status(["--mode=report", "--logdir=runs/games"]) == 0
    assert re.search(r"default +(anchor|modules)\(", capsys.readouterr().out)


def test_a_study_of_format1_keeps_its_runs_and_their_learners(capsys):
    edits = ("replay_ratio = 0", 'method = "none"'), ("teacher_tau = 0", 'method = "clear"')
    done = upgraded_study(1, *edits)
    assert exit_status(["--study=games.toml", "--seeds=1"]) == 0
    said = capsys.readouterr().out
    assert "3 runs, 2 of them finished" in said
    assert done == {folder: contents(folder) for folder in done}
    ran = [(method_names(x.method), x.discounting) for x in configs_of_study(11)]
    assert ran == [("none", 0.97), ("clear", 0.98), ("anchor", 0.97)]
    differing = said.partition("the conditions differ:\n")[2].splitlines()[0].split()
    assert {"entropy_cost", "discounting", "policy_average"} < {*differing}
    assert "learning_rate" not in differing
    assert exit_status(["--study=games.toml", "--seeds=2", "--dry_run"]) == 0
    assert "6 runs, 3 of them finished" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("stored", "given", "is_same"),
    [
        ("anchor(replay_ratio=0.5,value_cloning_cost=0.005,keeps_fresh=False)", "anchor", True),
        ("anchor(replay_ratio=0.5,keeps_fresh=False)", "Anchor(replay_ratio=0.5)", True),
        ("anchor(replay_ratio=0.5,keeps_fresh=False)", "anchor(replay_ratio=0.33)", False),
        ("anchor(keeps_fresh=False)", "anchor(keeps_fresh=True)", False),
        ("anchor(replay_ratio=0.25)", "anchor", False),
        ("ewc(cost=0.1,decay=0.9)", "ewc", True),  # MinAtar has a cost of its own today.
        ("ewc(cost=0.1,decay=0.9)", "ewc(cost=10)", False),
        ("clonex(cost=10)", "clonex", True),
        ("ewc", "ewc,l2", False),
    ],
)
def test_a_stored_method_is_recognised_if_only_its_defaults_have_changed(stored, given, is_same):
    stored_text, today = (
        make_plan(Config(level_name="sequential", method=text)).config.method
        for text in (stored, given)
    )
    assert migrations.is_same_but_for_defaults(stored_text, today, given) == is_same


def test_a_study_of_format2_keeps_its_runs_and_adds_a_seed_with_their_settings(capsys):
    of_modules = "num_modules", 'method = "modules"\nnum_modules'
    done = upgraded_study(2, ('"ewc"\newc_cost = 3', '"ewc(cost=3)"'), of_modules)

    def said(*flags):
        assert exit_status(["--study=games.toml", "--seeds=2", *flags]) == 0
        return capsys.readouterr().out

    assert "2 runs, 0 of them finished" in said("--learning_rate=0.1", "--dry_run")
    assert "2 runs, 1 of them finished" in said("--conditions=default")
    (folder,) = Path("runs").glob("games-????????")  # The whole study keeps its own report.
    (old,), (new,) = (configs_of_study(seed, folder) for seed in (11, 12))
    assert old.changed(seed=12).learning_settings() == new.learning_settings()
    assert (new.hidden_size, new.layer_norm, method_names(new.method)) == (128, False, "modules")
    assert len(configs_of_study(11)) == 3
    whole = said("--dry_run")
    assert "2 runs, 2 of them finished" in whole and "6 runs, 4 of them finished" in whole
    assert done == {folder: contents(folder) for folder in done}
