"""Recycling dormant neurons (Sokar et al. 2023). Activity is that of one update's batch.

It leaves alone text, the LSTM, and layers whose outputs are summed, as in a residual block.
With layer norm a new unit moves its layer's mean and deviation, so the outputs change a little.
"""

from __future__ import annotations

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, setting
from scalable_agent_v2.structs import Batch, Clock, Predictions, Terms


class Redo(Method):
    """Gives dormant units new incoming weights, and outgoing weights of zero."""

    period: int = setting(100, "Updates between two looks at the units.", low=1)
    threshold: float = setting(
        0.025, "Of a layer's mean activity; below is dormant.", low=0, high=1
    )

    def build(self, learner: Learner) -> None:
        self.learner = learner
        self.layers = {k: x for k, x in learner.hidden_layers().items() if x.readers}
        if not self.layers:
            raise ValueError(
                "it finds no dense layer or convolution in the torso that it can renew."
            )
        self.recycled = tf.Variable(0.0, trainable=False)

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        def activities() -> Statistics:
            found = self.learner.activations(batch)
            return {name: tf.reduce_sum(tf.abs(found[name]), axis=0) for name in self.layers}

        idle = {name: tf.zeros(layer.kernel.shape[-1]) for name, layer in self.layers.items()}
        return dict(tf.cond(self._is_due(clock), activities, lambda: idle))

    def after_update(self, statistics: Statistics, clock: Clock) -> Terms:
        tf.cond(self._is_due(clock), lambda: self._recycle(statistics, clock), lambda: None)
        return {"recycled_units": self.recycled}

    def _is_due(self, clock: Clock) -> tf.Tensor:
        return (clock.updates + 1) % self.period == 0

    def _recycle(self, activities: Statistics, clock: Clock) -> None:
        weights, untrained = self.learner.weights, self.learner.random_weights(clock.seed)
        new = {id(weight): x for weight, x in zip(weights, untrained, strict=True)}
        dormant = {k: x <= self.threshold * tf.reduce_mean(x) for k, x in activities.items()}
        for name in self.layers:
            for own, weight in self.learner.named_weights.items():
                if own.startswith(f"{name}/"):  # Its kernel, its bias, and those of its layer norm.
                    self._replace(weight, dormant[name], new[id(weight)])
            self.recycled.assign_add(tf.reduce_sum(tf.cast(dormant[name], tf.float32)))
        for name, layer in self.layers.items():  # Last, or the next layer's new ones would undo it.
            for kernel, units in layer.readers:
                reads_one = tf.gather(tf.pad(dormant[name], [[1, 0]]), units + 1)
                self._replace(kernel, reads_one[:, None], 0.0)

    def _replace(self, weight: tf.Variable, where: tf.Tensor, new: tf.Tensor) -> None:
        weight.assign(tf.where(where, new, weight))
        self.learner.reset_optimizer([weight], where)
