"""Each suite through the whole loop. Those whose engine is not installed are skipped."""

import collections
import contextlib
import importlib.util
import runpy
import sys
import tempfile
import threading
import types
from pathlib import Path

import numpy as np
import pytest

from flags.definitions import parse
from flags.main import exit_status
from scalable_agent_v2 import Config
from scalable_agent_v2.environments import dmlab30
from scalable_agent_v2.environments.batches import make_batch
from scalable_agent_v2.environments.engines import minatar, minatar_speedups
from scalable_agent_v2.environments.suites import MINATAR_GAMES, SUITES
from scalable_agent_v2.environments.tasks import EnvironmentOptions, find_task
from scalable_agent_v2.environments.workers.handle import Worker
from scalable_agent_v2.environments.workers.process import Assignment
from scalable_agent_v2.resolve.names import evaluated_tasks, tidy_names, with_held_out_tasks
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.study.builtin import STUDIES
from scalable_agent_v2.study.identity import Identities
from scalable_agent_v2.study.jobs import design_of, list_jobs
from tests.helpers import ROOT, golden, rows, run

TINY = {"num_actors": 1, "environments_per_actor": 2, "batch_size": 2, "unroll_length": 3}
TINY |= {"evaluation_episodes": 1, "test_num_episodes": 1, "max_episode_frames": 40}


@pytest.mark.parametrize(
    "suite, engine", [("minatar",) * 2, ("atari", "ale_py"), ("doom", "vizdoom"), ("minigrid",) * 2]
)
def test_a_suite_trains_and_evaluates(suite, engine):
    pytest.importorskip(engine)
    tasks = SUITES[suite][:3]
    summary = run(None, 72, tasks=tasks, level_name="sequential", frames_per_task=72, **TINY)
    last = rows("training")[-1]
    assert list(summary) == list(tasks)
    assert last["policy_cloning_loss"] >= -1e-6
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_atari_rewards_are_raw():
    pytest.importorskip("ale_py")
    games = make_batch(find_task("atari/space_invaders"), EnvironmentOptions(4), 1)
    games.reset([0])
    assert max(games.step([1], [np.inf]).rewards[0] for _ in range(200)) >= 5


def test_under_coras_protocol_a_life_ends_an_episode_and_returns_are_of_whole_games():
    pytest.importorskip("ale_py")
    plan = resolve(parse(["--flagfile=cora_atari", "--method=none"])[1])
    assert len(plan.schedule.phases) == 30 and plan.schedule.phases[0].end == 4 * 50_000_000
    with contextlib.closing(Worker("atari", 60, threading.Event())) as worker:
        worker.reset(plan.spec, plan.options, Assignment([plan.tasks["space_invaders"]], [0]))
        episodes, endings, total = [], 0, 0
        while not episodes:
            episodes = worker.step([1])
            endings, total = endings + worker.output.terminated[0], total + worker.output.reward[0]
    assert endings == 3 and episodes[0].raw_return == total > 0


@pytest.mark.parametrize("level, is_cut", [("basic", True), ("health_gathering", False)])
def test_dooms_timeout_is_a_time_limit_and_a_death_is_an_ending(level, is_cut):
    pytest.importorskip("vizdoom")
    task = find_task(f"doom/{level}")
    with contextlib.closing(task.adapter.make(task, EnvironmentOptions(4))) as game:
        game.reset(seed=0)
        steps = (game.step(4)[2:4] for _ in range(1000))  # It only turns.
        assert next(filter(any, steps)) == (not is_cut, is_cut)


def test_a_medkit_is_learned_from_and_stays_out_of_the_return():
    pytest.importorskip("vizdoom")
    task, options = find_task("doom/health_gathering"), EnvironmentOptions(4)
    with contextlib.closing(Worker("doom", 60, threading.Event())) as worker:
        worker.reset(resolve(Config(level_name=task.name)).spec, options, Assignment([task], [0]))
        episodes, rewards = [], []
        while len(episodes) < 5:
            episodes += worker.step([6])
            rewards.append(float(worker.output.reward[0]))
    kits = sum(reward > 1 for reward in rewards)
    returns = sum(episode.raw_return for episode in episodes)
    assert kits and sum(rewards) == pytest.approx(kits + returns / 100, abs=1e-3)


