"""Tells which replayed unrolls belong to a task that is no longer being played."""

import tensorflow as tf

_RATE, _DECAY = 20.0, 0.006  # It must notice a new task within tens of updates.
_BIAS_INPUT = 0.3  # About the length of a centred summary, so both learn at one pace.
# A task that is still played has log-odds near 0 or below, and one that has gone about 4.
_THRESHOLD, _SHARPNESS = 2.0, 4.0

Evidence = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


class AbsenceDetector:
    """A logistic regression of "replayed or fresh?" on the network's own features.

    It can be sure of a replayed unroll only if nothing fresh looks like it.
    """

    def __init__(self, units: int) -> None:
        self._weights = tf.Variable(tf.zeros(units + 1), trainable=False)
        self._centre = tf.Variable(tf.zeros(units), trainable=False)
        self.state = [self._weights, self._centre]

    def absence(self, features: tf.Tensor, is_replayed: tf.Tensor) -> tf.Tensor:
        """Maps [T, B, units] to [B], from 0 for a present task to 1 for an absent one."""
        log_odds = tf.linalg.matvec(self._inputs(features), self._weights)
        return is_replayed * tf.sigmoid(_SHARPNESS * (log_odds - _THRESHOLD))

    def evidence(self, features: tf.Tensor, is_replayed: tf.Tensor) -> Evidence:
        """Returns sums over the fresh and over the replayed rows, so devices can add theirs up."""
        inputs, halves = self._inputs(features), tf.stack([1.0 - is_replayed, is_replayed])
        errors = tf.sigmoid(tf.linalg.matvec(inputs, self._weights)) - is_replayed
        return (halves * errors) @ inputs, halves @ inputs[:, :-1], tf.reduce_sum(halves, axis=1)

    def learn(self, evidence: Evidence) -> None:
        """Both halves count alike, whatever their sizes. A batch with only one teaches nothing."""
        gradient, shift = (
            tf.reduce_mean(tf.math.divide_no_nan(sums, evidence[2][:, None]), axis=0)
            for sums in evidence[:2]
        )
        has_both = tf.sign(tf.reduce_min(evidence[2]))
        steps = -(_RATE * gradient + _DECAY * self._weights), shift
        for variable, step in zip(self.state, steps, strict=True):
            # By its handle, so that each replica of a strategy changes its own copy.
            tf.raw_ops.AssignAddVariableOp(resource=variable.handle, value=has_both * step)

    def _inputs(self, features: tf.Tensor) -> tf.Tensor:
        summaries = tf.math.l2_normalize(tf.reduce_mean(tf.stop_gradient(features), axis=0), axis=1)
        return tf.pad(summaries - self._centre, [[0, 0], [0, 1]], constant_values=_BIAS_INPUT)
