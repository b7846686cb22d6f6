"""A user's method: what it is told, what is saved and logged, and how its faults are named."""

import inspect
import json
import shutil
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pytest

from flags.main import exit_status
from scalable_agent_v2 import Config, Method, load_policy, train
from scalable_agent_v2.errors import ConfigError, RunError
from scalable_agent_v2.methods import setting
from scalable_agent_v2.report import write_report
from tests.helpers import PAIR, ROOT, contents, rows, run, saved_frames, weights, world
from tests.methods import samples
from tests.pinned import fixed_learner

TINY = {"tasks": PAIR, "frames_per_task": 320, "unroll_length": 4, "environments_per_actor": 8}
TINY |= {"evaluations_per_phase": 0}
SMALL = TINY | {"num_actors": 1, "batch_size": 8}  # Ten updates a phase.


def own(*names):
    return ",".join(f"tests.methods.samples:{name}" for name in names)


def place_of(name):
    lines, first = inspect.getsourcelines(getattr(samples, name))
    (line,) = (first + i for i, text in enumerate(lines) if text.endswith("# here\n"))
    return rf"{own(name)}.*samples.py, line {line}\)"


def test_settings_are_read_by_their_annotations_and_a_subclass_may_change_a_default():
    method = samples.EveryHook(Flavour="SWEET", limit="1e3", is_on="no")
    assert str(method) == own("EveryHook(flavour='Sweet',sizes=(2, 3),limit=1000.0,is_on=False)")
    assert samples.GentleClear().policy_cloning_cost == 0.001
    for wrong in ({"flavour": "salt"}, {"sizes": np.ones(2)}, {"limit": "nan"}):
        with pytest.raises(ConfigError, match=f"{next(iter(wrong))} is"):
            samples.EveryHook(**wrong)
    with pytest.raises(TypeError, match="must not have a constructor"):
        type("Mine", (Method,), {"__init__": lambda self, cost=1: None})


@pytest.mark.parametrize("settings", [SMALL, TINY | {"agent": "a2c"}], ids=["impala", "a2c"])
def test_each_method_sees_only_what_it_is_told_and_each_boundary_once_across_resumes(settings):
    for frames in (320, 480, 700):  # It stops at a boundary, and within a phase.
        run(None, frames, method=own("Witness", "OfBoundaries", "OfTasks"), **settings)
    last = rows("training")[-1]
    shown = {name: value for name, value in last.items() if "/" in name}
    assert shown == {"boundaries/left": 9, "task/left": 9, "task/task": 0}
    assert Path("boundaries.txt").read_text() == "320 0\n640 1\n"
    assert json.loads(Path("run/summary.json").read_text())["told"] == "task"


def test_a_phase_is_evaluated_before_its_end_is_announced():
    settings = SMALL | {"frames_per_task": 8000, "evaluations_per_phase": 1, "learning_rate": 0.01}
    run(None, 8100, method=own("ForgetAtBoundaries"), reward_scale=1, **settings)
    _, at_the_boundary, after = (x for x in rows("evaluation") if x["task"] == PAIR[0])
    assert at_the_boundary["mean_return"] > 0.7 and after["mean_return"] < 0.5


def test_state_is_saved_by_name_and_terms_are_logged_and_plotted():
    class InANotebook(Method):
        level: float = setting(1.0, low=0)

        def after_update(self, statistics, clock):
            return {"my_level": self.level}

    method = ["clear", samples.EveryHook(), InANotebook(level=7)]
    for frames in (320, 640):
        summary = train(Config(method=method, total_environment_frames=frames, **SMALL))
    logdir, group = summary["logdir"], "method/every_hook"
    saved = weights(logdir)
    assert saved[f"{group}/counts/steps"] == 640 and saved[f"{group}/layer/kernel"].all()
    assert [x for name, x in saved.items() if name.startswith(f"{group}/unnamed/")] == [20]
    first, now = (saved[f"{x}/policy_head/linear/kernel"] for x in (f"{group}/start", "policy"))
    assert first.any() and np.abs(first).max() < 0.005 < np.abs(now).max()
    assert summary["method"].endswith(":InANotebook(level=7.0)")
    assert rows("training", logdir)[-1].keys() >= {"probe", "size", "my_level"}
    page = write_report(Path(logdir)).read_text()
    assert ">my level<" in page and ">probe<" in page and "InANotebook(level=7.0)" in page


def test_the_replay_keeps_the_highest_keys_across_a_resume():
    for frames in (640, 960, 1280):
        run(None, frames, method=f"replay(replay_capacity_frames=40),{own('KeepRecent')}", **SMALL)
    assert rows("training")[-1]["replay_shares"] == {PAIR[0]: 0, PAIR[1]: 1}
    ids, keys = zip(
        *sqlite3.connect("run/replay.sqlite").execute("SELECT id, key FROM unrolls"), strict=True
    )
    assert ids == keys and max(ids) >= 8 * 40 - 1


