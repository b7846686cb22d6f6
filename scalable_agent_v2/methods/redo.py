"""Recycling dormant neurons (Sokar et al. 2023). Activity is that of one update's batch.

The paper is on ReLUs, which die at 0. A tanh dies at -1 or 1, so we also recycle a unit that is
stuck at one of those. Its constant output goes with it, which can free a saturated policy.
"""

from __future__ import annotations

from scalable_agent_v2.control_flow import when
from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, setting
from scalable_agent_v2.methods.units import renew_units, renewable_layers
from scalable_agent_v2.structs import Batch, Clock, Predictions, Terms


class Redo(Method):
    """Gives dormant units new incoming weights, and outgoing weights of zero."""

    period: int = setting(100, "Updates between two looks at the units.", low=1)
    threshold: float = setting(
        0.025, "Of a layer's mean activity; below is dormant.", low=0, high=1
    )

    def build(self, learner: Learner) -> None:
        self.learner, self.layers = learner, renewable_layers(learner)
        self.recycled = tf.Variable(0.0, trainable=False)

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        """For each layer, [4, units]: the count, and the distances from 0, from 1 and from -1."""

        def sums(outputs: tf.Tensor) -> tf.Tensor:
            parts = tf.ones_like(outputs), outputs, outputs - 1, outputs + 1
            return tf.stack([tf.reduce_sum(tf.abs(part), axis=0) for part in parts])

        def observe() -> Statistics:
            found = self.learner.activations(batch)
            return {name: sums(found[name]) for name in self.layers}

        idle = {name: tf.zeros([4, x.kernel.shape[-1]]) for name, x in self.layers.items()}
        return dict(tf.cond(self._is_due(clock), observe, lambda: idle))

    def after_update(self, statistics: Statistics, clock: Clock) -> Terms:
        when(self._is_due(clock), lambda: self._recycle(statistics, clock))
        return {"recycled_units": self.recycled}

    def _is_due(self, clock: Clock) -> tf.Tensor:
        return (clock.updates + 1) % self.period == 0

    def _recycle(self, statistics: Statistics, clock: Clock) -> None:
        dormant = {}
        for name, sums in statistics.items():
            activity, from_one, from_minus_one = tf.unstack(sums[1:] / sums[0])
            is_stuck = tf.minimum(from_one, from_minus_one) < self.threshold
            dormant[name] = is_stuck | (activity <= self.threshold * tf.reduce_mean(activity))
            self.recycled.assign_add(tf.reduce_sum(tf.cast(dormant[name], tf.float32)))
        renew_units(self.learner, dormant, clock.seed)
