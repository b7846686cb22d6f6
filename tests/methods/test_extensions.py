"""A user's method changes the policy itself, and sees the layers of any torso."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from scalable_agent_v2 import Config, Method, load_policy
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.methods import PolicyExtension
from tests.agents.test_learning import IMPALA
from tests.helpers import final_return, run, weights, world
from tests.methods.test_baselines import GAMES
from tests.methods.test_ewc import flat
from tests.pinned import fixed_learner
from tests.trained.test_taking_it_away import exported


class Shortcut(PolicyExtension):
    """A lateral connection, from the observation straight to the policy."""

    def build(self, policy):
        self.matrix = tf.Variable(tf.zeros([5, 4]))

    def forward(self, network, steps):
        outputs = network(steps)
        return outputs._replace(policy=outputs.policy + steps.observation[0] @ self.matrix)


class LearnOnlyAShortcut(Method):
    def extend_policy(self):
        return Shortcut()

    def build(self, learner):
        self.frozen = [name for name in learner.named_weights if name != "Shortcut/matrix"]

    def frozen_weights(self, clock):
        return dict.fromkeys(self.frozen, True)


@pytest.mark.parametrize(
    "settings",
    [
        IMPALA,
        pytest.param({"agent": "dqn", "warmup_frames": 0, "n_step": 1}, marks=pytest.mark.slow),
    ],
    ids=["impala", "dqn"],
)
def test_an_extension_learns_acts_and_is_evaluated_loaded_and_exported(settings):
    settings = settings | {"learning_rate": 0.1, "head_scale": 0}
    assert final_return("Match", 6000, method=LearnOnlyAShortcut(), **settings) > 0.9
    matrix, cue = weights()["policy/Shortcut/matrix"], np.float32([0, 0, 1, 0, 0])
    (policy := load_policy("run")).act(cue)
    assert_allclose(policy.parameters, matrix[2], atol=1e-4)  # The network itself is still blank.
    model = exported()
    assert_allclose(model.act(cue[None])["parameters"][0], matrix[2], atol=1e-4)


@pytest.mark.slow
def test_a_run_begins_from_one_with_or_without_an_extension():
    settings = IMPALA | {"evaluations_per_phase": 0}
    run("Match", 256, "plain", **settings)
    run(None, 512, "extended", branch_from="plain", method=LearnOnlyAShortcut())
    run("Match", 256, init_from="extended", **settings | {"learning_rate": 0})
    name = "policy/policy_head/linear/kernel"
    assert_array_equal(weights()[name], weights("plain")[name])
    assert weights("extended")["policy/Shortcut/matrix"].any()


def test_two_extensions_of_one_name_are_refused():
    with pytest.raises(ConfigError, match="under one name"):
        fixed_learner(method=[LearnOnlyAShortcut(), type("Again", (LearnOnlyAShortcut,), {})()])


@pytest.mark.parametrize(
    "agent, task, of_critic",
    [("a2c", "Match", {"value_encoder", "baseline_head"}), ("td3", "Aim", {"critics"})],
)
def test_the_policys_weights_and_the_critics_are_apart(agent, task, of_critic):
    learner, batch, _ = fixed_learner(Config(level_name=world(task)), agent=agent)
    groups = learner.view.weight_groups
    assert {name.partition("/")[0] for name in groups["critic"]} == of_critic
    assert groups["policy"].keys() ^ groups["critic"].keys() == learner.view.named_weights.keys()
    with tf.GradientTape() as tape:
        policy = learner.view.predict(batch).policy
    reached = tape.gradient(policy, dict(learner.view.named_weights), unconnected_gradients="zero")
    assert {name for name, x in reached.items() if x.numpy().any()} == set(groups["policy"])


@pytest.mark.parametrize(
    "given, torso, readable",
    [
        (GAMES, "Convolutional", ["convolution", "linear"]),
        (None, "WithKeras(width=9)", ["torso"] * 2),
        (None, "Residual", ["inner"] * 2),
        (GAMES, "ChannelsFirst", ["dense"]),
    ],
)
def test_redo_renews_the_dead_units_of_a_users_torso_and_leaves_its_outputs(given, torso, readable):
    method = "redo(period=1,threshold=0)"
    learner, batch, clock = fixed_learner(given, method=method, torso=f"tests.torsos:{torso}")
    (redo,) = learner.hooks.methods
    assert [name.rpartition("/")[2] for name in redo.layers] == readable
    if torso == "ChannelsFirst":  # Its units have no activation, so none can die.
        return
    for layer in redo.layers.values():
        layer.bias.assign(np.where(np.arange(layer.bias.shape[0]) == 1, -1e3, 9))
    before = learner.policy.predict(batch)
    tf.function(lambda: redo.after_update(redo.statistics(batch, None, clock), clock))()
    assert all(layer.bias[1] == 0 and layer.bias[0] == 9 for layer in redo.layers.values())
    assert_allclose(flat(learner.policy.predict(batch)[:2]), flat(before[:2]), rtol=1e-4, atol=1e-3)


def test_td3s_critics_have_hidden_layers_too():
    learner, batch, _ = fixed_learner(Config(level_name=world("Aim")), agent="td3")
    layers, activations = learner.view.hidden_layers(), learner.view.activations(batch)
    assert len(layers) == 6 == len(activations) and all(x.readers for x in layers.values())
    last = layers["critics/1/0/vector_torso/1"]
    assert last.readers[0][0] is learner.view.named_weights["critics/1/1/kernel"]
