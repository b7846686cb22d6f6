"""Action distributions, from the flat parameters that a policy head puts out."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow_probability import bijectors
from tensorflow_probability import distributions as tfd

from scalable_agent_v2.environments.spaces import Actions
from scalable_agent_v2.networks.layers import IMPOSSIBLE, of_task
from scalable_agent_v2.networks.torsos import dense

LOG_STD_RANGE = (-5.0, 2.0)  # Keeps importance ratios and divergences finite.


def num_parameters(actions: Actions) -> int:
    return 2 * actions.size if actions.kind == "continuous" else sum(actions.counts)


class PolicyHead(layers.Layer):
    """Maps features to parameters. A Gaussian's deviation is learned, but ignores the state."""

    def __init__(self, actions: Actions, scale: float, log_std_rate: float, heads: int = 1) -> None:
        super().__init__()
        self._log_std_rate, self._heads = log_std_rate, heads
        is_gaussian = actions.kind == "continuous"
        size = heads * (actions.size if is_gaussian else num_parameters(actions))
        # A mean far beyond the bounds makes all actions alike, and then nothing pulls it back.
        self.linear = dense(size, "tanh" if is_gaussian and actions.high else None, scale=scale)
        self.log_std: Any = self.add_weight((size,), "zeros") if is_gaussian else None

    def typical_std(self, task: tf.Tensor) -> tf.Tensor:
        own = tf.gather(tf.reshape(self.log_std, [self._heads, -1]), task % self._heads)
        return tf.exp(tf.reduce_mean(tf.clip_by_value(self._log_std_rate * own, *LOG_STD_RANGE)))

    def call(self, features: tf.Tensor, task: tf.Tensor | None = None) -> tf.Tensor:
        """With several heads, `task` is one-hot."""
        outputs = self.linear(features)
        if self.log_std is None:
            return of_task(outputs, task)
        log_std = tf.zeros_like(outputs) + self._log_std_rate * self.log_std
        return tf.concat([of_task(outputs, task), of_task(log_std, task)], axis=-1)


def action_distribution(actions: Actions, parameters: tf.Tensor) -> tfd.Distribution:
    """`parameters` is [..., num_parameters]: logits, or means and then log standard deviations."""
    if actions.kind == "discrete":
        return tfd.Categorical(parameters)
    if actions.kind == "continuous":
        mean, log_std = tf.split(parameters, 2, axis=-1)
        std = tf.exp(tf.clip_by_value(log_std, *LOG_STD_RANGE))
        return tfd.Independent(tfd.Normal(mean, std), reinterpreted_batch_ndims=1)
    # One row of logits for each component, padded to the longest.
    counts, columns = np.array(actions.counts)[:, None], np.arange(max(actions.counts))
    exists = columns < counts
    rows = tf.gather(parameters, (counts.cumsum(0) - counts + columns) * exists, axis=-1)
    logits = tf.where(exists, rows, IMPOSSIBLE)
    return tfd.Independent(tfd.Categorical(logits), reinterpreted_batch_ndims=1)


class SquashedGaussian(tfd.TransformedDistribution):
    """The tanh of a Gaussian (Haarnoja et al. 2018, appendix C). Its `mode` is tanh(mean)."""

    def __init__(self, mean: tf.Tensor, log_std: tf.Tensor) -> None:
        self._location, self._log_std = mean, log_std
        gaussian = tfd.Independent(tfd.Normal(mean, tf.exp(log_std)), reinterpreted_batch_ndims=1)
        super().__init__(gaussian, bijectors.Tanh())

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: Any = None) -> Any:
        return tfd.TransformedDistribution.parameter_properties(dtype)

    def from_noise(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Turns standard normal noise into an action, and that action's log probability.

        Unlike `log_prob`, it stays finite where the action rounds to ±1.
        """
        unbounded = self._location + tf.exp(self._log_std) * noise
        of_gaussian = -0.5 * tf.square(noise) - self._log_std - 0.5 * math.log(2 * math.pi)
        log_slope = 2 * (math.log(2) - unbounded - tf.nn.softplus(-2 * unbounded))  # Of tanh.
        return tf.tanh(unbounded), tf.reduce_sum(of_gaussian - log_slope, axis=-1)

    def _mode(self) -> tf.Tensor:
        return tf.tanh(self._location)


def action_features(actions: Actions, action: tf.Tensor) -> tf.Tensor:
    """Returns [T, B, ...] actions as [T, B, features], for a network's input."""
    if actions.kind == "continuous":
        return tf.clip_by_value(action, -1.0, 1.0)
    if actions.kind == "discrete":
        return tf.one_hot(action, actions.counts[0])
    parts = zip(tf.unstack(action, axis=-1), actions.counts, strict=True)
    return tf.concat([tf.one_hot(part, count) for part, count in parts], axis=-1)