@pytest.mark.parametrize("settings", [{}, {"sticky_action_prob": 0.5}])
@pytest.mark.parametrize("name", MINATAR_GAMES)
def test_our_speedups_leave_a_game_as_it_is(monkeypatch, name, settings):
    def play(step, reset):
        steps = []
        for action in np.random.default_rng(0).choice([0, 1, 2, 2, 2, 3, 4, 5], size=3000):
            steps.append(step(action))
            if steps[-1][1]:
                reset()
        return steps

    def our_step(action):
        state, reward, terminated, *_ = game.step(action)
        return reward, terminated, state

    game = minatar.MinAtar(name, **settings)
    game.reset(seed=0)
    ours = play(our_step, game.reset)
    assert any(reward for reward, *_ in ours)

    monkeypatch.setattr(minatar_speedups.space_invaders, "np", np)
    monkeypatch.setattr(minatar_speedups.breakout, "np", np)
    cars = minatar_speedups._randomize_cars
    monkeypatch.setattr(minatar_speedups.freeway.Env, "_randomize_cars", cars)
    plain = minatar.minatar.Environment(name, **settings)
    plain.seed(0)
    plain.reset()
    np.testing.assert_equal(ours, play(lambda x: (*plain.act(x), plain.state()), plain.reset))


def test_dmlab30_scores_match_the_published_table():
    levels = golden("dmlab30")["levels"]
    assert {x["train"]: (x["human"], x["random"]) for x in levels} == dmlab30.SCORES
    assert all(dmlab30.held_out_level(x["train"]) == x["test"] for x in levels)
    doubled = {x["train"]: 2 * x["human"] - x["random"] for x in levels}
    assert dmlab30.human_normalized_score(doubled) == pytest.approx(200)
    assert dmlab30.human_normalized_score(doubled, cap=100) == pytest.approx(100)


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "tests" / "stand_ins")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("scalable_agent_v2.run.loop.load_ops", lambda: None)


def test_deepmind_lab_gets_the_originals_defaults(stand_in):
    config = resolve(parse(["--num_actors=48", "--batch_size=32"])[1]).config
    expected = Config(
        level_name="explore_goal_locations_small", total_environment_frames=1e9, unroll_length=100,
        num_action_repeats=4, width=96, height=72, entropy_cost=0.00025, baseline_cost=0.5,
        discounting=0.99, learning_rate=0.00048, decay=0.99, momentum=0, epsilon=0.1,
        test_num_episodes=10, environments_per_actor=1, torso="deep", core="lstm",
        reward_clipping="abs_one", learning_rate_schedule="linear", method="none",
    )  # fmt: skip
    assert expected.given().items() <= config.given().items()


@pytest.mark.slow
def test_dmlab30_trains_and_tests_on_the_stand_in(stand_in, capsys):
    flags = "--level_name=dmlab30 --num_actors=1 --environments_per_actor=30 --batch_size=30"
    flags += " --unroll_length=5 --width=8 --height=8 --total_environment_frames=1200"
    flags += " --dataset_path=images"
    assert exit_status(flags.split()) == 0
    (folder,) = Path("runs").iterdir()
    expected = dmlab30.human_normalized_score(dict.fromkeys(dmlab30.SCORES, 5))
    assert rows("training", folder)[0]["dmlab30/training_no_cap"] == pytest.approx(expected)
    assert not rows("evaluation", folder)
    assert exit_status(["--mode=test", "--level_name=dmlab30", "--test_num_episodes=1"]) == 0
    held_out = dmlab30.human_normalized_score(dict.fromkeys(dmlab30.SCORES, 10), cap=100)
    assert f"Cap 100: {held_out:.2f}" in capsys.readouterr().out


def test_deepmind_labs_held_out_odd_and_silent_levels_play_and_compile_one_map_an_episode(stand_in):
    others = "rooms_collect_good_objects_test,contributed/psychlab/landoltC_identification"
    settings = TINY | {"width": 8, "height": 8, "level_cache_path": "maps", "unroll_length": 1}
    summary = run(None, 8, level_name="demos/replace_model", evaluation_tasks=others, **settings)
    assert [own["final_return"] for own in summary.values()] == [5, 10, 5]
    assert len(list(Path("maps").iterdir())) == 2 + 2 * 3  # The actor's, and two evaluations'.


