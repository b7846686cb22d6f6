"""The flags that shape the built-in torsos."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from scalable_agent_v2 import Config, load_policy
from scalable_agent_v2.backend import devices
from scalable_agent_v2.environments.workers.graph import blank_step
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.networks.torsos import build_torso
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.settings.parts import NetworkSettings
from tests.helpers import run, world
from tests.pinned import assign_noise, fixed_learner
from tests.trained.test_taking_it_away import UNTRAINED, exported

SHAPE = {"hidden_size": 48, "hidden_layers": 3, "layer_norm": True}


def policy_of(**settings):
    plan = resolve(Config(precision="float32", **settings))
    return plan.make_policy(), plan.spec


def widths(policy, part, kind="kernel"):
    named = policy.named_variables.items()
    return [x.shape[-1] for name, x in named if part in name and name.endswith(kind)]


@pytest.mark.parametrize(
    "torso, filters",
    [
        ("mlp", []),
        ("small", [32]),
        ("shallow", [32, 64]),
        ("nature", [64, 128, 128]),
        ("deep", [32] * 5 + [64] * 10),
    ],
)
def test_every_torso_takes_the_shape_and_computes_the_same_under_xla(torso, filters):
    scale = {"filters_scale": 2} if filters else {}
    policy, spec = policy_of(level_name=world("LargePicture"), torso=torso, **SHAPE | scale)
    assert widths(policy, "torsos") == [*filters, 48, 48, 48]
    convolutions_activated = 13 if torso == "deep" else len(filters)
    assert len(widths(policy, "torsos", "gain")) == convolutions_activated + 3
    assign_noise(policy.weights, 0)
    images = np.random.default_rng(0).integers(256, size=(2, 40, 40, 3), dtype=np.uint8)
    step = blank_step(spec, 2)._replace(observation=(tf.constant(images),))
    compiled = devices.compiled(lambda step: policy.infer(step, ())[0])
    assert_allclose(compiled(step), policy.infer(step, ())[0], atol=1e-5)


def test_the_mlp_beside_an_image_torso_has_its_own_default_width_and_follows_a_given_one():
    def both(**settings):
        policy, _ = policy_of(level_name=world("EverySpace"), **settings)
        return widths(policy, "image_torsos")[1:], widths(policy, "vector_torso")

    assert both() == ([128], [64, 64])
    assert both(hidden_size=20) == ([20], [20, 20])
    assert both(vector_hidden_size=9, hidden_layers=3) == ([128] * 3, [9] * 3)


def test_an_own_torso_takes_arguments_as_they_are_typed():
    typed = " tests.torsos:WithKeras ( width = 23, activation=tanh ) "
    assert Config(torso=typed).torso == "tests.torsos:WithKeras(width=23,activation='tanh')"
    assert widths(policy_of(level_name=world("Match"), torso=typed)[0], "torso") == [23, 23]
    with pytest.raises(ConfigError, match="unexpected keyword argument 'depth'"):
        policy_of(level_name=world("Match"), torso="tests.torsos:WithKeras(depth=2)")


def test_layer_norm_standardises_each_row_before_the_activation():
    shape = NetworkSettings(hidden_size=5, hidden_layers=1, activation="tanh", layer_norm=True)
    torso = build_torso(shape, (3,), "float32")
    assign_noise(torso.weights, 0)
    kernel, bias, gain, offset = (weight.numpy() for weight in torso.weights)
    sums = (x := np.random.default_rng(1).normal(size=(4, 3)).astype(np.float32)) @ kernel + bias
    scores = (sums - sums.mean(1, keepdims=True)) / np.sqrt(sums.var(1, keepdims=True) + 1e-3)
    assert_allclose(torso(x), np.tanh(gain * scores + offset), atol=1e-6)


def test_the_export_of_a_shaped_torso_is_the_fused_policy():
    run(None, 40, level_name="minatar/breakout", filters_scale=2, **SHAPE | UNTRAINED)
    observation, policy = np.random.default_rng(0).random((10, 10, 4)) < 0.1, load_policy("run")
    policy.act(observation)
    model = exported()
    assert_allclose(model.act(observation[None])["parameters"][0], policy.parameters, atol=1e-5)


def test_redo_also_renews_the_layer_norm_of_a_dormant_unit():
    learner, batch, clock = fixed_learner(
        method="redo(period=1)", activation="relu", hidden_size=8, layer_norm=True
    )
    gain, offset = (
        learner.policy.named_weights[f"encoder/vector_torso/0/activation/{x}"]
        for x in ("gain", "offset")
    )
    gain.assign(np.full(8, 2.0))
    offset.assign([-99.0, *[9.0] * 7])
    learner.update(batch, 0.0, clock)
    assert_allclose([gain, offset], [[1, *[2] * 7], [0, *[9] * 7]])
