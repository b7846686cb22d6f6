import contextlib
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

from scalable_agent_v2 import Config
from scalable_agent_v2.acting.player import Player
from scalable_agent_v2.environments.workers import graph
from scalable_agent_v2.errors import TaskError
from scalable_agent_v2.resolve.plans import resolve


def first_round(plan):
    keras.utils.set_random_seed(0)
    player = Player(plan, plan.make_policy(), threading.Event(), shows_endings=False)
    with contextlib.closing(player):
        return player.play(0)


def play(pause, workers):
    sizes = {"environments_per_actor": 3, "unroll_length": 12, "normalize_observations": False}
    sizes["workers_per_actor"] = workers
    plan = resolve(Config(level_name="tests.pitfalls:Sum", agent="a2c", **sizes))
    plan = plan.changed(tasks=[f"tests.pitfalls:Sum(pause={pause})"])
    spec = plan.spec.tasks
    spec[plan.schedule.tasks[0]] = next(iter(spec.values()))
    return first_round(plan)


@pytest.mark.parametrize(
    "pause, has_op, workers", [(0, True, 1), (0.01, True, 1), (0.02, True, 2), (0, False, 2)]
)
def test_quick_and_slow_steps_show_what_their_actions_led_to(pause, has_op, workers, monkeypatch):
    waits, finish = [], graph.TrainingEnvironments._finish

    def counted(environments, index):
        waits.append(index)
        return finish(environments, index)

    monkeypatch.setattr(graph.TrainingEnvironments, "_finish", counted)
    if not has_op:
        monkeypatch.setattr(graph, "load_ops", lambda: None)
    played = play(pause, workers)
    _, steps, acted = tf.nest.map_structure(np.asarray, played.unrolls)
    np.testing.assert_array_equal(steps.reward[1:], acted.action)
    np.testing.assert_array_equal(steps.observation[0][1:5, :, 1], acted.action[:4].cumsum(0))
    assert steps.terminated[:, 0].nonzero()[0].tolist() == [5, 10]
    totals = acted.action[:10].reshape(2, 5, 3).sum(axis=1).T.ravel().tolist()
    by_row = sorted(played.episodes, key=lambda episode: episode.environment)
    assert [episode.raw_return for episode in by_row] == totals
    assert 2 * bool(pause) <= len(waits) < 12, "Python waits for the slow steps, and not for all."


@pytest.mark.parametrize("workers", [1, 2])
def test_an_error_in_the_middle_of_an_unroll_is_raised_with_its_cause(workers):
    with pytest.raises(TaskError, match="sleep length must be non-negative"):
        play(-1, workers)


def test_workers_that_share_the_environments_play_what_one_worker_plays():
    """Three workers get 3, 3 and 4 of ten rows, so the second has some of each task."""
    tasks = {"level_name": "simultaneous", "tasks": ["CartPole-v1", "MountainCar-v0"]}
    config = Config(agent="a2c", environments_per_actor=10, unroll_length=40, **tasks)
    alone, shared = (first_round(resolve(config.changed(workers_per_actor=x))) for x in (1, 3))
    tf.nest.map_structure(np.testing.assert_array_equal, alone.unrolls, shared.unrolls)
    assert len(alone.episodes) > 3
    assert sorted(alone.episodes) == sorted(shared.episodes)


def test_each_worker_has_global_random_numbers_of_its_own():
    sizes = {"environments_per_actor": 3, "workers_per_actor": 8, "normalize_observations": False}
    plan = resolve(Config(level_name="tests.pitfalls:GlobalDice", agent="a2c", **sizes))
    (shown,) = first_round(plan).unrolls.env_outputs.observation
    assert len(np.unique(shown[0], axis=0)) == 3
