"""A user's torso, whose weights are treated as Keras's `fit` treats them."""

import math
import pkgutil
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.networks import naming
from scalable_agent_v2.settings.calls import read_call
from scalable_agent_v2.settings.parts import NetworkSettings


class OwnTorso(keras.Layer):
    """A Keras layer or a Sonnet module, named as module:Class(key=value, ...)."""

    def __init__(self, settings: NetworkSettings, shape: tuple[int, ...]) -> None:
        super().__init__()
        name, call = settings.torso, read_call(settings.torso)
        try:
            with naming.variables_made() as made:
                self.torso = pkgutil.resolve_name(call.name.replace(" ", ""))(**call.arguments)
                features = self.torso(tf.zeros((2, *shape)))
        except Exception as error:  # Anything can go wrong in a user's code.
            raise ConfigError(
                f"--torso={name} must take the arguments in its brackets, and then a float32 batch "
                f"of shape {(None, *shape)}. It raised {type(error).__name__}: {error}"
            ) from None
        if not isinstance(self.torso, tf.Module | keras.Layer):
            raise ConfigError(f"--torso={name} must be a Keras layer or a Sonnet module.")
        if not tf.is_tensor(features) or features.shape[:1] != [2]:
            raise ConfigError(f"--torso={name} must return one tensor with a row for each input.")
        self._width = math.prod(features.shape[1:])
        self.found_variables: list[tf.Variable] = []  # Keras lists no bare `tf.Variable`.
        if not settings.former_rules:
            held = [variable for _, variable in naming.paths_in(self.torso, {})]
            self.found_variables = [x for x in (*held, *made) if x.dtype.is_floating]
            for weight in self.weights:
                naming.declare(weight)
            if isinstance(self.torso, keras.Layer) and self._has_training_mode(shape):
                raise ConfigError(
                    f"--torso={name} computes otherwise with training=True, as dropout and batch "
                    "norm do. The learner would then judge actions by another policy than the one "
                    "that took them. Use LayerNormalization, freeze the batch norm with "
                    "trainable=False, or call those layers with training=False."
                )
        self.built = True

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.reshape(self.torso(inputs), [-1, self._width])

    def _has_training_mode(self, shape: tuple[int, ...]) -> bool:
        inputs = tf.random.stateless_normal((8, *shape), [0, 0])

        def features(training: bool) -> Any:
            return self.torso(inputs, training=training)

        # A torso that is noisy in both modes is the same policy for actors and learner.
        acting = features(False)
        return np.allclose(acting, features(False)) and not np.allclose(acting, features(True))
