"""Action distributions, from the flat parameters that a policy head puts out."""

from typing import Any

import numpy as np
import tensorflow as tf
from keras import layers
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


def action_features(actions: Actions, action: tf.Tensor) -> tf.Tensor:
    """Returns [T, B, ...] actions as [T, B, features], for a network's input."""
    if actions.kind == "continuous":
        return tf.clip_by_value(action, -1.0, 1.0)
    if actions.kind == "discrete":
        return tf.one_hot(action, actions.counts[0])
    parts = zip(tf.unstack(action, axis=-1), actions.counts, strict=True)
    return tf.concat([tf.one_hot(part, count) for part, count in parts], axis=-1)
