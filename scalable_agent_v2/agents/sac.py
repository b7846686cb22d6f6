"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018, arXiv 1812.05905).

Actions lie in ±1, which the workers stretch to a task's bounds. As in Continual World, one update
takes the gradients of the actor, the critics and the temperature at the same weights.
"""

from __future__ import annotations

import math
from typing import Any

from scalable_agent_v2 import networks
from scalable_agent_v2.agents import ContinuousAgent, TransitionObjective
from scalable_agent_v2.agents.objective import DISCOUNT, IMPORTANCE_WEIGHT, TD_ERROR
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.lazy import tf
from scalable_agent_v2.settings.parts import NetworkSettings
from scalable_agent_v2.structs import AgentOutput, Batch, Predictions, StepOutput, Terms, prefixed
from scalable_agent_v2.target_updates import periodic_target_update, update_target_variables


class SoftObjective(TransitionObjective["Sac"]):
    critics: networks.Critics

    def __init__(self, agent: Sac, policy: networks.PolicyNetwork) -> None:
        super().__init__(agent, policy)
        self.critics, self.target_critics = (networks.Critics(policy.network, 2) for _ in range(2))
        targets = prefixed("critics", self.target_critics.named_variables)
        pair = [*targets.values()], [*self.critics.named_variables.values()]
        update_target_variables(*pair)
        self._follow = periodic_target_update(*pair, agent.target_update_period, agent.target_tau)
        self.state["target"] = {**targets, "calls": self._follow.calls}
        # Each head has a temperature. It is trained and saved with the critics.
        first = tf.fill([policy.num_heads], math.log(agent.initial_temperature))
        self.log_temperatures = self.critics.named_variables["log_temperature"] = tf.Variable(first)

    def losses(self, batch: Batch, predicted: Predictions) -> tuple[Terms, Terms]:
        s_tm1 = [each[0] for each in batch.unrolls.env_outputs.observation]
        heads = self.policy.network.chosen_heads(s_tm1)
        log_alpha = tf.reduce_sum(self.log_temperatures * (1.0 if heads is None else heads), -1)
        alpha = tf.stop_gradient(tf.exp(log_alpha))

        q_tm1 = self.critics.values(s_tm1, batch.unrolls.agent_outputs.action[0])
        errors = self.target_values(batch, alpha) - q_tm1  # [critics, B]
        squares = 0.5 * tf.reduce_sum(tf.square(errors), axis=0, keepdims=True)

        action, log_prob = self.sample(predicted.policy[0], batch.seeds[0])
        target_entropy = self.agent.target_entropy * self.policy.spec.actions.size
        terms = {
            "critic_loss": batch.stored[IMPORTANCE_WEIGHT] * squares,
            "policy_loss": (alpha * log_prob - self._lower_value(s_tm1, action))[None],
            "temperature_loss": (-log_alpha * tf.stop_gradient(log_prob + target_entropy))[None],
        }
        return terms, {TD_ERROR: tf.reduce_mean(tf.abs(errors), axis=0, keepdims=True)}

    def target_values(self, batch: Batch, alpha: tf.Tensor) -> tf.Tensor:
        """Returns r + γ (min Q′(s′, a′) - α log π(a′ | s′)), [1, B], with a′ from the policy."""
        following = self.step(batch.unrolls.env_outputs, 1)
        a_t, log_prob = self.sample(self.policy.outputs(following).policy[0], batch.seeds[0] + 1)
        q_t = self.target_critics.values([each[0] for each in following.observation], a_t)
        soft_value = tf.reduce_min(q_t, axis=0) - alpha * log_prob
        return tf.stop_gradient(following.reward + batch.stored[DISCOUNT] * soft_value)

    def sample(self, parameters: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns actions and their log probabilities. Gradients pass through both."""
        noise = tf.random.stateless_normal([parameters.shape[0], parameters.shape[1] // 2], seed)
        action, log_prob = self.policy.distribution(parameters).from_noise(noise)
        return action, log_prob

    def update_targets(self) -> None:
        self._follow()

    def logged(self, task: tf.Tensor) -> Terms:
        head = task % self.policy.num_heads
        return {"temperature": tf.exp(tf.gather(self.log_temperatures, head))}

    def _lower_value(self, s_tm1: list[tf.Tensor], action: tf.Tensor) -> tf.Tensor:
        """Returns min Q(s, a), with its gradient for the action, and none for the critics."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(fixed := tf.stop_gradient(action))
            value = tf.reduce_min(self.critics.values(s_tm1, fixed), axis=0)
        slope = tf.stop_gradient(tape.gradient(value, fixed))
        return tf.stop_gradient(value) + tf.reduce_sum(slope * (action - fixed), axis=-1)


class Sac(ContinuousAgent):
    batch_size: int = 128
    target_update_period: int = 1
    target_tau: float = 0.005
    initial_temperature: float = 1.0
    target_entropy: float = -1.0
    random_frames: int = 1000
    restart_each_phase: bool = False

    objective, presets = SoftObjective, ("off_policy.toml", "sac.toml", "buffers.toml")
    is_stochastic = True

    @property
    def starts_anew_in_each_phase(self) -> bool:
        return self.restart_each_phase

    @classmethod
    def standardizes_every_input(cls, spec: SharedSpec) -> bool:
        """A walker's height and tilt decide when it falls, and are tiny beside its velocities."""
        return True

    def make_network(self, settings: NetworkSettings, spec: SharedSpec) -> networks.Network:
        return networks.SquashedGaussianActor(settings, spec)

    def explore(
        self, policy: networks.PolicyNetwork, step: StepOutput, state: Any, seed: Any, frame: Any
    ) -> tuple[AgentOutput, Any]:
        """Samples from the policy, after `random_frames` of uniform actions."""
        output, _ = policy.act(step, (), seed)
        uniform = tf.random.stateless_uniform(output.action.shape, seed + [1, 0], -1.0, 1.0)
        action = tf.where(frame < self.random_frames, uniform, output.action)
        return output._replace(action=action), ()
