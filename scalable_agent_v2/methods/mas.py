"""Memory aware synapses (Aljundi et al. 2018), on the policy's parameters.

Importances are Continual World's: a mean over 2,560 states, added up over the phases. We take
those states from a phase's last updates.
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

OBSERVED_STATES = 2560  # Each costs a backward pass.


class Mas(Method):
    """Holds each weight near its value at the last phase's end, as far as it moves the outputs."""

    told = "boundaries"
    cost: float = setting(0.001, "Weight of the penalty.", low=0, high=1e9)

    def build(self, learner: Learner) -> None:
        self.learner = learner
        self.anchors, self.importances, self.sums = map(zeros_like_weights, [learner] * 3)
        self.observed = tf.Variable(0.0, trainable=False)  # The states that are in the sums.
        self.batch_rows = tf.Variable(float(OBSERVED_STATES), trainable=False)  # On all devices.

    def penalty(self) -> Terms:
        distance = weighted_distance(self.learner, self.importances, self.anchors)
        return {"mas_loss": self.cost * distance}

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        """Σ |∇ ‖policy‖²|, over one step of each unroll."""

        def add_row(row: tf.Tensor, sums: list[tf.Tensor]) -> Any:
            own = self._sensitivities(batch.take(row[None]))
            return row + 1, [total + each for total, each in zip(sums, own, strict=True)]

        size = batch.ages.shape[0]
        later_rows = tf.cast(clock.updates_left - 1, tf.float32) * self.batch_rows
        rows = tf.where(later_rows < OBSERVED_STATES, size, 0)
        start = tf.constant(0), [tf.zeros(w.shape) for w in self.learner.weights]
        _, sums = tf.while_loop(lambda row, _: row < rows, add_row, start)
        return {"sums": sums, "observed": rows, "batch_rows": size}

    def after_update(self, statistics: Statistics, clock: Clock) -> None:
        for total, each in zip(self.sums, statistics["sums"], strict=True):
            total.assign_add(each)
        self.observed.assign_add(statistics["observed"])
        self.batch_rows.assign(statistics["batch_rows"])

    def end_phase(self, clock: Clock) -> None:
        slots = self.importances, self.sums, self.anchors, self.learner.weights
        for importance, total, anchor, weight in zip(*slots, strict=True):
            importance.assign_add(tf.math.divide_no_nan(total, self.observed))
            total.assign(tf.zeros_like(total))
            anchor.assign(weight)
        self.observed.assign(0.0)

    def _sensitivities(self, one: Batch) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            policies = self.learner.predict(one).policy[:, 0]
            steps = policies.shape[0]
            is_chosen = tf.one_hot(one.seeds[0, 0] % steps, steps)[:, None]
            length = tf.reduce_sum(is_chosen * tf.square(tf.where(policies > -1e8, policies, 0.0)))
        return list(map(tf.abs, dense_gradients(tape, length, self.learner)))