@pytest.mark.parametrize(
    "flags, advice",
    [
        ("--level_name=dmlab30", "--dataset_path"),
        ("--level_name=psychlab_continuous_recognition", "--dataset_path"),
        ("--width=90", "multiple of 4"),
        ("--level_name=sequental", "Did you mean sequential?"),
        ("--num_actors=1000 --environments_per_actor=30", "need at least 5."),
    ],
)
def test_wrong_use_of_deepmind_lab_gets_advice(stand_in, flags, advice, capsys):
    assert exit_status(flags.split()) == 2 and advice in capsys.readouterr().err


def test_the_level_cache_is_bounded_and_ignores_an_empty_map(stand_in, monkeypatch):
    monkeypatch.setitem(sys.modules, "deepmind_lab", types.ModuleType("deepmind_lab"))
    dmlab = runpy.run_module("scalable_agent_v2.environments.engines.dmlab")
    cache = dmlab["LevelCache"](Path("maps"))
    cache.write.__globals__["MAX_CACHE_BYTES"] = 1000
    Path("maps/mine.txt").write_text("x" * 2000)
    Path("map").write_text("x" * 100)
    for number in range(201):
        cache.write(f"{number}", "map")
    assert len(list(Path("maps").iterdir())) == 11 and Path("maps/mine.txt").exists()
    Path("map").write_text("")
    cache.write("empty", "map")
    assert [cache.fetch(key, "map") for key in ("0", "empty", "200")] == [False, False, True]


def test_a_killed_worker_leaves_none_of_deepmind_labs_folders(stand_in, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    plan = resolve(Config())
    with contextlib.closing(Worker("a worker", 60, threading.Event())) as worker:
        worker.reset(plan.spec, plan.options, Assignment(list(plan.tasks.values()), [0]))
        assert list(tmp_path.rglob("dmlab_temp_folder_*"))
        worker.process.kill()
    assert not list(tmp_path.rglob("dmlab_temp_folder_*"))


@pytest.mark.parametrize("actors, tasks", [(4, 30), (2, 7)])
def test_tasks_that_are_played_at_once_get_equal_frames_throughout(stand_in, actors, tasks):
    levels = list(dmlab30.SCORES)[:tasks]
    given = Config(
        level_name="simultaneous", tasks=levels, num_actors=actors, dataset_path="images"
    )
    plan = resolve(given.changed(unroll_length=2, width=8, height=8))
    size, total = actors * plan.config.environments_per_actor, plan.schedule.total_frames
    counts = collections.Counter(plan.schedule.assign(total // 3, range(size), size))
    assert counts == dict.fromkeys(levels, size // tasks)
    tenth = np.linspace(0, total // 10, 600, endpoint=False, dtype=int).tolist()
    few = collections.Counter(x for at in tenth for x in plan.schedule.assign(at, range(4), 4))
    assert len(few) == tasks and max(few.values()) < 1.1 * min(few.values())


@pytest.mark.parametrize("tasks", ["atari/pong,atari/breakout", "CartPole-v1,Acrobot-v1"])
def test_separate_training_has_the_sequences_actions(tasks):
    pytest.importorskip("ale_py")
    jobs = list_jobs(design_of(STUDIES["forgetting"], Config(tasks=tasks), 1), Identities())
    assert len({job.plan.spec.network_view for job in jobs}) == 1
    assert len({job.plan.spec.tasks[tasks.partition(",")[0]].actions for job in jobs}) == 1


def test_the_fields_suites_bring_their_held_out_tasks():
    def held_out(*flags):
        return evaluated_tasks(with_held_out_tasks(tidy_names(parse(flags)[1])))

    assert held_out("--tasks=procgen")[0] == "procgen/climber_test"
    assert held_out("--tasks=minihack/MiniHack-corridor-r2-v0") == ("minihack/Corridor-R5",)
    assert held_out("--tasks=minihack", "--evaluation_tasks=None") == held_out("--tasks=cw10") == ()


@pytest.mark.skipif(not importlib.util.find_spec("deepmind_lab"), reason="needs DeepMind Lab")
def test_the_real_deepmind_lab():
    assert list(run(None, 24, tasks="dmlab", **TINY)) == list(SUITES["dmlab"])
