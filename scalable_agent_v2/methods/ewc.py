"""Online elastic weight consolidation (Schwarz et al. 2018), on the policy's Fisher diagonal."""

from __future__ import annotations

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, setting
from scalable_agent_v2.structs import Batch, Clock, Predictions, Terms

OBSERVED_UPDATES = 100  # At the end of each phase.


class Ewc(Method):
    """Holds each weight near its value at the last phase's end, as far as the policy needed it."""

    told = "boundaries"
    cost: float = setting(0.00016, "Weight of the penalty.", low=0, high=1e9)
    decay: float = setting(0.9, "Share of older importances that a boundary keeps.", low=0, high=1)

    def build(self, learner: Learner) -> None:
        self.learner = learner
        self.anchors, self.importances, self.fisher_sums = (
            [tf.Variable(tf.zeros(w.shape), trainable=False) for w in learner.weights]
            for _ in range(3)
        )

    def penalty(self) -> Terms:
        """½ Σ F (θ - θ*)², where θ* are the weights at the last phase's end."""
        parts = zip(self.importances, self.learner.weights, self.anchors, strict=True)
        distance = tf.add_n([tf.reduce_sum(f * tf.square(w - anchor)) for f, w, anchor in parts])
        return {"ewc_loss": self.cost * 0.5 * distance}

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        scores = tf.cond(
            clock.updates_left <= OBSERVED_UPDATES,
            lambda: self._scores(batch),
            lambda: [tf.zeros(w.shape) for w in self.learner.weights],
        )
        return {"scores": scores}

    def after_update(self, statistics: Statistics, clock: Clock) -> None:
        """Scores of freshly drawn actions are independent with mean zero.

        So the square of their sum estimates the sum of their squares, with no gradient a step.
        """
        for total, score in zip(self.fisher_sums, statistics["scores"], strict=True):
            total.assign_add(tf.square(score))

    def end_phase(self, clock: Clock) -> None:
        """F ← decay × F + this phase's Fisher, scaled to a mean of 1 so that tasks count alike."""
        mean = tf.reduce_mean(tf.concat([tf.reshape(f, [-1]) for f in self.fisher_sums], axis=0))
        slots = self.importances, self.fisher_sums, self.anchors, self.learner.weights
        for importance, fisher, anchor, weight in zip(*slots, strict=True):
            importance.assign(self.decay * importance + tf.math.divide_no_nan(fisher, mean))
            fisher.assign(tf.zeros_like(fisher))
            anchor.assign(weight)

    def _scores(self, batch: Batch) -> list[tf.Tensor]:
        """Returns Σ ∇ log π(a), for actions that each row draws with its own seed."""
        learner, taken = self.learner, batch.unrolls.agent_outputs.action
        with tf.GradientTape() as tape:
            by_row = tf.transpose(learner.predict(batch).policy, [1, 0, 2])
            with tape.stop_recording():
                actions = tf.map_fn(
                    lambda row: learner.distribution(row[0]).sample(seed=row[1]),
                    (by_row, batch.seeds),
                    fn_output_signature=taken.dtype,
                )
            log_probs = learner.distribution(by_row).log_prob(tf.stop_gradient(actions))
        scores = tape.gradient(log_probs, learner.weights, unconnected_gradients="zero")
        return list(map(tf.convert_to_tensor, scores))
