"""A user's torso is trained as Keras's `fit` would train it, or is refused."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from scalable_agent_v2 import Config
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve.plans import resolve
from tests.helpers import run, weights, world


class Mixed(keras.Layer):
    def __init__(self):
        super().__init__()
        self.base = keras.layers.Dense(4, kernel_initializer="ones")
        self.base.build((None, 2))
        self.base.trainable = False
        self.bare = tf.Variable(tf.ones((4, 4)))
        self.listed = [tf.Variable(tf.zeros(4), constraint=lambda x: tf.minimum(x, 0.001))]
        start = keras.initializers.RandomUniform(0, 0.001)
        self.top = keras.layers.Dense(8, kernel_initializer=start, kernel_constraint="non_neg")

    def call(self, x):
        return self.top(self.base(x) @ self.bare + self.listed[0])


def pretrained():
    norm, dense = keras.layers.BatchNormalization(), keras.layers.Dense(4, bias_initializer="ones")
    base = keras.Sequential([keras.Input((2,)), dense, norm])
    base.trainable = False
    return keras.Sequential([base, keras.layers.Dense(4, kernel_constraint="unit_norm")])


def with_dropout():
    return keras.Sequential([keras.layers.Dense(8), keras.layers.Dropout(0.1)])


def with_batch_norm():
    return keras.Sequential([keras.layers.Dense(8), keras.layers.BatchNormalization()])


def trained(torso, prefix="policy/encoder", **settings):
    run("Signpost(sign=0.5)", 2048, torso=f"tests.networks.test_own_torso:{torso}", **settings)
    prefix += "/vector_torso/torso/"
    return {k.removeprefix(prefix): x for k, x in weights().items() if k.startswith(prefix)}


def test_frozen_weights_stay_bare_ones_learn_and_constraints_hold():
    own = trained("Mixed")
    assert np.all(own["base/kernel"] == 1) and np.all(own["base/bias"] == 0)
    assert np.all(own["bare"] != 1)
    assert own["listed/0"].any() and own["listed/0"].max() <= np.float32(0.001)
    assert own["top/kernel"].min() == 0 and own["top/kernel"].max() > 0.002


def test_a_frozen_model_with_batch_norm_is_safe_from_a_method_that_moves_all_weights():
    own = trained("pretrained", agent="a2c", method="shrink_and_perturb(period=2)")
    assert np.all(own["0/0/bias"] == 1) and np.all(own["0/1/moving_mean"] == 0)
    np.testing.assert_allclose(np.linalg.norm(own["1/kernel"], axis=0), 1, rtol=1e-4)


@pytest.mark.parametrize("name", ["with_dropout", "with_batch_norm"])
def test_a_torso_with_a_training_mode_is_refused_but_in_a_stored_run(name):
    config = Config(level_name=world("Signpost"), torso=f"tests.networks.test_own_torso:{name}")
    with pytest.raises(ConfigError, match="training=True"):
        resolve(config).make_policy()
    assert resolve(config.changed(former_rules=True)).make_policy().weights
