"""Resuming, faults and the books that a run keeps."""

import contextlib
import gc
import json
import os
import re
import shutil
import signal
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from scalable_agent_v2 import Config, load_results, train
from scalable_agent_v2.acting.evaluation import Evaluator
from scalable_agent_v2.environments import suites
from scalable_agent_v2.errors import ConfigError, RunError, Stopped, TaskError
from scalable_agent_v2.report import write_report
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.run import display
from scalable_agent_v2.storage import checkpoints
from scalable_agent_v2.storage.folder import RunFolder
from scalable_agent_v2.training.memory import Memory
from tests import worlds
from tests.helpers import PAIR, ROOT, contents, rows, run, saved_frames, weights, world
from tests.policies import Counting

SMALL = {"num_actors": 2, "environments_per_actor": 4, "batch_size": 8, "unroll_length": 5}


@pytest.fixture
def stored():
    """A finished CLEAR run, in a folder with an awkward name."""
    return Path(shutil.copytree(ROOT / "tests/stored_runs/format1/impala", "a <b> [v2] é"))


def test_tasks_switch_on_time_with_bounded_lag_and_nothing_is_left_behind():
    def leftovers():
        gc.collect()
        handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
        return threading.enumerate(), psutil.Process().children(recursive=True), handlers

    before = leftovers()
    tasks = {"one": lambda: worlds.Count(7, "terminated"), "two": worlds.Count}
    settings = {"frames_per_task": 2000, **SMALL}
    settings["method"] = "clear(replay_ratio=1,replay_capacity_frames=10000)"
    held_out = {"endless": lambda: worlds.Count(ending="never")}
    settings |= {"evaluation_tasks": held_out, "max_episode_frames": 30, "test_num_episodes": 37}
    summary = run(None, 4000, tasks=tasks, evaluations_per_phase=4, **settings)
    assert leftovers() == before
    assert [own["final_return"] for own in summary.values()] == [7, 5, 30]
    evaluated = [row for row in rows("evaluation") if row["task"] == "endless"]
    assert [row["frames"] // 500 for row in evaluated] == list(range(9))
    logged = [row["frames"] for row in RunFolder(Path("run")).read_rows()]
    assert logged == sorted(logged)
    assert evaluated[-1]["episodes"] == evaluated[-1]["capped_episodes"] == 37
    last = rows("training")[-1]
    # The first task's 2,000 frames are 400 unrolls.
    offered = 8 * (weights()["updates/count"] + 1)
    assert last["replay_shares"]["one"] * offered == pytest.approx(400, abs=8)
    assert last["replay_shares"]["endless"] == 0 and 0 < last["policy_lag"] <= 4


def test_other_settings_are_refused_by_name_and_the_folder_is_untouched(stored):
    before = contents(stored)
    with pytest.raises(ConfigError, match=r"=0.25\) \(the run has clear\(replay_ratio=0.5,"):
        run(logdir=stored, method="clear(replay_ratio=0.25)")
    with RunFolder(stored).locked(), pytest.raises(ConfigError, match="Another process"):
        run(logdir=stored)
    assert contents(stored) == before


def test_nothing_typed_or_deleted_rewrites_a_finished_run(stored):
    def is_refused(advice, **settings):
        before = contents(stored)
        with pytest.raises(ConfigError, match=advice):
            run(logdir=stored, **settings)
        return contents(stored) == before

    before = contents(stored)
    assert run(logdir=stored, test_num_episodes=3) == RunFolder(stored).read_summary()["tasks"]
    assert contents(stored) == before
    assert is_refused("below the 800 frames", frames=400)
    (stored / "metrics.jsonl").rename("log")
    assert is_refused("is gone or cut short", frames=1600)
    Path("log").rename(stored / "metrics.jsonl")
    for path in sorted((stored / "checkpoints").iterdir(), reverse=True):
        shutil.rmtree(path)
        assert is_refused("up to frame 800, but their checkpoint is gone")
    (stored / "summary.json").unlink()
    assert is_refused("up to frame 800, but their checkpoint is gone")


def test_a_run_extended_without_evaluation_says_which_frame_its_returns_are_of(stored, capsys):
    summary = train(Config(logdir=stored, total_environment_frames=1200, evaluations_per_phase=0))
    assert (summary["evaluated_at_frame"], summary["finished"]) == (800, True)
    assert "from the evaluation at frame 800, not from the last" in capsys.readouterr().out


def test_a_run_without_evaluation_gets_no_measures_and_says_whose_returns_it_shows(
    monkeypatch, capsys
):
    monkeypatch.setattr(display, "_SECONDS_BETWEEN_LINES", 0)
    tasks = "tests.habits:Bandit(pay=1e-6)", "tests.habits:Bandit(good=1)"
    settings = {"frames_per_task": 256, "num_actors": 2, "evaluations_per_phase": 0}
    assert run(None, 8192, tasks=tasks, **settings) == {} and load_results("run").empty
    assert re.search(r"training returns: \S+ \d\.?\d*e-07", capsys.readouterr().out)
    page = write_report(Path("run")).read_text()
    assert "Nothing has been evaluated." in page and "Returns in training" in page
    assert len(Path("run/results.csv").read_text().splitlines()) == 1
    shares = rows("training")[-1]["replay_shares"]  # Phases this short were once skipped.
    assert list(shares.values()) == pytest.approx([0.5, 0.5], abs=0.15)


@pytest.mark.parametrize(
    "settings, advice",
    [
        ({"frames_per_task": 256, "environments_per_actor": 32}, "could be skipped"),
        ({"frames_per_task": 4, "agent": "dqn"}, "could be skipped"),
        ({"probe_task": world("Match(variant=2)"), "probe_after_phases": 9}, "never trained"),
    ],
)
def test_a_task_that_would_never_be_trained_is_refused(settings, advice):
    with pytest.raises(ConfigError, match=advice):
        run(tasks=PAIR, **settings)


def test_a_hang_up_saves():
    def hang_up(row):
        if row["frames"]:
            signal.raise_signal(signal.SIGHUP)

    earlier = signal.signal(signal.SIGHUP, lambda *_: None)  # The tests may run under nohup.
    try:
        with pytest.raises(KeyboardInterrupt, match="SIGHUP"):
            train(Config(level_name=world("Count"), logdir="run", **SMALL), hang_up)
    finally:
        signal.signal(signal.SIGHUP, earlier)
    assert saved_frames() == rows("training")[-1]["frames"] > 0


def test_a_closed_output_saves(monkeypatch):
    def leave(row):
        if row["frames"] and not reader.closed:
            reader.close()
            monkeypatch.setattr("sys.stdout", writer)

    reader, writer = map(os.fdopen, os.pipe(), "rw")
    monkeypatch.setattr(display, "_SECONDS_BETWEEN_LINES", 0)
    with pytest.raises(KeyboardInterrupt, match="SIGPIPE"):
        train(Config(level_name=world("Count"), logdir="run", **SMALL), leave)
    assert saved_frames() == rows("training")[-1]["frames"] > 0
    with contextlib.suppress(BrokenPipeError):
        writer.close()


def test_a_passing_read_error_discards_nothing(stored, monkeypatch):
    (data,) = (stored / "checkpoints" / f"frames-{800:016}").glob("*.data-*")
    before = contents(stored)
    data.rename("data")
    data.mkdir()  # Reading it fails, and gives no wrong bytes.
    with pytest.raises(RunError, match="Nothing was changed; try again"):
        run(frames=1200, logdir=stored)
    data.rmdir()
    Path("data").rename(data)
    assert contents(stored) == before

    def failing_once(path):
        monkeypatch.undo()
        raise tf.errors.DataLossError(None, None, "Unable to open table file: Input/output error")

    folder = RunFolder(stored.absolute())
    monkeypatch.setattr(checkpoints, "_reading", failing_once)
    assert checkpoints.restore(folder, {}, set_aside_damaged=True).frames == 800


def test_weights_are_not_taken_from_a_run_that_saw_other_pixels():
    plan = resolve(Config(level_name="minatar/breakout", logdir="."))
    plan.write_config()
    with pytest.raises(ConfigError, match=r"needs --pixel_std=1\.0"):
        resolve(Config(level_name="minatar/breakout", init_from=".", pixel_std=0.5))


def test_a_folder_of_other_files_is_never_overwritten():
    Path("run").mkdir()
    Path("run/metrics.jsonl").write_text("mine")
    with pytest.raises(ConfigError, match="holds metrics.jsonl"):
        run("Count", 100)
    assert Path("run/metrics.jsonl").read_text() == "mine"


def test_a_newer_format_is_refused(stored):
    document = json.loads((stored / "config.json").read_text())
    (stored / "config.json").write_text(json.dumps(document | {"format": 99}))
    with pytest.raises(ConfigError, match="format 99"):
        run(logdir=stored)


def test_a_damaged_checkpoint_gives_way_and_a_torn_row_is_dropped(stored, capsys):
    older, newest = sorted((stored / "checkpoints").iterdir())
    (data,) = newest.glob("*.data-*")
    data.write_bytes(data.read_bytes()[::-1])
    with (stored / "metrics.jsonl").open("a") as log:
        log.write('{"kind": "trai')
    log = (stored / "metrics.jsonl").read_bytes()
    run(frames=900, logdir=stored)
    assert f"from frame {int(older.name[7:]):,}" in capsys.readouterr().out
    frames = [row["frames"] for row in rows("training", stored)]
    assert frames == sorted(set(frames))
    assert (stored / "checkpoints/damaged/metrics.jsonl").read_bytes() == log


def test_a_run_from_before_an_edit_goes_on_with_a_warning(stored, monkeypatch, caplog):
    run(frames=900, logdir=stored)
    assert "source has changed" not in caplog.text
    monkeypatch.setattr("scalable_agent_v2.storage.folder._source_digest", lambda: "edited")
    run(logdir=stored)
    assert "source has changed" in caplog.text


def test_tensorboard_reads_the_evaluations_of_a_resumed_run_once():
    for frames in (400, 800):
        run("Count", frames, **SMALL)
    events = EventAccumulator("run").Reload().Scalars(f"{world('Count')}/evaluation_return")
    logged = [(row["frames"], row["mean_return"]) for row in rows("evaluation")]
    assert [(event.step, event.value) for event in events] == logged and len(logged) == 3


def test_a_damaged_log_names_its_line(stored):
    (stored / "metrics.jsonl").write_text("?\n" + (stored / "metrics.jsonl").read_text())
    with pytest.raises(RunError, match="Line 1 of"):
        run(frames=900, logdir=stored)


@pytest.mark.parametrize(
    "fault, agent, cause",
    [
        ("raise", "impala", "KeyError: 'the door is locked'"),
        ("nan_reward", "a2c", "reward is NaN"),
        ("nan_observation", "dqn", "observation holds NaN"),
        ("shape", "dqn", r"shape \(3,\)"),
        ("exit", "a2c", "ended with status 3"),
    ],
)
def test_a_faulty_environment_is_named_after_a_save(fault, agent, cause):
    with pytest.raises(TaskError, match=f"Faulty.* failed in actor 0: .*{cause}"):
        settings = {"num_actors": 1} if agent == "impala" else {}
        # Or the fault would come before training, in random play.
        settings |= {"normalize_observations": False, "rescale_tasks": False}
        run(f"Faulty(fault={fault})", 10**6, agent=agent, evaluations_per_phase=0, **settings)
    assert saved_frames() > 0


def test_a_fault_in_an_evaluation_beside_training_is_named_after_a_save():
    class FailsAfterTheFirstEvaluation(worlds.Count):
        def reset(self, **options):
            log = Path("run/metrics.jsonl")
            if log.exists() and log.stat().st_size:
                raise KeyError("the door is locked")
            return super().reset(**options)

    held_out = {"late": FailsAfterTheFirstEvaluation}
    with pytest.raises(TaskError, match="late failed in evaluator .*the door is locked"):
        run("Count", 10**6, evaluations_per_phase=1000, evaluation_tasks=held_out, **SMALL)
    assert 1000 <= saved_frames() < 10**6


@pytest.mark.slow
def test_a_slow_evaluation_plays_the_weights_of_its_own_frame():
    """A run that ends at that frame has nothing else to play."""
    settings = {"deterministic": True, "learning_rate_schedule": "constant", "learning_rate": 0.01}
    settings |= {"evaluation_episodes": 200, "test_num_episodes": 200, **SMALL}
    settings |= {"evaluation_tasks": {"slow": lambda: worlds.Match(sleep=0.005)}}
    run("Match", 400, "short", **settings)
    run("Match", 1200, "long", evaluations_per_phase=3, **settings)
    short, long = rows("evaluation", "short"), rows("evaluation", "long")
    assert long[:4] == short and long[-1]["mean_return"] > short[-1]["mean_return"]


@pytest.mark.parametrize(("fault", "workers"), [("hang", 1), ("exit", 1), ("exit", 2)])
def test_a_lost_worker_is_replaced(fault, workers, caplog):
    task = f"Faulty(fault={fault},marker=once)"
    settings = SMALL | {"evaluations_per_phase": 0, "normalize_observations": False}
    run(task, 2000, environment_timeout_seconds=3, workers_per_actor=workers, **settings)
    assert saved_frames() >= 2000 and "Starting another process (1 of 3)" in caplog.text


@pytest.mark.parametrize("agent", ["impala", "td3"])
def test_a_gradient_that_is_not_finite_reaches_no_checkpoint(agent):
    task = world("Faulty(fault=huge,continuous=True)")
    settings = SMALL if agent == "impala" else {"warmup_frames": 0}
    config = Config(
        level_name=task,
        agent=agent,
        logdir="run",
        checkpoint_seconds=1e-3,
        evaluations_per_phase=0,
        rescale_tasks=False,
        **settings,
    )
    with pytest.raises(RunError, match="not finite"):
        train(config)
    assert all(np.isfinite(x).all() for name, x in weights().items() if name != "replay/npz")


def test_training_goes_on_during_an_evaluation_and_the_log_stays_in_order(monkeypatch):
    """The first evaluation cannot end before the third update."""
    monkeypatch.setattr("scalable_agent_v2.run.loop._SECONDS_BETWEEN_ROWS", 0)
    evaluate, shown, may_end = Evaluator._evaluate, [], threading.Event()

    def show(_, row):
        shown.append(row["kind"])
        if len(shown) == 3:
            may_end.set()

    monkeypatch.setattr("scalable_agent_v2.run.display.ProgressDisplay.show", show)
    monkeypatch.setattr(Evaluator, "_evaluate", lambda *x: may_end.wait(60) and evaluate(*x))
    run("Count", 3000, agent="a2c")
    logged = RunFolder(Path("run")).read_rows()
    assert shown[:3] == ["training"] * 3 and len(logged) == len(shown)
    assert logged[0]["kind"] == "evaluation" and logged == sorted(logged, key=lambda x: x["frames"])


def test_a_run_that_is_stopped_before_its_first_evaluation_ends_begins_anew(monkeypatch):
    def interrupted(*_):
        time.sleep(1)
        raise Stopped

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Evaluator, "_evaluate", interrupted)
        run("Count", 3000, agent="a2c")
    assert not RunFolder(Path("run")).saved_frames()
    run("Count", 3000, agent="a2c")
    assert rows("evaluation")[0]["frames"] == 0 and rows("training")[0]["frames"] <= 256


