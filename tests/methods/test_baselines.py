"""The mathematics of each baseline, against an oracle that shares no code with it."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

from scalable_agent_v2 import Config
from scalable_agent_v2.methods import KeepRecent, KeepRewarded
from scalable_agent_v2.training.impala import diagnostics
from tests.helpers import world
from tests.methods.test_ewc import flat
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
    expected = 3 * (now - at_the_end) + 0.5 * (now - first)
    assert_allclose(added_gradient(learner, batch, clock), expected, atol=1e-4)


def test_ewc_per_task_pulls_as_the_sum_of_each_phases_penalty_would():
    learner, batch, clock = fixed_learner(method="ewc_per_task(cost=2)")
    (ewc,), phases = learner.hooks.methods, []
    for seed in (10, 20, 30):
        assign_noise(ewc.fisher_sums, seed, absolute=True)
        phases.append(
            (flat(ewc.fisher_sums) / flat(ewc.fisher_sums).mean(), flat(ewc.learner.weights))
        )
        learner.hooks.end_phase(clock)
        assign_noise(learner.policy.weights, seed + 1)
    expected = sum(2 * fisher * (flat(ewc.learner.weights) - anchor) for fisher, anchor in phases)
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
    assert not flat(observe(tf.constant(11))["sums"]).any()
    mas.after_update(observe(tf.constant(10)), clock)
    mas.end_phase(clock)
    assert_allclose(flat(mas.importances), expected / expected.mean(), rtol=1e-4, atol=1e-6)
    anchors = flat(learner.policy.weights)
    assign_noise(learner.policy.weights, 7)
    pull = 6 * flat(mas.importances) * (flat(learner.policy.weights) - anchors)
    assert_allclose(added_gradient(learner, batch, clock), pull, atol=1e-4)


def test_agem_takes_the_nearest_gradient_that_does_not_oppose_the_memory():
    learner, batch, clock = fixed_learner(method="agem(replay_ratio=0.5)")
    plain, *_ = fixed_learner(method="none")
    fresh, memory = (
        flat(plain.gradients(batch.select(x), clock)[0]) for x in (slice(4), slice(4, 8))
    )
    gradients, _, statistics = learner.gradients(batch, clock)
    assert_allclose(flat(gradients), fresh, atol=1e-5)
    for sign in (1, -1):
        given = [sign * each for each in gradients]
        result = flat(learner.hooks.gradients(given, statistics))
        if sign * fresh @ memory > 0:
            assert_array_equal(result, flat(given))
        else:  # The nearest point of the plane that is at right angles to the memory's.
            along, *_ = linalg.lstsq(memory[:, None], sign * fresh)
            assert_allclose(result, sign * fresh - along * memory, atol=1e-5)
            assert abs(result @ memory) < 1e-4 * abs(fresh @ memory)


def test_shrink_and_perturb_mixes_in_weights_as_wide_as_untrained_ones():
    learner, _, clock = fixed_learner(GAMES, method="shrink_and_perturb(period=3,share=0.25)")
    (method,), before = learner.hooks.methods, flat(learner.policy.weights)
    kernel = learner.policy.named_weights["encoder/image_torsos/0/1/kernel"]
    old = kernel.numpy()
    method.after_update({}, clock._replace(updates=np.int64(1)))
    assert_array_equal(flat(learner.policy.weights), before)
    method.after_update({}, clock._replace(updates=np.int64(2)))
    noise = (kernel.numpy() - 0.75 * old) / 0.25
    assert noise.std() == pytest.approx(0.88 / 2048**0.5, rel=0.02)  # Sonnet's, cut at two σ.
    assert abs(np.corrcoef(noise.ravel(), old.ravel())[0, 1]) < 0.02


@pytest.mark.parametrize("layers", ["heads", "all"])
def test_a_reset_renews_its_layers_and_their_optimizer_and_no_others(layers):
    learner, batch, clock = fixed_learner(method=f"reset(layers={layers})")
    learner.update(batch, 0.01, clock)
    before = {name: x.numpy() for name, x in learner.policy.named_weights.items()}
    learner.hooks.end_phase(clock)
    for name, weight in learner.policy.named_weights.items():
        is_reset = layers == "all" or "_head/" in name
        assert (weight.numpy() != before[name]).all() == is_reset
        assert learner.state["optimizer"][f"mean/{name}"].numpy().any() != is_reset
    assert np.abs(learner.policy.predict(batch).policy).max() < 0.2
    assert learner.state["optimizer"]["count"] == (layers == "heads")


@pytest.mark.parametrize(
    "given, settings",
    [
        (GAMES, {"layer_norm": False}),  # Through layer norm, a new unit moves all the others.
        (None, {}),
        (Config(level_name=world("EverySpace(side=20)")), {"core": "lstm", "torso": "shallow"}),
    ],
)
def test_redo_revives_dead_units_and_leaves_the_outputs_as_they_were(given, settings):
    learner, batch, clock = fixed_learner(
        given, method="redo(period=1,threshold=0)", activation="relu", **settings
    )
    (redo,) = learner.hooks.methods
    assert len(redo.layers) >= 2
    for place, layer in enumerate(redo.layers.values()):
        layer.bias.assign(np.where(np.arange(layer.bias.shape[0]) == place + 1, -1e3, 3))
    before = learner.policy.predict(batch)
    logged = tf.function(lambda: redo.after_update(redo.statistics(batch, None, clock), clock))()
    assert logged["recycled_units"] >= len(redo.layers)
    for place, layer in enumerate(redo.layers.values()):
        assert layer.bias[place + 1] == 0 and layer.bias.numpy().max() == 3
    after = learner.policy.predict(batch)
    assert not np.allclose(before.features, after.features)
    assert_allclose(flat(after[:2]), flat(before[:2]), rtol=1e-4, atol=1e-4)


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
