"""Averaged gradient episodic memory (Chaudhry et al. 2019).

Its memory is a uniform sample of the earlier phases, and the memory's loss is the agent's own.
"""

from __future__ import annotations

from collections.abc import Sequence

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.consolidation import dense_gradients
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, setting
from scalable_agent_v2.methods.replay import Replay
from scalable_agent_v2.structs import Batch, Clock, Predictions


class Agem(Replay):
    """Drops the part of the gradient that would raise the loss on a batch of earlier phases."""

    told = "boundaries"
    replay_ratio: float = 0.0
    past_batch_size: int = setting(  # type: ignore[misc]
        32, "Unrolls of earlier phases that each update looks at.", low=1, high=16384
    )

    def check(self, methods: Sequence[Method]) -> None:
        if self.replay_ratio:
            raise ValueError("it gives up no fresh unroll. Give past_batch_size, not replay_ratio.")

    def build(self, learner: Learner) -> None:
        self.learner = learner

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(batch.past.is_replayed * self.learner.own_loss(batch.past))
        return {"memory": dense_gradients(tape, loss, self.learner)}

    def gradients(self, gradients: list[tf.Tensor], statistics: Statistics) -> list[tf.Tensor]:
        """g - min(g·m, 0) / (m·m) m: the nearest gradient whose product with m is not negative."""
        pairs = list(zip(gradients, statistics["memory"], strict=True))
        agreement = tf.add_n([tf.reduce_sum(ours * memory) for ours, memory in pairs])
        length = tf.add_n([tf.reduce_sum(tf.square(memory)) for _, memory in pairs])
        share = tf.math.divide_no_nan(tf.minimum(agreement, 0.0), length)
        return [ours - share * memory for ours, memory in pairs]
