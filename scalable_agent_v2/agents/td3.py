"""TD3 (Fujimoto et al. 2018). Actions lie in ±1, which the workers stretch to a task's bounds.

In an update of both, the actor climbs the critic as that was before the update.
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

OU_CORRELATION = 0.95  # Of the noise in one step and the next.
TARGET_NOISE_LIMIT = 0.5
FLAT_BEYOND = 2.5  # Beyond this, tanh passes hardly any gradient.


class TwinCriticObjective(TransitionObjective["Td3"]):
    critics: networks.Critics
    policy_terms = ("policy_loss", "saturation_loss")

    def __init__(self, agent: Td3, policy: networks.PolicyNetwork) -> None:
        super().__init__(agent, policy)
        self.policy_period, self.target_actor = agent.policy_delay, policy.copy()
        self.critics, self.target_critics = (networks.Critics(policy.network, 2) for _ in range(2))
        targets = prefixed("actor", self.target_actor.named_variables)
        targets |= prefixed("critics", self.target_critics.named_variables)
        pair = [*targets.values()], [*policy.live_variables, *self.critics.named_variables.values()]
        update_target_variables(*pair)
        self._follow = periodic_target_update(*pair, agent.target_update_period, agent.target_tau)
        self.state["target"] = {**targets, "calls": self._follow.calls}

    def losses(self, batch: Batch, predicted: Predictions) -> tuple[Terms, Terms]:
        s_tm1 = [each[0] for each in batch.unrolls.env_outputs.observation]
        terms = self._actor_losses(s_tm1, predicted)
        q_tm1 = self.critics.values(s_tm1, batch.unrolls.agent_outputs.action[0])
        errors = self.target_values(batch) - q_tm1  # [critics, B]
        squares = tf.reduce_sum(tf.square(errors), axis=0, keepdims=True)
        terms["critic_loss"] = batch.stored[IMPORTANCE_WEIGHT] * squares
        return terms, {TD_ERROR: tf.reduce_mean(tf.abs(errors), axis=0, keepdims=True)}

    def target_values(self, batch: Batch) -> tf.Tensor:
        """Returns r + γ min Q′(s′, π′(s′) + clipped noise), [1, B]."""
        following = self.step(batch.unrolls.env_outputs, 1)
        a_t = self.target_actor.outputs(following).policy[0]
        noise = self.agent.target_noise_std * tf.random.stateless_normal(a_t.shape, batch.seeds[0])
        noise = tf.clip_by_value(noise, -TARGET_NOISE_LIMIT, TARGET_NOISE_LIMIT)
        s_t, a_t = [x[0] for x in following.observation], tf.clip_by_value(a_t + noise, -1.0, 1.0)
        q_t = tf.reduce_min(self.target_critics.values(s_t, a_t), axis=0)
        return tf.stop_gradient(following.reward + batch.stored[DISCOUNT] * q_t)

    def update_targets(self) -> None:
        self._follow()

    def _actor_losses(self, s_tm1: list[tf.Tensor], predicted: Predictions) -> Terms:
        """The first term has the gradient of -Q(s, π(s)) for the actor, and none for the critic."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(action := tf.stop_gradient(predicted.policy[0]))
            value = self.critics.value(0, s_tm1, action)
        slope = tf.stop_gradient(tape.gradient(value, action))
        before_tanh = self.policy.network.head_outputs(predicted.features[0], s_tm1)
        excess = tf.nn.relu(tf.abs(before_tanh) - FLAT_BEYOND)
        return {
            "policy_loss": -tf.reduce_sum(slope * predicted.policy, axis=-1),
            "saturation_loss": tf.reduce_mean(tf.square(excess), axis=-1)[None],
        }


class Td3(ContinuousAgent):
    batch_size: int = 128
    target_update_period: int = 1
    target_tau: float = 0.02
    exploration: str = "ou"
    exploration_std: float = 0.5
    target_noise_std: float = 0.2
    policy_delay: int = 2

    objective, presets = TwinCriticObjective, ("off_policy.toml", "td3.toml", "buffers.toml")

    def make_network(self, settings: NetworkSettings, spec: SharedSpec) -> networks.Network:
        return networks.DeterministicActor(settings, spec)

    def exploration_state(self, policy: networks.PolicyNetwork, batch_size: int) -> Any:
        return (tf.zeros([batch_size, policy.spec.actions.size]),)

    def explore(
        self, policy: networks.PolicyNetwork, step: StepOutput, state: Any, seed: Any, frame: Any
    ) -> tuple[AgentOutput, Any]:
        """Adds noise whose deviation settles at `exploration_std`. The warm-up has noise alone."""
        output, _ = policy.act(step, (), seed)
        kept = OU_CORRELATION if self.exploration == "ou" else 0.0
        fresh = tf.random.stateless_normal(output.action.shape, seed) * math.sqrt(1 - kept**2)
        noise = tf.where(step.is_first[:, None], 0.0, kept * state[0]) + fresh
        noisy = output.action + self.exploration_std * noise
        action = tf.clip_by_value(tf.where(frame < self.warmup_frames, noise, noisy), -1.0, 1.0)
        return output._replace(action=action), (noise,)
