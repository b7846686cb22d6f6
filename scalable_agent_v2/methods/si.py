"""Synaptic intelligence (Zenke et al. 2017), on the agent's own loss."""

from __future__ import annotations

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.consolidation import (
    dense_gradients,
    weighted_distance,
    zeros_like_weights,
)
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, setting
from scalable_agent_v2.structs import Batch, Clock, Predictions, Terms


class Si(Method):
    """Holds each weight near its value at the last phase's end, as far as it lowered the loss."""

    told = "boundaries"
    cost: float = setting(0.1, "Weight of the penalty: the paper's c.", low=0, high=1e9)
    damping: float = setting(0.1, "Added to a weight's squared change: ξ.", low=1e-12, high=1e9)

    def build(self, learner: Learner) -> None:
        self.learner = learner
        self.importances, self.path_integrals = map(zeros_like_weights, [learner] * 2)
        self.anchors = [tf.Variable(w, trainable=False) for w in learner.weights]
        self.before_update = [tf.Variable(w, trainable=False) for w in learner.weights]

    def penalty(self) -> Terms:
        distance = weighted_distance(self.learner, self.importances, self.anchors)
        return {"si_loss": self.cost * distance}

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        """The path integral needs the gradient without the penalty, so it has a pass of its own."""
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(self.learner.own_loss(batch))
        gradient = dense_gradients(tape, loss, self.learner)
        return {"gradient": gradient, "steps": tf.size(batch.has_action)}

    def after_update(self, statistics: Statistics, clock: Clock) -> None:
        """ω ← ω - g Δθ."""
        slots = statistics["gradient"], self.learner.weights, self.before_update
        for integral, gradient, weight, before in zip(self.path_integrals, *slots, strict=True):
            integral.assign_sub(gradient / statistics["steps"] * (weight - before))
            before.assign(weight)

    def end_phase(self, clock: Clock) -> None:
        """Ω ← max(Ω + ω / (Δ² + ξ), 0), where Δ is the weight's change over the phase."""
        slots = self.importances, self.path_integrals, self.anchors, self.before_update
        for weight, importance, integral, anchor, before in zip(
            self.learner.weights, *slots, strict=True
        ):
            earned = integral / (tf.square(weight - anchor) + self.damping)
            importance.assign(tf.nn.relu(importance + earned))
            integral.assign(tf.zeros_like(integral))
            anchor.assign(weight)
            before.assign(weight)
