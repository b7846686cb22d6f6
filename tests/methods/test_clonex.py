"""ClonEx: its targets, and its exploration with the old heads."""

import io

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from scalable_agent_v2 import Config
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.methods import PhaseSoFar
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.structs import StepOutput
from tests.helpers import PAIR, run, weights, world
from tests.methods.test_told_the_task import THREE, divergences, of_tasks
from tests.pinned import assign_noise, fixed_learner


def test_each_old_task_clones_the_policy_that_ended_its_own_phase():
    learner, batch, clock = fixed_learner(THREE, method="clonex(cost=3,past_batch_size=8)")
    tasks, last_policies = np.arange(8) % 3, []
    batch = batch._replace(past=of_tasks(batch.past, tasks))
    for task in np.arange(2):
        last_policies.append(learner.policy.predict(batch.past).policy)
        learner.end_phase(clock._replace(task=task), clock._replace(task=task + 1))
        assign_noise(learner.policy.weights, 7 + task)
    targets = np.where(tasks[:, None] == 0, *last_policies)
    each = divergences(targets, learner.policy.predict(batch.past).policy)
    expected = 3 * np.mean(each * (tasks < 2) * batch.past.has_action.numpy())
    _, terms, _ = learner.gradients(batch, clock)
    scale = learner.agent.loss_scale(batch.has_action.shape.num_elements())
    assert_allclose(terms["policy_cloning_loss"], scale * expected, rtol=1e-4)
    assert expected > 0.01


def test_a_task_whose_end_it_has_not_seen_is_not_cloned():
    learner, batch, clock = fixed_learner(THREE, method="clonex")
    assign_noise(learner.policy.weights, 7)
    batch = batch._replace(past=of_tasks(batch.past, 1))
    assert learner.gradients(batch, clock)[1]["policy_cloning_loss"] == 0


def heads_of_episodes(pays, phase, environments=1):
    """Plays episodes of three steps. `pays` has each head's three rewards."""
    learner, *_ = fixed_learner(THREE, method="clonex(exploration_share=0.5)")
    extension = learner.policy.extensions["best_head"]
    state, reward, heads = extension.exploration_state(environments), np.zeros(environments), []
    for time in range(12):
        is_first = tf.fill([environments], time % 3 == 0)
        step = StepOutput(np.float32(reward), is_first, is_first, False, ())
        playing, state = extension.exploring_tasks(step, state, phase)
        reward = np.array(pays)[playing.numpy(), time % 3]
        heads.append(playing.numpy().tolist())
    assert heads[0::3] == heads[1::3] == heads[2::3], "A head plays a whole episode."
    return heads[::3]


@pytest.mark.parametrize("pays, best", [([[5, 0, -9], [-1, 0, 0]], 1), ([[0, 0, 3], [1, 1, 0]], 0)])
def test_each_old_head_plays_an_episode_and_then_the_best_plays(pays, best):
    phase = PhaseSoFar(np.int32(2), np.array([True, True, False]), np.float32(0.1))
    first, second, *later = heads_of_episodes(pays, phase)
    assert sorted(first + second) == [0, 1] and later == [[best]] * 2
    first, *later = heads_of_episodes(pays, phase, environments=2)
    assert sorted(first) == [0, 1] and later == [[best, best]] * 3


@pytest.mark.parametrize(
    "is_earlier, progress", [([1, 1, 0], 0.5), ([1, 1, 1], 0.1), ([0, 0, 0], 0.1)]
)
def test_its_own_head_plays_later_on_a_known_task_and_on_the_first(is_earlier, progress):
    phase = PhaseSoFar(np.int32(2), np.bool_(is_earlier), np.float32(progress))
    assert heads_of_episodes(np.ones((3, 3)), phase) == [[2]] * 4


@pytest.mark.slow
def test_under_sac_the_old_head_takes_the_place_of_the_random_actions():
    settings = {"agent": "sac", "restart_each_phase": True, "frames_per_task": 1600}
    settings |= {"warmup_frames": 160, "random_frames": 320, "learning_rate": 0.005}
    settings |= {"hidden_size": 32, "batch_size": 32, "evaluations_per_phase": 0}
    tasks = world("Aim"), f"again={world('Aim')}"
    run(None, 1920, tasks=tasks, method="clonex(exploration_share=0.1)", **settings)
    buffer = np.load(io.BytesIO(weights()["replay/npz"]))
    by_old_head, at_random = np.split(buffer["column3"], 2)
    assert by_old_head.mean() > -1.5 and at_random.mean() < -3
    assert buffer["column1"].all(), "The data is the new task's, whichever head played."


def test_an_agent_that_learns_from_its_own_policy_alone_is_refused():
    with pytest.raises(ConfigError, match="other tasks' heads"):
        resolve(Config(tasks=PAIR, agent="ppo", method="clonex"))
