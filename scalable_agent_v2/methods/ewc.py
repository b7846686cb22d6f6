"""Online elastic weight consolidation (Schwarz et al. 2018), on the policy's Fisher diagonal.

The Fisher and the penalty are Continual World's, so that its costs carry over. Schwarz et al. also
normalise each task's Fisher, and CORA adds that of the value.
"""

from __future__ import annotations

from typing import Any

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.consolidation import (
    dense_gradients,
    weighted_distance,
    zeros_like_weights,
)
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, setting
from scalable_agent_v2.structs import Batch, Clock, Predictions, Terms

OBSERVED_UPDATES = 100  # At the end of each phase.
LEAST_FISHER = 1e-5


class Ewc(Method):
    """Holds each weight near its value at the last phase's end, as far as the policy needed it."""

    told = "boundaries"
    cost: float = setting(10.0, "Weight of the penalty.", low=0, high=1e9)
    decay: float = setting(1.0, "Share of older importances that a boundary keeps.", low=0, high=1)

    def build(self, learner: Learner) -> None:
        self.learner = learner
        self.anchors, self.importances, self.fisher_sums = map(zeros_like_weights, [learner] * 3)
        self.observed = tf.Variable(0.0, trainable=False)  # The steps that are in the sums.

    def penalty(self) -> Terms:
        """Σ F (θ - θ*)², where θ* are the weights at the last phase's end."""
        distance = weighted_distance(self.learner, self.importances, self.anchors)
        return {"ewc_loss": self.cost * distance}

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        is_observed = clock.updates_left <= OBSERVED_UPDATES
        scores = tf.cond(
            is_observed,
            lambda: self._scores(batch),
            lambda: [tf.zeros(w.shape) for w in self.learner.weights],
        )
        return {"scores": scores, "steps": tf.where(is_observed, tf.size(batch.has_action), 0)}

    def after_update(self, statistics: Statistics, clock: Clock) -> None:
        """Scores of freshly drawn actions are independent with mean zero.

        So the square of their sum estimates the sum of their squares, with no gradient a step.
        """
        for total, score in zip(self.fisher_sums, statistics["scores"], strict=True):
            total.assign_add(tf.square(score))
        self.observed.assign_add(tf.cast(statistics["steps"], tf.float32))

    def end_phase(self, clock: Clock) -> None:
        """F ← decay × F + this phase's Fisher."""
        slots = self.importances, self._fisher(), self.anchors, self.learner.weights
        for importance, fisher, anchor, weight in zip(*slots, strict=True):
            importance.assign(self.decay * importance + fisher)
            anchor.assign(weight)
        for total in (*self.fisher_sums, self.observed):
            total.assign(tf.zeros_like(total))

    def _fisher(self) -> list[tf.Tensor]:
        means = (tf.math.divide_no_nan(total, self.observed) for total in self.fisher_sums)
        return [tf.maximum(mean, LEAST_FISHER) for mean in means]

    def _scores(self, batch: Batch) -> list[tf.Tensor]:
        """Returns Σ ∇ log π(a), for actions that each row draws with its own seed."""
        learner, taken = self.learner, batch.unrolls.agent_outputs.action
        with tf.GradientTape() as tape:
            by_row = tf.transpose(learner.predict(batch).policy, [1, 0, 2])
            with tape.stop_recording():
                actions = tf.map_fn(
                    lambda row: self._unbounded(row[0]).sample(seed=row[1]),
                    (by_row, batch.seeds),
                    fn_output_signature=taken.dtype,
                )
            log_probs = self._unbounded(by_row).log_prob(tf.stop_gradient(actions))
        return dense_gradients(tape, log_probs, learner)

    def _unbounded(self, policy: tf.Tensor) -> Any:
        """SAC's tanh leaves the Fisher as it is, and cannot be undone where it rounds to ±1."""
        distribution = self.learner.distribution(policy)
        return distribution.distribution if hasattr(distribution, "bijector") else distribution
