"""The suites whose engines are too large for the quick tests, on those engines."""

import contextlib
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from flags.main import exit_status
from scalable_agent_v2 import Config
from scalable_agent_v2.environments.suites import SUITES
from scalable_agent_v2.environments.tasks import EnvironmentOptions, find_task
from scalable_agent_v2.resolve.plans import resolve
from tests.helpers import final_return, rows

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
TINY = (
    "--agent=impala",
    "--num_actors=1",
    "--environments_per_actor=2",
    "--batch_size=2",
    "--unroll_length=4",
)
TINY += "--evaluation_episodes=1", "--test_num_episodes=1", "--max_episode_frames=5"


@pytest.mark.parametrize(
    "suite, engine, held_out",
    [("cw10", "metaworld", 0), ("procgen", "envpool", 6), ("minihack", "minihack", 12)],
)
def test_every_task_is_trained_evaluated_resumed_and_reported(suite, engine, held_out):
    pytest.importorskip(engine)
    tasks = SUITES[suite]
    flags = f"--tasks={suite}", "--frames_per_task=64", "--evaluations_per_phase=1", "--logdir=run"
    for frames in (96, 64 * len(tasks)):
        assert (
            exit_status(
                [
                    *flags,
                    *TINY,
                    f"--total_environment_frames={frames}",
                    "--method=clear(replay_capacity_frames=1e4)",
                ]
            )
            == 0
        )
    summary = json.loads(Path("run/summary.json").read_text())["tasks"]
    assert tuple(summary)[: len(tasks)] == tasks and len(summary) == len(tasks) + held_out
    assert all(rows("training")[-1]["replay_shares"][task] > 0 for task in tasks)
    assert all(("final_success" in own) == (suite != "procgen") for own in summary.values())
    assert exit_status(["--mode=report", "--logdir=run"]) == 0
    assert all(task in Path("run/results.csv").read_text() for task in summary)


def test_continual_worlds_protocol_is_the_default_and_each_of_twenty_tasks_has_a_head():
    pytest.importorskip("metaworld")
    plan = resolve(Config(tasks="cw20", method="ewc,clonex(cost=5)"))
    config, (ewc, clonex) = plan.config, plan.methods
    assert (config.agent, config.total_environment_frames) == ("sac", 20_000_000)
    assert (config.hidden_layers, config.hidden_size, config.restart_each_phase) == (4, 256, True)
    assert (ewc.cost, clonex.cost, clonex.past_batch_size) == (1e4, 5, 128)
    assert plan.make_policy().named_weights["head/kernel"].shape == (256, 20 * 8)


@pytest.mark.parametrize("name", SUITES["cw10"])
def test_each_episode_has_a_new_goal_and_is_what_the_engine_makes_of_that_goal(name):
    pytest.importorskip("metaworld")
    task = find_task(name)
    ours, listed = (task.adapter.make(task, EnvironmentOptions(former_rules=x)) for x in (0, 1))
    firsts = [ours.reset(seed=seed)[0] for seed in (1, None, 1)]
    # The engine never moves the nail that is this task's goal. It draws the hammer's place.
    drawn = slice(4, 6) if name == "metaworld/hammer" else slice(-3, None)
    assert firsts[0][-3:].any() and np.abs(firsts[0][drawn] - firsts[1][drawn]).max() > 1e-3
    assert_allclose(firsts[0], firsts[2], atol=1e-4)
    listed.reset()
    listed.unwrapped._last_rand_vec = ours.unwrapped._last_rand_vec
    assert_allclose(listed.unwrapped.reset()[0], firsts[2], atol=1e-4)
    assert_allclose(*(x.step(np.ones(4))[0] for x in (ours, listed)), atol=1e-4)


def test_any_envpool_id_is_learned():
    pytest.importorskip("envpool")
    assert final_return(None, 200_000, level_name="envpool/CartPole-v1") > 150


def test_minihack_has_coras_penalty_and_character_and_its_time_limit_is_no_ending():
    pytest.importorskip("minihack")
    task = find_task("minihack/Room-15x15")
    with contextlib.closing(task.adapter.make(task, EnvironmentOptions())) as game:
        game.reset(seed=0)
        steps = [game.step(0)]  # North, into the wall.
        while not any(steps[-1][2:4]):
            steps.append(game.step(0))
        assert game.unwrapped.character.startswith("mon-")
    assert len(steps) == 300 and steps[-1][2:4] == (False, True) and steps[-2][1] == -0.001
    assert_array_equal(steps[-1][0], steps[-2][0])
