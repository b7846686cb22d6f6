"""CLEAR's and the teacher's terms, through the learner, against SciPy."""

import contextlib
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy import special, stats

from scalable_agent_v2 import Config
from scalable_agent_v2.replay.ratio import most_replayed, num_added, num_replayed
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.training.trainer import make_trainer
from tests.helpers import world
from tests.pinned import fixed_batch, fixed_learner


def softmax_divergence(stored, now):
    return stats.entropy(special.softmax(stored, -1), special.softmax(now, -1), axis=-1)


def divergence_of_parts(stored, now):
    parts = (np.split(x, np.cumsum([2, 3, 2, 2, 2]), axis=-1) for x in (stored, now))
    return sum(map(softmax_divergence, *parts))


def gaussian_divergence(stored, now):
    (m0, s0), (m1, s1) = (np.moveaxis(x, -1, 0) for x in (stored, now))
    s0, s1 = s0.clip(-5, 2), s1.clip(-5, 2)
    return s1 - s0 + (np.exp(2 * s0) + (m0 - m1) ** 2) / (2 * np.exp(2 * s1)) - 0.5


def counted(batch):
    return (batch.ages.numpy() >= 0) & ~batch.unrolls.env_outputs.is_last.numpy()[:-1]


@pytest.mark.parametrize(
    "task, divergence",
    [
        ("Match", softmax_divergence),
        ("EverySpace", divergence_of_parts),
        ("Aim", gaussian_divergence),
    ],
)
def test_clear_clones_the_stored_outputs_on_replayed_steps(task, divergence):
    learner, batch, clock = fixed_learner(Config(level_name=world(task), method="clear"))
    now, stored = learner.policy.predict(batch), batch.unrolls.agent_outputs
    _, terms, _ = learner.gradients(batch, clock)
    policy = divergence(stored.policy.numpy(), now.policy.numpy())[counted(batch)].sum()
    value = np.square(now.baseline - stored.baseline)[counted(batch)].sum()
    assert_allclose(terms["policy_cloning_loss"], 0.01 * policy, rtol=1e-4)
    assert_allclose(terms["value_cloning_loss"], 0.005 * value, rtol=1e-4)


@pytest.mark.parametrize("text", ["clear,teacher(tau=0.25)", "teacher(tau=0.25),clear"])
def test_the_teacher_is_cloned_and_then_follows_at_its_rate(text):
    learner, batch, clock = fixed_learner(method=text)
    (teacher,) = (each.network for each in learner.hooks.having("prepare"))
    taught, now = (x.predict(batch).policy.numpy() for x in (teacher, learner.policy))
    before = [weight.numpy() for weight in teacher.weights]
    terms = learner.update(batch, 0.1, clock)
    expected = 0.01 * softmax_divergence(taught, now)[counted(batch)].sum()
    assert_allclose(terms["policy_cloning_loss"], expected, rtol=1e-4)
    for old, slow, fast in zip(before, teacher.weights, learner.policy.weights, strict=True):
        assert_allclose(slow, 0.75 * old + 0.25 * fast.numpy(), atol=1e-6)


@pytest.mark.parametrize("ratio", [0.7, 0.1, 0.55, 1 / 3, 0.29, 0.123456789123])
def test_no_device_gets_more_replayed_rows_than_are_taught(ratio):
    for size, devices in [(10, 1), (10, 2), (100, 4), (6, 3)]:
        counts = {num_replayed(update, size, ratio) for update in range(5000)}
        assert max(counts) - min(counts) == (round(size * ratio, 9) % 1 > 0)
        assert -(-max(counts) // devices) <= most_replayed(size // devices, ratio)


@pytest.mark.parametrize("ratio", [0.01, 0.33, 1 / 3, 0.5, 0.7, 0.9])
def test_a_batch_that_grows_gives_each_device_just_the_rows_that_are_taught(ratio):
    for fresh, devices in [(1, 1), (10, 2), (64, 1), (64, 8), (6, 3)]:
        added = num_added(fresh, ratio, devices)
        assert added % devices == 0
        assert added // devices == most_replayed((fresh + added) // devices, ratio)
    assert num_added(64, 0.33, 1) == 32


def test_every_replayed_row_is_taught_where_the_ratio_is_no_whole_number_of_rows():
    learner, *_ = fixed_learner(method="clear(replay_ratio=0.72),teacher")
    batch = fixed_batch(learner, 0.8, rows=10)
    changed = learner.hooks.prepare(batch).cloning_target != batch.cloning_target
    assert np.any(changed, axis=(0, 2)).tolist() == [False] * 2 + [True] * 8


def test_cloning_imitates_the_policy_and_not_boredoms_noise():
    """The policy is uniform and learns nothing, so all of its stored logits are noise."""
    settings = {"head_scale": 0, "learning_rate": 0, "boredom_noise": 2, "num_actors": 1}
    settings |= {"environments_per_actor": 16, "unroll_length": 20, "logdir": "."}
    plan = resolve(Config(level_name=world("FarEnd"), method="clear", **settings))
    agent, batches = make_trainer(plan, plan.make_policy(), threading.Event()), []
    learn = agent._learn
    agent._learn = lambda batch, *rest: batches.append(batch) or learn(batch, *rest)
    with contextlib.closing(agent), contextlib.closing(agent.train(0)) as steps:
        *_, last = (next(steps) for _ in range(40))
    acted = tf.boolean_mask(batches[-1].unrolls.agent_outputs.policy, batches[-1].ages > 0, axis=1)
    assert np.abs(acted).max() > 1 and Path("replay.sqlite").exists()
    assert float(last.metrics["policy_cloning_loss"]) < 1e-6
