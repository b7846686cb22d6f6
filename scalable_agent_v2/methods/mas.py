"""Memory aware synapses (Aljundi et al. 2018), on the policy's parameters.

We scale each phase's importances to a mean of 1, and measure them during its last updates.
"""

from __future__ import annotations

from typing import Any

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, setting
from scalable_agent_v2.structs import Batch, Clock, Predictions, Terms

OBSERVED_UPDATES = 10  # At the end of each phase. Each costs a backward pass for every unroll.


class Mas(Method):
    """Holds each weight near its value at the last phase's end, as far as it moves the outputs."""

    told = "boundaries"
    cost: float = setting(0.0008, "Weight of the penalty.", low=0, high=1e9)

    def build(self, learner: Learner) -> None:
        self.learner = learner
        self.anchors, self.importances, self.sums = (
            [tf.Variable(tf.zeros(w.shape), trainable=False) for w in learner.weights]
            for _ in range(3)
        )

    def penalty(self) -> Terms:
        parts = zip(self.importances, self.learner.weights, self.anchors, strict=True)
        distance = tf.add_n([tf.reduce_sum(x * tf.square(w - anchor)) for x, w, anchor in parts])
        return {"mas_loss": self.cost * distance}

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        """Σ |∇ ‖policy‖²|, over one step of each unroll."""

        def add_row(row: tf.Tensor, sums: list[tf.Tensor]) -> Any:
            own = self._sensitivities(batch.take(row[None]))
            return row + 1, [total + each for total, each in zip(sums, own, strict=True)]

        size = batch.ages.shape[0]
        rows = tf.where(clock.updates_left <= OBSERVED_UPDATES, size, 0)
        start = tf.constant(0), [tf.zeros(w.shape) for w in self.learner.weights]
        return {"sums": tf.while_loop(lambda row, _: row < rows, add_row, start)[1]}

    def after_update(self, statistics: Statistics, clock: Clock) -> None:
        for total, each in zip(self.sums, statistics["sums"], strict=True):
            total.assign_add(each)

    def end_phase(self, clock: Clock) -> None:
        mean = tf.reduce_mean(tf.concat([tf.reshape(x, [-1]) for x in self.sums], axis=0))
        slots = self.importances, self.sums, self.anchors, self.learner.weights
        for importance, total, anchor, weight in zip(*slots, strict=True):
            importance.assign_add(tf.math.divide_no_nan(total, mean))
            total.assign(tf.zeros_like(total))
            anchor.assign(weight)

    def _sensitivities(self, one: Batch) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            policies = self.learner.predict(one).policy[:, 0]
            steps = policies.shape[0]
            is_chosen = tf.one_hot(one.seeds[0, 0] % steps, steps)[:, None]
            length = tf.reduce_sum(is_chosen * tf.square(tf.where(policies > -1e8, policies, 0.0)))
        parts = tape.gradient(length, self.learner.weights, unconnected_gradients="zero")
        return [tf.abs(tf.convert_to_tensor(part)) for part in parts]
