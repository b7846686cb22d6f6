"""Progress & Compress (Schwarz et al. 2018).

The policy's own weights are each column in turn: the active one, which reads the knowledge base
through lateral connections, and then the knowledge base while it is distilled into. So an
evaluation at a phase's end shows the knowledge base. As in CORA, each phase's active column is new.
"""

from __future__ import annotations

from scalable_agent_v2.control_flow import when
from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.ewc import OBSERVED_UPDATES, Ewc
from scalable_agent_v2.methods.last_share import LastShare
from scalable_agent_v2.methods.laterals import Laterals
from scalable_agent_v2.methods.protocol import Learner, Statistics, setting
from scalable_agent_v2.structs import Batch, Clock, Predictions, Terms
from scalable_agent_v2.target_updates import update_target_variables


class ProgressAndCompress(Ewc):
    """Learns each task freely, then distils it into a knowledge base that online EWC protects.

    Until then, EWC's anchors hold the knowledge base.
    """

    cost: float = 2.0
    decay: float = 0.9
    compress_share: float = setting(0.3, "Of a phase, for the distillation.", low=0, high=1)

    def extend_policy(self) -> Laterals:
        return Laterals()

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
        half = 0.5 * self.compressing.is_on
        return {name: half * term for name, term in super().penalty().items()}

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        """The Fisher is the knowledge base's."""
        left = tf.where(self.compressing.is_on == 1, clock.updates_left, OBSERVED_UPDATES + 1)
        return super().statistics(batch, predicted, clock._replace(updates_left=left))

    def after_update(self, statistics: Statistics, clock: Clock) -> None:
        super().after_update(statistics, clock)
        when(self.compressing.begins(clock), self._swap_columns)

    def end_phase(self, clock: Clock) -> None:
        super().end_phase(clock)
        self.compressing.reset()
        for column in (self.learner, self.active):
            laterals = column.extensions[Laterals.name]
            for name, known in laterals.knowledge.items():
                known.assign(self.learner.named_weights[name])
            laterals.is_on.assign(1.0)
        update_target_variables(self.learner.weights, self.learner.random_weights(clock.seed))
        self.learner.reset_optimizer(self.learner.weights)

    def _fisher(self) -> list[tf.Tensor]:
        """The paper normalises it, so that tasks count alike. Ours has a mean of 1."""
        mean = tf.reduce_mean(tf.concat([tf.reshape(x, [-1]) for x in self.fisher_sums], axis=0))
        return [tf.math.divide_no_nan(total, mean) for total in self.fisher_sums]

    def _swap_columns(self) -> None:
        columns = self.learner.weights, self.active.weights, self.anchors
        for weight, active, knowledge in zip(*columns, strict=True):
            active.assign(weight)
            weight.assign(knowledge)
        self.learner.extensions[Laterals.name].is_on.assign(0.0)
        self.learner.reset_optimizer(self.learner.weights)
