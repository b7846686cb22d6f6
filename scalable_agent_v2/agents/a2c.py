"""A2C (Mnih et al. 2016, without the asynchrony): one update from each round of unrolls."""

from __future__ import annotations

from scalable_agent_v2 import vtrace
from scalable_agent_v2.agents import Objective, OnPolicyAgent
from scalable_agent_v2.lazy import tf
from scalable_agent_v2.structs import Batch, Predictions, Terms


class AdvantageObjective(Objective["A2c"]):
    def losses(self, batch: Batch, predicted: Predictions) -> tuple[Terms, Terms]:
        (_, steps, acted), values = batch.unrolls, tf.stop_gradient(predicted.baseline)
        policy = self.policy.distribution(predicted.policy[:-1])
        rewards, discounts = self.rewards_and_discounts(steps, values)
        # With λ = 1 these are the n-step returns, less the values.
        advantages = vtrace.generalized_advantages(rewards, discounts, values, 1.0)
        errors = values[:-1] + advantages - predicted.baseline[:-1]
        return {
            "policy_gradient_loss": -advantages * policy.log_prob(acted.action),
            "baseline_loss": self.agent.baseline_cost * 0.5 * tf.square(errors),
            "entropy_loss": -self.agent.entropy_cost * policy.entropy(),
        }, {}


class A2c(OnPolicyAgent):
    entropy_cost: float = 0.01
    baseline_cost: float = 0.5

    objective, presets = AdvantageObjective, ("on_policy.toml", "a2c.toml")