@pytest.mark.parametrize("optimizer", ["adam", "muon", "rmsprop"])
def test_a_reset_also_resets_the_optimizer_of_those_weights_alone(optimizer):
    method = "examples.own_method:ResetHeads(period=2)"
    learner, batch, clock = fixed_learner(method=method, optimizer=optimizer)
    first = {name: slot.numpy() for name, slot in learner.state["optimizer"].items()}
    for update in range(2):
        learner.update(batch, 0.1, clock._replace(updates=np.int64(update)))
    is_new = {name: np.all(x == first[name]) for name, x in learner.state["optimizer"].items()}
    assert is_new == {name: "_head/" in name for name in first}


@pytest.mark.parametrize(
    "name, cause",
    [
        ("RaisesInBuild", "AttributeError"),
        ("RaisesInAHelper", "ZeroDivisionError"),
        ("BranchesInPython", "tf.cond"),
        ("ScalarLoss", r"must have \[T, B\] = \(4, 8\); a scalar belongs in penalty"),
        ("VectorPenalty", r"shape \(3,\)"),
        ("BarePenalty", "Return {'a_name': tensor}"),
        ("TakenName", "already has 'frames'"),
        ("DropsAGradient", "a tensor in each place"),
        ("CountsInPython", "changes self.count in Python"),
        ("MakesAVariable", "Make each in build"),
        ("Misspelt", "Rename it penalty"),
        ("DrawsItself", "nothing calls sample"),
        ("NotTold", "told ="),
        ("Idle", "has no hook"),
    ],
)
def test_a_fault_that_tracing_finds_is_named_before_anything_is_written(name, cause):
    with pytest.raises(ConfigError, match=f"{place_of(name)}: .*{cause}"):
        run(None, 640, method=own(name), **SMALL)
    assert not contents(Path("run"))


def test_further_updates_must_be_a_whole_number():
    with pytest.raises(ConfigError, match=f"{place_of('HalfAnUpdate')}: .*a whole number"):
        run(None, 640, method=own("HalfAnUpdate"), **TINY | {"agent": "dqn"})


@pytest.mark.parametrize(
    "name, cause, agent",
    [
        ("NanPenalty", "'mine' or its gradient is NaN", "impala"),
        ("NanSlope", "'mine' or its gradient is NaN", "a2c"),
        ("NanGradient", "NaN or infinity into the list of gradients", "impala"),
        ("NanWeights", "left NaN", "impala"),
        ("FailingOp", r"is not in \[0, 1\)", "impala"),
        ("RaisesAtABoundary", "the door is locked", "impala"),
        ("WrongKeys", r"shape \(5, 8\), and must have \(8,\)", "impala"),
    ],
)
def test_a_later_fault_is_named_and_reaches_no_checkpoint(name, cause, agent):
    settings = (SMALL if agent == "impala" else TINY) | {"agent": agent, "checkpoint_seconds": 1e-6}
    with pytest.raises(RunError, match=f"{place_of(name)}: .*{cause}"):
        run(None, 640, method=own(name), **settings)
    assert saved_frames() >= 160 and all(np.isfinite(x).all() for x in weights().values())


def test_a_run_outlives_its_methods_module_and_notices_an_edit(monkeypatch, capsys, caplog):
    def rewrite(source):
        sys.modules.pop("mine", None)
        Path("mine.py").write_text(source)

    source = (ROOT / "examples/own_method.py").read_text()
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    rewrite(source)
    monkeypatch.syspath_prepend(Path.cwd())
    run(None, 64, method="mine:PullToStart", **SMALL)
    before, more = contents(Path("run")), ["--logdir=run", "--total_environment_frames=128"]
    for edited, advice in [
        (
            source.replace("self.start", "self.first"),
            "first/encoder/vector_torso/0/kernel is missing",
        ),
        (source.replace("cost", "weight"), "has no setting 'cost'"),
        ("import numpy\nnumpy.nothing\n", "mine.py, line 2"),
    ]:
        rewrite(edited)
        assert exit_status(more) == 2 and advice in capsys.readouterr().err
    assert "have changed: method mine:PullToStart" in caplog.text
    rewrite("")
    Path("mine.py").unlink()
    assert exit_status(more) == 2
    assert "Method mine:PullToStart cannot be imported" in capsys.readouterr().err
    assert contents(Path("run")) == before
    shutil.copytree("run", "copy")
    for mode in ("test", "export", "report"):
        assert exit_status([f"--mode={mode}", "--logdir=copy"]) == 0
    assert "mine:PullToStart(cost=0.01)" in capsys.readouterr().out
    assert load_policy("run").act(np.zeros(5)) in range(4)


def test_a2c_takes_a_penalty():
    settings = {"agent": "a2c", "learning_rate": 0.01, "evaluations_per_phase": 0}
    moved = []
    for cost in (0, 1000):
        run(
            "Match",
            8000,
            f"{cost}",
            method=f"examples.own_method:PullToStart(cost={cost})",
            **settings,
        )
        saved, name = weights(f"{cost}"), "policy_head/linear/kernel"
        moved.append(
            np.abs(saved[f"policy/{name}"] - saved[f"method/pull_to_start/start/{name}"]).mean()
        )
    assert (
        moved[1] < moved[0] / 10 and world("Match") in rows("training", "0")[-1]["episode_returns"]
    )
