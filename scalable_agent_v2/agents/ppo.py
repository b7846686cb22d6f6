"""PPO (Schulman et al. 2017): epochs of minibatches on each round of unrolls."""

from __future__ import annotations

from scalable_agent_v2 import vtrace
from scalable_agent_v2.agents import Objective, OnPolicyAgent
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.lazy import tf
from scalable_agent_v2.structs import Batch, Predictions, Terms


class ClippedObjective(Objective["Ppo"]):
    def losses(self, batch: Batch, predicted: Predictions) -> tuple[Terms, Terms]:
        """Advantages come from the stored values. Only an unroll's last value is a present one."""
        agent, (_, steps, acted) = self.agent, batch.unrolls
        policy, behaviour = map(self.policy.distribution, (predicted.policy[:-1], acted.policy))
        ratios = tf.exp(policy.log_prob(acted.action) - behaviour.log_prob(acted.action))
        values = tf.concat([acted.baseline, tf.stop_gradient(predicted.baseline[-1:])], axis=0)
        rewards, discounts = self.rewards_and_discounts(steps, values)
        advantages = vtrace.generalized_advantages(rewards, discounts, values, agent.gae_lambda)
        errors = acted.baseline + advantages - predicted.baseline[:-1]

        counted = tf.cast(batch.has_action, tf.float32)
        mean, variance = tf.nn.weighted_moments(advantages, [0, 1], counted)
        advantages = (advantages - mean) / (tf.sqrt(variance) + 1e-8)
        clipped = tf.clip_by_value(ratios, 1 - agent.clip_range, 1 + agent.clip_range)
        return {
            "policy_gradient_loss": -tf.minimum(ratios * advantages, clipped * advantages),
            "baseline_loss": agent.baseline_cost * 0.5 * tf.square(errors),
            "entropy_loss": -agent.entropy_cost * policy.entropy(),
        }, {}


class Ppo(OnPolicyAgent):
    entropy_cost: float = 0.01
    baseline_cost: float = 0.5
    epochs: int = 4
    minibatches: int = 8
    clip_range: float = 0.2
    gae_lambda: float = 0.95

    objective, presets = ClippedObjective, ("on_policy.toml", "ppo.toml")

    @property
    def epochs_and_minibatches(self) -> tuple[int, int]:
        return self.epochs, self.minibatches

    @classmethod
    def standardizes_every_input(cls, spec: SharedSpec) -> bool:
        return spec.actions.kind == "continuous"  # It does not learn Hopper otherwise.
