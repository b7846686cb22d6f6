"""Regenerative regularization (Kumar et al. 2023). Ours has a factor of ½."""

from __future__ import annotations

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner, Method, setting
from scalable_agent_v2.structs import Terms


class L2Init(Method):
    """Pulls the weights toward those that the run began with, so that they stay plastic."""

    cost: float = setting(0.0002, "Weight of the penalty.", low=0, high=1e9)

    def build(self, learner: Learner) -> None:
        self.weights = learner.weights
        self.start = [tf.Variable(w, trainable=False) for w in self.weights]

    def penalty(self) -> Terms:
        distances = [tf.nn.l2_loss(w - x) for w, x in zip(self.weights, self.start, strict=True)]
        return {"l2_init_loss": self.cost * tf.add_n(distances)}