def test_tasks_that_are_evaluated_together_keep_their_own_counts_and_states(monkeypatch):
    """Each step pays 1. An LSTM's state must follow its row while others drop out."""
    together = suites.OF_GYM._replace(evaluated_together=3, most_evaluated=3)
    monkeypatch.setattr(suites, "OF_GYM", together)
    monkeypatch.setattr("scalable_agent_v2.backend.startup.usable_cores", lambda: 2)
    lengths = {world(f"Count(length={length})"): length for length in (2, 9, 4)}
    plan = resolve(Config(tasks=list(lengths), evaluation_episodes=7))

    with contextlib.closing(Evaluator(plan, plan.options, Counting(), threading.Event())) as own:
        played = own.start(0, "ordinary").result()
        assert len(own._groups) == 1
    assert {k: [x.raw_return for x in v] for k, v in played.items()} == {
        name: [length] * 7 for name, length in lengths.items()
    }


@pytest.mark.parametrize("agent", ["impala", "a2c"])
def test_a_phase_ends_before_anything_is_learned_from_the_next_task(agent, monkeypatch):
    """Its end falls early in a round. Methods take their Fisher or retrain in its last updates."""
    offered, offer = {}, Memory.offer

    def watched(memory, first_number, annotated, tasks, frame, random):
        offered[frame] = set(tasks)
        offer(memory, first_number, annotated, tasks, frame, random)

    monkeypatch.setattr(Memory, "offer", watched)
    settings = {"environments_per_actor": 4, "unroll_length": 5, "evaluations_per_phase": 0}
    settings |= {"num_actors": 1, "batch_size": 4} if agent == "impala" else {}
    run(None, 90, tasks=PAIR, frames_per_task=45, agent=agent, method="agem", **settings)
    assert [offered[frame] for frame in range(0, 100, 20)] == [{0}, {0}, {0}, {1}, {1}]
