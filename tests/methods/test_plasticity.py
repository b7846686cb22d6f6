"""The methods against loss of plasticity, each against an oracle that shares no code with it."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from scalable_agent_v2 import Config
from scalable_agent_v2.errors import MethodError
from tests.helpers import world
from tests.methods.test_baselines import GAMES
from tests.methods.test_ewc import flat
from tests.pinned import assign_noise, fixed_learner


def test_shrink_and_perturb_decays_the_weights_and_adds_a_scaled_untrained_network():
    method = "shrink_and_perturb(weight_decay=3,period=3,share=0.25,noise=0.1)"
    learner, _, clock = fixed_learner(GAMES, method=method)
    (method,), before = learner.hooks.methods, flat(learner.policy.weights)
    kernel = learner.policy.named_weights["encoder/image_torsos/0/1/kernel"]
    gain = next(x for name, x in learner.policy.named_weights.items() if name.endswith("gain"))
    named = learner.policy.named_weights.items()
    squares = np.square(flat(x.numpy() - name.endswith("gain") for name, x in named)).sum()
    assert float(method.penalty()["weight_decay_loss"]) == pytest.approx(1.5 * squares, rel=1e-4)
    old, old_gain = kernel.numpy(), gain.numpy()
    method.after_update({}, clock._replace(updates=np.int64(1)))
    assert_array_equal(flat(learner.policy.weights), before)
    method.after_update({}, clock._replace(updates=np.int64(2)))
    added = (kernel.numpy() - 0.75 * old) / 0.1
    assert added.std() == pytest.approx(0.88 / 2048**0.5, rel=0.02)  # Sonnet's, cut at two σ.
    assert abs(np.corrcoef(added.ravel(), old.ravel())[0, 1]) < 0.02
    assert_allclose(gain, 0.75 * old_gain + 0.25, atol=1e-6)


def test_weight_clipping_bounds_each_layer_by_its_fan_in():
    learner, _, clock = fixed_learner(GAMES, method="weight_clipping(kappa=0.5)")
    named, torso = learner.policy.named_weights, "encoder/image_torsos/0"
    before = {name: weight.numpy() for name, weight in named.items()}
    learner.hooks.methods[0].after_update({}, clock)
    fan_ins = {f"{torso}/0": 3 * 3 * 4, f"{torso}/1": 8 * 8 * 32}
    fan_ins |= {"policy_head/linear": 128, "baseline_head": 128}
    for name, weight in named.items():  # Layer norm's weights have no fan-in.
        bound = 0.5 / fan_ins.get(name.rpartition("/")[0], 1e-9) ** 0.5
        assert_allclose(weight, before[name].clip(-bound, bound), rtol=1e-6)
    assert (flat(named.values()) != flat(before.values())).mean() > 0.5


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


def test_pytorchs_first_weights_are_uniform_within_each_layers_bound():
    method = "scalable_agent_v2.study.pytorch_reset:PytorchReset"
    learner, _, clock = fixed_learner(agent="ppo", method=method, hidden_size=256)
    learner.hooks.end_phase(clock)
    named = learner.policy.named_weights
    for name in (x for x in named if x.endswith("/kernel")):
        fan_in, bias = named[name].shape[0], named[name.replace("/kernel", "/bias")]
        scaled = flat([named[name], bias]) * fan_in**0.5
        assert stats.kstest(scaled, stats.uniform(-1, 2).cdf).pvalue > 1e-3 and np.all(bias != 0)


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


def test_redo_renews_a_tanh_that_is_stuck_and_spares_one_that_switches():
    learner, batch, clock = fixed_learner(method="redo(period=1)", hidden_size=8)
    (redo,), layer = learner.hooks.methods, learner.view.hidden_layers()["encoder/vector_torso/0"]
    layer.bias.assign([-30, 30, 0, 0, 0, 0, 0, 0])
    layer.kernel.assign(layer.kernel * [1, 1, 1e4, 1, 1, 1, 1, 1])
    kernel, reader = layer.kernel.numpy(), learner.view.hidden_layers()["encoder/vector_torso/1"]
    bias = reader.bias.numpy()
    assert redo.after_update(redo.statistics(batch, None, clock), clock)["recycled_units"] == 2
    assert (layer.kernel.numpy() != kernel).all(axis=0).nonzero()[0].tolist() == [0, 1]
    assert reader.kernel.numpy().any(axis=1).tolist() == [False] * 2 + [True] * 6
    assert (reader.bias.numpy() == bias).all(), "It would keep a saturated policy as it is."


def test_continual_backprop_replaces_the_mature_unit_that_contributes_least():
    method = "continual_backprop(replacement_rate=0.0625,maturity=2,decay=0.9)"
    learner, batch, clock = fixed_learner(
        method=method, hidden_size=8, normalize_observations=False
    )
    (method,), named = learner.hooks.methods, learner.policy.named_weights
    weights = [named[f"encoder/vector_torso/{x}/{y}"] for x in (0, 1) for y in ("kernel", "bias")]
    kernel, bias, outgoing, next_bias = (weight.numpy() for weight in weights)
    seen = batch.unrolls.env_outputs.observation[0].numpy().reshape(-1, len(kernel))
    outputs = np.tanh(seen @ kernel + bias)
    least = (np.abs(outputs).mean(0) * np.abs(outgoing).mean(1)).argmin()
    counts = [
        int(method.after_update(method.statistics(batch, None, clock), clock)["replaced_units"])
        for _ in range(4)
    ]
    assert counts == [0, 0, 0, 4], "Each of four layers is due half a unit an update, once mature."
    assert (weights[0].numpy() != kernel).any(axis=0).nonzero()[0].tolist() == [least]
    assert not weights[2].numpy()[least].any() and weights[1][least] == 0
    assert method.ages["encoder/vector_torso/0"].numpy().tolist().index(0) == least
    kept = method.ages["encoder/vector_torso/1"].numpy() > 0
    expected = next_bias + outputs[:, least].mean() * outgoing[least]
    assert_allclose(weights[3].numpy()[kept], expected[kept], atol=1e-5)


def test_c_chain_holds_the_policy_of_one_update_earlier_with_a_weight_that_follows_the_losses():
    learner, batch, clock = fixed_learner(agent="ppo", method="c_chain(relative_cost=500,window=5)")
    acts, means = batch.has_action.numpy(), np.zeros(2)
    assign_noise(learner.hooks.methods[0].earlier.weights, 1)
    earlier, weight = learner.policy.predict(batch).policy, 1.0
    for update in np.arange(3):
        now = learner.policy.predict(batch).policy
        entropies = -(special.softmax(earlier, -1) * special.log_softmax(now, -1)).sum(-1)
        cross_entropy = (entropies * acts).mean()
        logged = learner.update(batch, 0.01, clock._replace(updates=update))
        assert float(logged["churn_loss"]) == pytest.approx(weight * cross_entropy, rel=1e-3)
        of_policy = float(logged["policy_gradient_loss"] + logged["entropy_loss"])
        means = 0.8 * means + 0.2 * np.array([of_policy, cross_entropy])
        earlier, weight = now, 500 * abs(means[0]) / means[1] if update else 1.0
    assert weight > 2


def test_the_weight_of_c_chain_is_bounded_when_the_policy_has_become_deterministic():
    learner, _, clock = fixed_learner(agent="ppo", method="c_chain(relative_cost=500,window=1)")
    logged = learner.hooks.methods[0].after_update(
        {"sums": tf.constant([0.02, 1e-37])}, clock._replace(updates=np.int64(9))
    )
    assert float(logged["churn_weight"].numpy()) == pytest.approx(500 * 0.02 / 1e-8)


@pytest.mark.parametrize("settings", [{"agent": "dqn"}, {"tasks": [world("Aim")]}])
def test_c_chain_refuses_a_policy_that_it_was_not_made_for(settings):
    learner, batch, clock = fixed_learner(method="c_chain", **settings)
    with pytest.raises(MethodError, match="needs discrete actions"):
        learner.gradients(batch, clock)
