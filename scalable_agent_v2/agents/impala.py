"""IMPALA (Espeholt et al. 2018): an actor-critic whose V-trace corrects for old unrolls."""

from __future__ import annotations

from scalable_agent_v2 import losses, networks, vtrace
from scalable_agent_v2.agents import ActorLearnerAgent, Objective
from scalable_agent_v2.lazy import tf
from scalable_agent_v2.structs import Batch, Predictions, Terms
from scalable_agent_v2.target_updates import periodic_target_update


class VTraceObjective(Objective["Impala"]):
    def __init__(self, agent: Impala, policy: networks.PolicyNetwork) -> None:
        super().__init__(agent, policy)
        self.target = None  # The slow network that values are bootstrapped from.
        if agent.target_update_period > 1 or agent.target_tau < 1:
            self.target = policy.copy()
            pair = self.target.variables, policy.live_variables
            self._follow = periodic_target_update(
                *pair, agent.target_update_period, agent.target_tau
            )
            self.state["target"] = {**self.target.named_variables, "calls": self._follow.calls}

    def losses(self, batch: Batch, predicted: Predictions) -> tuple[Terms, Terms]:
        agent, (_, steps, acted) = self.agent, batch.unrolls
        policy, baseline = self.policy.distribution(predicted.policy[:-1]), predicted.baseline[:-1]
        log_probs = policy.log_prob(acted.action)
        log_rhos = log_probs - self.policy.distribution(acted.policy).log_prob(acted.action)
        values = (self.target.unroll(batch.unrolls) if self.target else predicted).baseline
        rewards, discounts = self.rewards_and_discounts(steps, values)
        vs, advantages = vtrace.from_importance_weights(
            log_rhos, discounts, rewards, values[:-1], bootstrap_value=values[-1]
        )
        # A task whose values are small would otherwise be drowned by one whose values are large.
        relative = losses.relative_weights(baseline) if agent.relative_losses else 1.0
        entropy = policy.entropy()
        terms = {
            "policy_gradient_loss": -relative * advantages * log_probs,
            "baseline_loss": agent.baseline_cost * 0.5 * relative * tf.square(vs - baseline),
            "entropy_loss": -agent.entropy_cost * entropy,
        }
        return terms, {
            "entropy": entropy,
            "value_error": tf.abs(vs - baseline),
            "importance_ratio": tf.exp(tf.minimum(log_rhos, 0.0)),
        }

    def update_targets(self) -> None:
        if self.target:
            self._follow()


class Impala(ActorLearnerAgent):
    entropy_cost: float = 0.01
    baseline_cost: float = 0.5
    target_update_period: int = 1
    target_tau: float = 1.0
    relative_losses: bool = False

    objective, presets, method_on_sequences = VTraceObjective, ("impala.toml",), "clear"

    def loss_scale(self, num_samples: int) -> float:
        """The published rates, clipping norm and RMSProp's ε are for a sum over the batch."""
        return num_samples
