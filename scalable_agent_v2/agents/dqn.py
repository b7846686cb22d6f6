"""Double DQN (Mnih et al. 2015; van Hasselt et al. 2016), with n-step returns."""

import threading
from typing import Any

import keras
import tensorflow as tf

from scalable_agent_v2.agents.off_policy import OffPolicyAgent
from scalable_agent_v2.agents.policy_average import PolicyAverage
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.environments.workers.graph import blank_step
from scalable_agent_v2.networks import layers, naming, optimizers, torsos
from scalable_agent_v2.replay.transitions import Transition
from scalable_agent_v2.resolve.plans import Plan
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.structs import AgentOutput, StepOutput
from scalable_agent_v2.target_updates import periodic_target_update, update_target_variables


def double_q_error(
    batch: Transition, *, q_tm1: tf.Tensor, q_t_online: tf.Tensor, q_t_target: tf.Tensor
) -> tf.Tensor:
    """Returns the [B] TD errors; each q is [B, A]."""
    a_t = tf.argmax(q_t_online, axis=-1)  # The online network chooses, the target one scores.
    target = batch.r_t + batch.discount_t * tf.gather(q_t_target, a_t, batch_dims=1)
    return tf.stop_gradient(target) - tf.gather(q_tm1, batch.a_tm1, batch_dims=1)


class QNetwork:
    """As a `Policy`, it is greedy."""

    def __init__(self, config: Config, spec: SharedSpec) -> None:
        self.spec, self._encoder = spec, layers.Encoder(spec.inputs, config)
        self._head = torsos.dense(spec.actions.counts[0], scale=config.head_scale)
        self.values(blank_step(spec, 2).observation)  # Creates the variables.
        self.variables = layers.variables_of(self._encoder, self._head)
        parts = {"encoder": self._encoder, "head": self._head}
        self.named_variables = naming.name_variables(parts, self.variables)

    def regularization(self) -> tf.Tensor:
        return sum(layers.regularization(self._encoder).values())

    def values(self, observation: Any) -> tf.Tensor:
        return layers.masked(self._head(self._encoder(observation)), self.spec, observation)

    def initial_state(self, batch_size: int | tf.Tensor) -> tuple[()]:
        return ()

    def act(self, step: StepOutput, state: Any, seed: tf.Tensor) -> tuple[AgentOutput, Any]:
        q = self.values(step.observation)
        return AgentOutput(tf.argmax(q, -1, tf.int32), q, tf.reduce_max(q, axis=-1)), ()


class Dqn:
    def __init__(self, config: Config, spec: SharedSpec, online: QNetwork) -> None:
        self._config, self._online, self._target = config, online, QNetwork(config, spec)
        weights = naming.trainable(online.named_variables)
        self._trainable = list(weights.values())
        self._optimizer = optimizers.make_optimizer(config, weights)
        pair = self._target.variables, online.variables
        update_target_variables(*pair)
        period, tau = config.target_update_period, config.target_tau
        self._update_target = periodic_target_update(*pair, period, tau)
        target_state = {**self._target.named_variables, "calls": self._update_target.calls}
        self._average = PolicyAverage(online.named_variables, config.policy_average)
        self.state = {
            "optimizer": self._optimizer.state,
            "target": target_state,
            **self._average.state,
        }

    def exploration_state(self, batch_size: int) -> tuple[()]:
        return ()

    def explore(
        self, step: StepOutput, state: Any, seed: tf.Tensor, frame: tf.Tensor
    ) -> tuple[AgentOutput, Any]:
        """ε-greedy. ε falls in a line from 1, starting when the warm-up ends."""
        config, (greedy, _) = self._config, self._online.act(step, state, seed)
        left = tf.clip_by_value(
            1 - (frame - config.warmup_frames) / config.exploration_frames, 0, 1
        )
        epsilon = config.final_epsilon + (1 - config.final_epsilon) * left
        size, num_actions = greedy.policy.shape
        any_action = tf.random.stateless_uniform([size], seed, 0, num_actions, tf.int32)
        if self._online.spec.has_mask:
            chances = tf.random.stateless_uniform([size, num_actions], seed)
            chances = layers.masked(chances, self._online.spec, step.observation)
            any_action = tf.argmax(chances, -1, tf.int32)
        explores = tf.random.stateless_uniform([size], seed + [1, 0]) < epsilon
        return greedy._replace(action=tf.where(explores, any_action, greedy.action)), ()

    def update(
        self, batch: Transition, weights: tf.Tensor, rate: tf.Tensor, seed: tf.Tensor
    ) -> Any:
        q_t_online, q_t_target = self._online.values(batch.s_t), self._target.values(batch.s_t)
        with tf.GradientTape() as tape:
            q_tm1 = self._online.values(batch.s_tm1)
            errors = double_q_error(
                batch, q_tm1=q_tm1, q_t_online=q_t_online, q_t_target=q_t_target
            )
            loss = tf.reduce_mean(weights * keras.losses.huber(0.0, errors[:, None]))
            loss += self._online.regularization()
        gradients = tape.gradient(loss, self._trainable, unconnected_gradients="zero")
        gradients, norm = optimizers.checked_and_clipped(gradients, self._config.max_gradient_norm)
        self._optimizer.apply(gradients, rate)
        self._update_target()
        self._average.update()
        return errors, loss, norm


make_policy = QNetwork


def make_agent(plan: Plan, policy: QNetwork, stop: threading.Event) -> OffPolicyAgent:
    return OffPolicyAgent(plan, Dqn(plan.config, plan.spec, policy), stop)
