"""PPO (Schulman et al. 2017): epochs of minibatches on each round of unrolls."""

from __future__ import annotations

from scalable_agent_v2 import vtrace
from scalable_agent_v2.agents import Objective, OnPolicyAgent
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.lazy import tf
from scalable_agent_v2.structs import Batch, Predictions, Terms

ADVANTAGE, RETURN, LOG_PROB = "advantage", "return", "acted_log_prob"  # In `Batch.stored`.


class ClippedObjective(Objective["Ppo"]):
    def round_fields(self, whole_round: Batch) -> Terms:
        """GAE on the values that acted. Advantages are standardised over the whole round."""
        values = self.policy.acted_values(whole_round.unrolls)
        rewards, discounts = self.rewards_and_discounts(whole_round.unrolls.env_outputs, values)
        raw = vtrace.generalized_advantages(rewards, discounts, values, self.agent.gae_lambda)
        counted = tf.cast(whole_round.has_action, tf.float32)
        mean, variance = tf.nn.weighted_moments(raw, [0, 1], counted)
        acted = whole_round.unrolls.agent_outputs
        return {
            ADVANTAGE: (raw - mean) / (tf.sqrt(variance) + 1e-8),
            RETURN: values[:-1] + raw,
            LOG_PROB: self.policy.distribution(acted.policy).log_prob(acted.action),
        }

    def predict(self, batch: Batch) -> Predictions:
        return self.policy.predict(batch)

    def losses(self, batch: Batch, predicted: Predictions) -> tuple[Terms, Terms]:
        agent, policy = self.agent, self.policy.distribution(predicted.policy)
        action = batch.unrolls.agent_outputs.action
        ratios = tf.exp(policy.log_prob(action) - batch.stored[LOG_PROB])
        advantages, errors = batch.stored[ADVANTAGE], batch.stored[RETURN] - predicted.baseline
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
    shuffles_steps = True

    @property
    def epochs_and_minibatches(self) -> tuple[int, int]:
        return self.epochs, self.minibatches

    @classmethod
    def standardizes_every_input(cls, spec: SharedSpec) -> bool:
        return spec.actions.kind == "continuous"  # It does not learn Hopper otherwise.
