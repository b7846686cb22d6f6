"""Progress & Compress (Schwarz et al. 2018), with one network that is each column in turn.

The paper's active column reads the knowledge base through lateral connections. Ours starts each
phase as a copy of it. So evaluations show the knowledge base at a phase's end, and the active
column before the compression.
"""

from __future__ import annotations

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.ewc import OBSERVED_UPDATES, Ewc
from scalable_agent_v2.methods.last_share import LastShare
from scalable_agent_v2.methods.protocol import Learner, Statistics, setting
from scalable_agent_v2.structs import Batch, Clock, Predictions, Terms


class ProgressAndCompress(Ewc):
    """Learns each task freely, then distils it into a knowledge base that online EWC protects.

    Until then, EWC's anchors hold the knowledge base.
    """

    cost: float = 0.08
    compress_share: float = setting(0.3, "Of a phase, for the distillation.", low=0, high=1)

    def build(self, learner: Learner) -> None:
        super().build(learner)
        self.active, self.compressing = learner.copy_network(), LastShare(self.compress_share)
        for knowledge, weight in zip(self.anchors, learner.weights, strict=True):
            knowledge.assign(weight)

    def prepare(self, batch: Batch) -> Batch:
        is_on, stored = self.compressing.is_on == 1, batch.cloning_target
        target = tf.cond(is_on, lambda: self.active.predict(batch).policy, lambda: stored)
        return batch._replace(cloning_target=target)

    def losses(self, batch: Batch, predicted: Predictions, terms: Terms) -> Terms:
        is_on = self.compressing.is_on
        active, knowledge = map(self.learner.distribution, (batch.cloning_target, predicted.policy))
        progress = {name: (1 - is_on) * term for name, term in terms.items()}
        return progress | {"distillation_loss": is_on * active.kl_divergence(knowledge)}

    def penalty(self) -> Terms:
        return {name: self.compressing.is_on * term for name, term in super().penalty().items()}

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        """The Fisher is the knowledge base's."""
        left = tf.where(self.compressing.is_on == 1, clock.updates_left, OBSERVED_UPDATES + 1)
        return super().statistics(batch, predicted, clock._replace(updates_left=left))

    def after_update(self, statistics: Statistics, clock: Clock) -> None:
        super().after_update(statistics, clock)
        tf.cond(self.compressing.begins(clock), self._swap_columns, lambda: None)

    def end_phase(self, clock: Clock) -> None:
        super().end_phase(clock)
        self.compressing.reset()
        self.learner.reset_optimizer(self.learner.weights)

    def _swap_columns(self) -> None:
        columns = self.learner.weights, self.active.weights, self.anchors
        for weight, active, knowledge in zip(*columns, strict=True):
            active.assign(weight)
            weight.assign(knowledge)
        self.learner.reset_optimizer(self.learner.weights)
