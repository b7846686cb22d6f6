"""Standardises a network's vector inputs, by statistics that follow what the agent sees."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from scalable_agent_v2.environments.normalization import (
    LINEAR_DEVIATIONS,
    MOST_MEAN,
    MOST_STD,
    RANDOM_STEPS,
)
from scalable_agent_v2.environments.spaces import Input

_NEAR = 2.0  # First deviations that a mean may move unheeded, so a settled task stays as it is.
_FARTHEST = 1e12  # In deviations. The square of a farther value could overflow.


class ObservationStatistics(keras.Layer):
    """All encoders of an agent share one. Inputs are known by their place in the spec."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        super().__init__(autocast=False)
        self._fixed = tuple(inputs)
        self.running = {str(i): RunningMoments(x) for i, x in enumerate(inputs) if x.standardized}
        self.built = True

    def standardize(self, place: int, values: tf.Tensor) -> tf.Tensor:
        """Far from the mean it grows as a logarithm, so that a later task's numbers still fit."""
        if own := self.running.get(str(place)):
            scores = (values - own.mean.value) / own.std.value
        else:
            fixed = self._fixed[place]
            scores = (values - tf.constant(fixed.mean)) / tf.constant(fixed.std)
        inner = tf.clip_by_value(scores, -LINEAR_DEVIATIONS, LINEAR_DEVIATIONS)
        return inner + tf.sign(scores) * tf.math.log1p(tf.abs(scores - inner))

    def copy_from(self, other: "ObservationStatistics") -> None:
        for ours, theirs in zip(self.weights, other.weights, strict=True):
            ours.value.assign(theirs.value)

    def sums(self, observation: Sequence[tf.Tensor], counts: tf.Tensor) -> dict[str, tf.Tensor]:
        """Takes [T, B] observations, and which of them count. Sums of devices can be added up."""
        return {key: own.sums(observation[int(key)], counts) for key, own in self.running.items()}

    def update(self, sums: Mapping[str, tf.Tensor], weight: tf.Tensor) -> None:
        """A `weight` of 0 changes nothing."""
        for key, own in self.running.items():
            own.update(weight * sums[key])


class RunningMoments(keras.Layer):
    """The mean and the variance of all that has been seen, in units of the first statistics.

    A deviation never falls below its first value. A number that was not standardised at first is
    changed only as far as it takes to keep it within the ordinary range.
    """

    def __init__(self, first: Input) -> None:
        super().__init__(autocast=False)
        self._first_mean, self._first_std = np.array([first.mean, first.std], np.float32)
        self._spared_std = np.where(first.standardized, 1, MOST_STD).astype(np.float32)
        self._standardized = np.array(first.standardized)
        self.mean, self.std = self._variable(first.mean), self._variable(first.std)
        self.seen_mean = self._variable(np.zeros(first.shape))
        self.seen_variance = self._variable(first.standardized)
        self.count = self._variable(RANDOM_STEPS)
        self.built = True

    def sums(self, values: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        """Returns [3, size]: the count, and the sums of differences and of their squares."""
        weights = tf.cast(counts, tf.float32)[..., None]
        differences = (values - self._first_mean) / self._first_std - self.seen_mean.value
        differences = tf.clip_by_value(differences, -_FARTHEST, _FARTHEST)
        powers = tf.stack([tf.ones_like(differences), differences, tf.square(differences)])
        return tf.reduce_sum(weights * powers, axis=[1, 2])

    def update(self, sums: tf.Tensor) -> None:
        total = self.count.value + sums[0, 0]
        shift, variance = sums[1] / total, self.seen_variance.value
        mean = self.seen_mean.value + shift
        variance = variance + (sums[2] - sums[0] * variance) / total - tf.square(shift)
        widening = tf.sqrt(tf.maximum(variance / self._spared_std**2, 1.0))
        spared = tf.where(self._standardized, _NEAR, widening * MOST_MEAN)
        excess = mean - tf.clip_by_value(mean, -spared, spared)
        self.count.value.assign(total)
        self.seen_mean.value.assign(mean)
        self.seen_variance.value.assign(variance)
        self.mean.value.assign(self._first_mean + self._first_std * excess)
        self.std.value.assign(self._first_std * widening)

    def _variable(self, value: object) -> keras.Variable:
        start = np.asarray(value, np.float32)
        return self.add_weight(start.shape, lambda *_, **__: start, trainable=False, autocast=False)
