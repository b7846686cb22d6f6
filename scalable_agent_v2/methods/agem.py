"""Averaged gradient episodic memory (Chaudhry et al. 2019).

Its memory is the reservoir, so it needs no boundaries and also holds the present task. The
memory's loss is V-trace's. Replayed unrolls take the place of fresh ones, as under `replay`.
"""

from __future__ import annotations

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner, Statistics
from scalable_agent_v2.methods.replay import Replay
from scalable_agent_v2.structs import Batch, Clock, Predictions, Terms


class Agem(Replay):
    """Learns from fresh unrolls, but drops the part of the gradient that opposes the replay's."""

    replay_ratio: float = 0.25

    def build(self, learner: Learner) -> None:
        self.learner = learner

    def losses(self, batch: Batch, predicted: Predictions, terms: Terms) -> Terms:
        return {name: (1.0 - batch.is_replayed) * term for name, term in terms.items()}

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        memory = batch.select(self.learner.replay_rows(batch))
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(memory.is_replayed * self.learner.own_loss(memory))
        parts = tape.gradient(loss, self.learner.weights, unconnected_gradients="zero")
        return {"memory": list(map(tf.convert_to_tensor, parts))}

    def gradients(self, gradients: list[tf.Tensor], statistics: Statistics) -> list[tf.Tensor]:
        """g - min(g·m, 0) / (m·m) m: the nearest gradient whose product with m is not negative."""
        pairs = list(zip(gradients, statistics["memory"], strict=True))
        agreement = tf.add_n([tf.reduce_sum(ours * memory) for ours, memory in pairs])
        length = tf.add_n([tf.reduce_sum(tf.square(memory)) for _, memory in pairs])
        share = tf.math.divide_no_nan(tf.minimum(agreement, 0.0), length)
        return [ours - share * memory for ours, memory in pairs]
