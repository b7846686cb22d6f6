"""The mathematics of each baseline, against an oracle that shares no code with it."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

from scalable_agent_v2 import Config
from scalable_agent_v2.methods import KeepRecent, KeepRewarded
from scalable_agent_v2.training.impala import diagnostics
from tests.methods.test_ewc import flat, held
from tests.pinned import LENGTH, ROWS, assign_noise, fixed_learner

GAMES = Config(tasks=["minatar/breakout", "minatar/asterix"])


def added_gradient(learner, batch, clock):
    plain, *_ = fixed_learner(method="none", hidden_size=learner.plan.config.hidden_size)
    for ours, theirs in zip(plain.policy.weights, learner.policy.weights, strict=True):
        ours.assign(theirs)
    added = flat(learner.gradients(batch, clock)[0]) - flat(plain.gradients(batch, clock)[0])
    return added / (LENGTH * ROWS)  # IMPALA's loss is so many times the mean.


def test_l2_holds_the_last_phases_weights_and_l2_init_the_first():
    learner, batch, clock = fixed_learner(method="l2(cost=3),l2_init(cost=0.5)")
    first, at_the_end = flat(learner.hooks.methods[1].start), flat(learner.policy.weights)
    assert_allclose(added_gradient(learner, batch, clock), 0.5 * (at_the_end - first), atol=1e-5)
    learner.hooks.end_phase(clock)
    assign_noise(learner.policy.weights, 7)
    now = flat(learner.policy.weights)
    expected = 6 * held(learner) * (now - at_the_end) + 0.5 * (now - first)
    assert_allclose(added_gradient(learner, batch, clock), expected, atol=1e-4)


def test_l2_adds_up_over_the_phases_and_leaves_each_tasks_own_heads_free():
    learner, _, clock = fixed_learner(method="l2(cost=3)", task_aware="heads")
    anchors = flat(learner.policy.weights)
    for _ in range(2):
        learner.hooks.end_phase(clock)
    assign_noise(learner.policy.weights, 7)
    trunk = held(learner, free=("value_encoder/", "baseline_head/", "policy_head/"))
    expected = 2 * 3 * trunk @ (flat(learner.policy.weights) - anchors) ** 2
    assert float(learner.hooks.penalties({})["l2_loss"]) == pytest.approx(expected, rel=1e-5)


def test_ewc_per_task_pulls_as_the_sum_of_each_phases_penalty_would():
    learner, batch, clock = fixed_learner(method="ewc_per_task(cost=2)")
    (ewc,), phases = learner.hooks.methods, []
    for seed in (10, 20, 30):
        assign_noise(ewc.fisher_sums, seed, absolute=True)
        ewc.observed.assign(4)
        phases.append((held(learner) * flat(ewc.fisher_sums) / 4, flat(ewc.learner.weights)))
        learner.hooks.end_phase(clock)
        assign_noise(learner.policy.weights, seed + 1)
    expected = sum(4 * fisher * (flat(ewc.learner.weights) - anchor) for fisher, anchor in phases)
    assert_allclose(added_gradient(learner, batch, clock), expected, atol=1e-4)


def test_mas_sums_each_samples_absolute_gradient():
    learner, batch, clock = fixed_learner(method="mas(cost=3)", hidden_size=3)
    (mas,) = learner.hooks.methods
    with tf.GradientTape() as tape:
        lengths = tf.reduce_sum(learner.policy.predict(batch).policy ** 2, axis=-1)
    each = tape.jacobian(lengths, learner.policy.weights, unconnected_gradients="zero")
    steps, rows = batch.seeds.numpy()[:, 0] % LENGTH, np.arange(len(batch.seeds))
    expected = flat(np.abs(x.numpy()[steps, rows]).sum(axis=0) for x in each)
    observe = tf.function(
        lambda left: mas.statistics(batch, None, clock._replace(updates_left=left))
    )
    for left in range(400, 0, -1):
        statistics = tf.nest.map_structure(
            lambda x: tf.cast(x, "float32"), observe(tf.constant(left))
        )
        mas.after_update(statistics, clock)
    assert mas.observed == 2560
    mas.end_phase(clock)
    assert_allclose(flat(mas.importances), expected / ROWS, rtol=1e-4, atol=1e-6)
    anchors = flat(learner.policy.weights)
    assign_noise(learner.policy.weights, 7)
    pull = 6 * flat(mas.importances) * (flat(learner.policy.weights) - anchors)
    assert_allclose(added_gradient(learner, batch, clock), pull, atol=1e-4)


def test_agem_takes_the_nearest_gradient_that_does_not_oppose_the_memory():
    learner, batch, clock = fixed_learner(method="agem(past_batch_size=4)")
    plain, *_ = fixed_learner(method="none")
    fresh, memory = (flat(plain.gradients(batch.select(x), clock)[0]) for x in (slice(8), slice(4)))
    gradients, _, statistics = learner.gradients(batch, clock)
    assert_allclose(flat(gradients), fresh, atol=1e-5)
    no_past = batch._replace(past=batch.past._replace(ages=-batch.past.ages))
    assert not flat(learner.gradients(no_past, clock)[2]["method/agem"]["memory"]).any()
    for sign in (1, -1):
        given = [sign * each for each in gradients]
        result = flat(learner.hooks.gradients(given, statistics))
        if sign * fresh @ memory > 0:
            assert_array_equal(result, flat(given))
        else:  # The nearest point of the plane that is at right angles to the memory's.
            along, *_ = linalg.lstsq(memory[:, None], sign * fresh)
            assert_allclose(result, sign * fresh - along * memory, atol=1e-5)
            assert abs(result @ memory) < 1e-4 * abs(fresh @ memory)


def test_si_credits_each_weight_with_its_part_in_the_fall_of_the_loss():
    learner, batch, clock = fixed_learner(method="si(cost=3,damping=0.01)")
    plain, *_ = fixed_learner(method="none")
    learner.hooks.end_phase(clock)  # The fixed weights are where the path begins.
    (si,), expected = learner.hooks.methods, 0
    update, gradients = tf.function(learner.update), tf.function(plain.gradients)
    for _ in range(2):  # In the second phase the penalty moves the weights too, and earns nothing.
        path, integral = [flat(learner.policy.weights)], 0
        for _ in range(3):
            for ours, theirs in zip(plain.policy.weights, learner.policy.weights, strict=True):
                ours.assign(theirs)
            update(batch, 0.01, clock)
            path.append(flat(learner.policy.weights))
            integral -= flat(gradients(batch, clock)[0]) / (LENGTH * ROWS) * (path[-1] - path[-2])
        learner.hooks.end_phase(clock)
        expected = np.maximum(expected + integral / ((path[-1] - path[0]) ** 2 + 0.01), 0)
        assert expected.max() > 0.01
        assert_allclose(flat(si.importances), expected, rtol=1e-3, atol=1e-5)
    assign_noise(learner.policy.weights, 7)
    pull = 6 * held(learner) * expected * (flat(learner.policy.weights) - path[-1])
    assert_allclose(added_gradient(learner, batch, clock), pull, atol=1e-4)


def test_each_layers_rank_norm_and_dormant_units_are_logged():
    learner, batch, _ = fixed_learner(method="none", activation="relu", hidden_size=8)
    name = "encoder/vector_torso/1"
    kernel, bias = (learner.policy.named_weights[f"{name}/{x}"] for x in ("kernel", "bias"))
    kernel.assign(np.abs(kernel[:, :2]) @ np.repeat(np.eye(2), 4, axis=1))  # Two kinds of unit,
    bias.assign([0] * 6 + [-100] * 2)  # of which two are dead.
    found = diagnostics.diagnose(learner, False, batch)
    assert (found[f"feature_rank/{name}"], found[f"dormant_units/{name}"]) == (2, 0.25)
    assert float(found[f"weight_norm/{name}"]) == pytest.approx(linalg.norm(kernel))
    assert sum(key.startswith("feature_rank/") for key in found) == 4


def test_the_replay_can_keep_the_latest_or_the_best():
    _, batch, _ = fixed_learner(method="keep_rewarded")
    rewards = np.float32([[9] * 6, [0, 1, -2, 0, 1e-6, 3], [0, 0, 0, 0, 0, -3]])
    unrolls = batch.unrolls._replace(env_outputs=batch.unrolls.env_outputs._replace(reward=rewards))
    arguments = unrolls, np.arange(6), np.random.default_rng(0)
    keys = KeepRewarded().replay_keys(*arguments)
    assert np.argsort(keys)[[0, -2, -1]].tolist() == [2, 4, 1] and len({*keys}) == 6
    assert KeepRecent().replay_keys(*arguments).argmax() == 5
