"""The L2 baseline of Continual World (Wołczyk et al. 2021)."""

from __future__ import annotations

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.consolidation import weighted_distance, zeros_like_weights
from scalable_agent_v2.methods.protocol import Learner, Method, setting
from scalable_agent_v2.structs import Clock, Terms
from scalable_agent_v2.target_updates import update_target_variables


class L2(Method):
    """Holds the policy's weights near the last phase's, more firmly with each phase that ends."""

    told = "boundaries"
    cost: float = setting(0.001, "Weight of the penalty, for each phase.", low=0, high=1e9)

    def build(self, learner: Learner) -> None:
        self.learner, self.anchors = learner, zeros_like_weights(learner)
        self.phases = tf.Variable(0.0, trainable=False)

    def penalty(self) -> Terms:
        distance = weighted_distance(self.learner, [1.0] * len(self.anchors), self.anchors)
        return {"l2_loss": self.cost * self.phases * distance}

    def end_phase(self, clock: Clock) -> None:
        update_target_variables(self.anchors, self.learner.weights)
        self.phases.assign_add(1.0)
