"""An agent of your own. Every method, evaluation, resuming and the export work with it.

python examples/own_agent.py
python experiment.py --level_name=CartPole-v1 --agent=examples.own_agent:Reinforce --method=l2_init
"""

import tensorflow as tf

from scalable_agent_v2 import Config, train, vtrace
from scalable_agent_v2.agents import Objective, OnPolicyAgent


class ReturnsOfTheUnroll(Objective):
    def losses(self, batch, predicted):
        _, steps, acted = batch.unrolls
        no_values = tf.zeros_like(steps.reward)
        rewards, discounts = self.rewards_and_discounts(steps, no_values)
        returns = vtrace.generalized_advantages(rewards, discounts, no_values, 1.0)
        advantages = returns - tf.reduce_mean(returns, axis=1, keepdims=True)
        policy = self.policy.distribution(predicted.policy[:-1])
        return {
            "policy_gradient_loss": -advantages * policy.log_prob(acted.action),
            "entropy_loss": -self.agent.entropy_cost * policy.entropy(),
        }, {}


class Reinforce(OnPolicyAgent):
    """REINFORCE (Williams 1992), with the other environments' returns as its baseline."""

    entropy_cost: float = 0.001  # --entropy_cost sets it.

    objective = ReturnsOfTheUnroll


if __name__ == "__main__":
    settings = {"total_environment_frames": 50_000, "unroll_length": 32}
    train(Config(level_name="CartPole-v1", agent="own_agent:Reinforce", **settings))
