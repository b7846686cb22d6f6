"""CLEAR (Rolnick et al. 2018), "Experience Replay for Continual Learning"."""

from __future__ import annotations

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner, setting
from scalable_agent_v2.methods.replay import Replay
from scalable_agent_v2.structs import Batch, Predictions, Terms


class Clear(Replay):
    """Replay, on which the policy and the value also clone what they once put out."""

    policy_cloning_cost: float = setting(0.01, "Weight of KL(stored ‖ policy).", low=0, high=1e9)
    value_cloning_cost: float = setting(0.005, "Weight of (value - stored)².", low=0, high=1e9)

    def build(self, learner: Learner) -> None:
        self.learner = learner

    def losses(self, batch: Batch, predicted: Predictions, terms: Terms) -> Terms:
        costs = self.policy_cloning_cost * batch.is_replayed
        drift = tf.square(predicted.baseline - batch.unrolls.agent_outputs.baseline)
        return {
            **with_policy_cloning(self.learner, batch, predicted, terms, costs),
            "value_cloning_loss": self.value_cloning_cost * batch.is_replayed * drift,
        }


def with_policy_cloning(
    learner: Learner, batch: Batch, predicted: Predictions, terms: Terms, costs: tf.Tensor
) -> Terms:
    """Adds costs × Σ μ log(μ/π), with [B] costs. This direction keeps π above 0 wherever μ is."""
    target, policy = map(learner.distribution, (batch.cloning_target, predicted.policy))
    before = terms.get("policy_cloning_loss", 0.0)
    return {"policy_cloning_loss": before + costs * target.kl_divergence(policy)}
