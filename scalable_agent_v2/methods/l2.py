"""The L2 baseline of Continual World (Wołczyk et al. 2021). Ours has a factor of ½."""

from __future__ import annotations

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner, Method, setting
from scalable_agent_v2.structs import Clock, Terms


class L2(Method):
    """Holds all weights alike near their values at the last phase's end."""

    told = "boundaries"
    cost: float = setting(0.008, "Weight of the penalty.", low=0, high=1e9)

    def build(self, learner: Learner) -> None:
        self.weights = learner.weights
        self.anchors = [tf.Variable(tf.zeros(w.shape), trainable=False) for w in self.weights]
        self.has_anchors = tf.Variable(0.0, trainable=False)

    def penalty(self) -> Terms:
        distances = [tf.nn.l2_loss(w - x) for w, x in zip(self.weights, self.anchors, strict=True)]
        return {"l2_loss": self.cost * self.has_anchors * tf.add_n(distances)}

    def end_phase(self, clock: Clock) -> None:
        for anchor, weight in zip(self.anchors, self.weights, strict=True):
            anchor.assign(weight)
        self.has_anchors.assign(1.0)
