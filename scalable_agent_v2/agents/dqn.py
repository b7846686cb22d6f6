"""Double DQN (Mnih et al. 2015; van Hasselt et al. 2016), with n-step returns."""

from __future__ import annotations

from typing import Any

from scalable_agent_v2 import networks
from scalable_agent_v2.agents import OffPolicyAgent, TransitionObjective
from scalable_agent_v2.agents.objective import DISCOUNT, IMPORTANCE_WEIGHT, TD_ERROR
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.lazy import tf
from scalable_agent_v2.settings.parts import NetworkSettings
from scalable_agent_v2.structs import AgentOutput, Batch, Predictions, StepOutput, Terms
from scalable_agent_v2.target_updates import periodic_target_update


def double_q_error(
    *, q_tm1: Any, a_tm1: Any, r_t: Any, discount_t: Any, q_t_online: Any, q_t_target: Any
) -> tf.Tensor:
    """Returns the TD errors, in the shape of `r_t`. Each q has one more axis, for the actions."""
    a_t = tf.argmax(q_t_online, axis=-1)  # The online network chooses, the target one scores.
    target = r_t + discount_t * tf.gather(q_t_target, a_t, batch_dims=a_t.shape.rank)
    return tf.stop_gradient(target) - tf.gather(q_tm1, a_tm1, batch_dims=a_t.shape.rank)


class DoubleQObjective(TransitionObjective["Dqn"]):
    def __init__(self, agent: Dqn, policy: networks.PolicyNetwork) -> None:
        super().__init__(agent, policy)
        self.target = policy.copy()
        pair = self.target.variables, policy.live_variables
        self._follow = periodic_target_update(*pair, agent.target_update_period, agent.target_tau)
        self.state["target"] = {**self.target.named_variables, "calls": self._follow.calls}

    def losses(self, batch: Batch, predicted: Predictions) -> tuple[Terms, Terms]:
        following = self.step(batch.unrolls.env_outputs, 1)
        errors = double_q_error(
            q_tm1=predicted.policy,
            a_tm1=batch.unrolls.agent_outputs.action,
            r_t=following.reward,
            discount_t=batch.stored[DISCOUNT],
            q_t_online=self.policy.outputs(following).policy,
            q_t_target=self.target.outputs(following).policy,
        )
        huber = tf.where(tf.abs(errors) <= 1, 0.5 * tf.square(errors), tf.abs(errors) - 0.5)
        return {"td_loss": batch.stored[IMPORTANCE_WEIGHT] * huber}, {TD_ERROR: errors}

    def update_targets(self) -> None:
        self._follow()


class Dqn(OffPolicyAgent):
    n_step: int = 3
    updates_per_step: float = 0.25
    target_update_period: int = 100
    target_tau: float = 1.0
    exploration_frames: int = 10_000
    final_epsilon: float = 0.05

    objective, presets = DoubleQObjective, ("off_policy.toml", "dqn.toml", "buffers.toml")
    actions = "Discrete"

    @classmethod
    def can_play(cls, spec: SharedSpec) -> bool:
        return spec.actions.kind == "discrete"

    def make_network(self, settings: NetworkSettings, spec: SharedSpec) -> networks.Network:
        return networks.QNetwork(settings, spec)

    def explore(
        self, policy: networks.PolicyNetwork, step: StepOutput, state: Any, seed: Any, frame: Any
    ) -> tuple[AgentOutput, Any]:
        """ε-greedy. ε falls in a line from 1, starting when the warm-up ends."""
        greedy, _ = policy.act(step, state, seed)
        left = tf.clip_by_value(1 - (frame - self.warmup_frames) / self.exploration_frames, 0, 1)
        epsilon = self.final_epsilon + (1 - self.final_epsilon) * left
        size, num_actions = greedy.policy.shape
        any_action = tf.random.stateless_uniform([size], seed, 0, num_actions, tf.int32)
        if policy.spec.has_mask:
            chances = tf.random.stateless_uniform([size, num_actions], seed)
            any_action = tf.argmax(tf.where(step.observation[-1] > 0, chances, -1.0), -1, tf.int32)
        explores = tf.random.stateless_uniform([size], seed + [1, 0]) < epsilon
        return greedy._replace(action=tf.where(explores, any_action, greedy.action)), ()
