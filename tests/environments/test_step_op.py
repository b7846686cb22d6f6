import contextlib
import threading

import numpy as np
import pytest
import tensorflow as tf

from scalable_agent_v2 import Config
from scalable_agent_v2.acting.player import Player
from scalable_agent_v2.environments.workers import graph
from scalable_agent_v2.environments.workers.handle import Worker
from scalable_agent_v2.errors import TaskError
from scalable_agent_v2.resolve.plans import resolve


def play(pause):
    sizes = {"environments_per_actor": 3, "unroll_length": 12, "normalize_observations": False}
    plan = resolve(Config(level_name="tests.pitfalls:Sum", agent="a2c", **sizes))
    plan = plan.changed(tasks=[f"tests.pitfalls:Sum(pause={pause})"])
    spec = plan.spec.tasks
    spec[plan.schedule.tasks[0]] = next(iter(spec.values()))
    player = Player(plan, plan.make_policy(), threading.Event(), shows_endings=False)
    with contextlib.closing(player):
        return player.play(0)


@pytest.mark.parametrize("pause, has_op", [(0, True), (0.01, True), (0, False)])
def test_quick_and_slow_steps_show_what_their_actions_led_to(pause, has_op, monkeypatch):
    waits, finish_step = [], Worker.finish_step
    monkeypatch.setattr(Worker, "finish_step", lambda x: waits.append(finish_step(x)))
    if not has_op:
        monkeypatch.setattr(graph, "load_ops", lambda: None)
    played = play(pause)
    _, steps, acted = tf.nest.map_structure(np.asarray, played.unrolls)
    np.testing.assert_array_equal(steps.reward[1:], acted.action)
    np.testing.assert_array_equal(steps.observation[0][1:5, :, 1], acted.action[:4].cumsum(0))
    assert steps.terminated[:, 0].nonzero()[0].tolist() == [5, 10]
    totals = acted.action[:10].reshape(2, 5, 3).sum(axis=1).ravel().tolist()
    assert [episode.raw_return for episode in played.episodes] == totals
    assert 2 * bool(pause) <= len(waits) < 12, "Python waits for the slow steps, and not for all."


def test_an_error_in_the_middle_of_an_unroll_is_raised_with_its_cause():
    with pytest.raises(TaskError, match="sleep length must be non-negative"):
        play(-1)
