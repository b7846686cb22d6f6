"""Continual backpropagation (Dohare et al. 2024), with the utility that they call contribution.

Their RL experiments add weight decay, which is `shrink_and_perturb(noise=0)` here.
"""

from __future__ import annotations

import numpy as np

from scalable_agent_v2.control_flow import when
from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, setting
from scalable_agent_v2.methods.units import move_outputs_into_biases, renew_units, renewable_layers
from scalable_agent_v2.structs import Batch, Clock, HiddenLayer, Predictions, Terms


class ContinualBackprop(Method):
    """Keeps replacing the mature units that contribute least to the next layer."""

    replacement_rate: float = setting(
        1e-4, "Share of a layer's mature units that an update replaces.", low=0, high=1
    )
    maturity: int = setting(100, "Updates for which a new unit is spared.", low=0)
    decay: float = setting(0.99, "Of a unit's running means, in each update.", low=0, high=0.9999)

    def build(self, learner: Learner) -> None:
        self.learner, self.layers = learner, renewable_layers(learner)
        sizes = {name: layer.kernel.shape[-1] for name, layer in self.layers.items()}
        self.ages, self.utilities, self.mean_outputs = (
            {name: tf.Variable(tf.zeros(size), trainable=False) for name, size in sizes.items()}
            for _ in range(3)
        )
        # The number of replacements that each layer is due. It grows by fractions of a unit.
        self.due = {name: tf.Variable(0.0, trainable=False) for name in sizes}
        self.replaced = tf.Variable(0.0, trainable=False)

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        """For each layer, [3, units]: the count, and the sums of outputs and of their sizes."""
        found = self.learner.activations(batch)
        return {
            name: tf.stack([tf.reduce_sum(x, axis=0) for x in (tf.ones_like(h), h, tf.abs(h))])
            for name, h in found.items()
            if name in self.layers
        }

    def after_update(self, statistics: Statistics, clock: Clock) -> Terms:
        for name, layer in self.layers.items():
            mean, size = tf.unstack(statistics[name][1:] / statistics[name][0])
            utility = size * _mean_outgoing_weight(layer)
            for running, new in ((self.utilities[name], utility), (self.mean_outputs[name], mean)):
                running.assign_add((1 - self.decay) * (new - running))
            self.ages[name].assign_add(tf.ones_like(mean))
            num_mature = tf.reduce_sum(tf.cast(self.ages[name] > self.maturity, tf.float32))
            self.due[name].assign_add(self.replacement_rate * num_mature)
        is_due = tf.reduce_max([due.read_value() for due in self.due.values()]) >= 1
        when(is_due, lambda: self._replace(clock))
        return {"replaced_units": self.replaced}

    def _replace(self, clock: Clock) -> None:
        chosen, lost_outputs = {}, {}
        for name, ages in self.ages.items():
            correction, count = 1 - self.decay**ages, tf.floor(self.due[name])  # As Adam's.
            utilities = tf.where(ages > self.maturity, self.utilities[name] / correction, np.inf)
            chosen[name] = tf.cast(tf.argsort(tf.argsort(utilities)), tf.float32) < count
            lost_outputs[name] = tf.where(chosen[name], self.mean_outputs[name] / correction, 0.0)
            for state in (ages, self.utilities[name], self.mean_outputs[name]):
                state.assign(tf.where(chosen[name], 0.0, state))
            self.due[name].assign_sub(count)
            self.replaced.assign_add(count)
        move_outputs_into_biases(self.learner, lost_outputs)
        renew_units(self.learner, chosen, clock.seed)


def _mean_outgoing_weight(layer: HiddenLayer) -> tf.Tensor:
    """Returns [units]: the mean size of all weights that read each unit."""
    num_units, sums, counts = layer.kernel.shape[-1], 0.0, 0.0
    for kernel, units in layer.readers:
        others = [axis for axis in range(kernel.shape.rank) if axis != kernel.shape.rank - 2]
        by_input = tf.reduce_sum(tf.abs(kernel), axis=others)
        sums += tf.math.unsorted_segment_sum(by_input, units, num_units)
        counts += (units == 0).sum() * kernel.shape.num_elements() / len(units)
    return sums / counts
