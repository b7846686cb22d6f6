"""TD3 (Fujimoto et al. 2018). Actions lie in ±1, which the workers stretch to a task's bounds."""

import math
import threading
from typing import Any

import tensorflow as tf

from scalable_agent_v2.agents.off_policy import OffPolicyAgent
from scalable_agent_v2.agents.policy_average import PolicyAverage
from scalable_agent_v2.environments.spaces import Input, SharedSpec
from scalable_agent_v2.environments.workers.graph import blank_step
from scalable_agent_v2.networks import layers, naming, optimizers, torsos
from scalable_agent_v2.replay.transitions import Transition
from scalable_agent_v2.resolve.plans import Plan
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.structs import AgentOutput, StepOutput
from scalable_agent_v2.target_updates import periodic_target_update, update_target_variables

OU_CORRELATION = 0.95  # Of the noise in one step and the next.
TARGET_NOISE_LIMIT = 0.5
FLAT_BEYOND = 2.5


class Actor:
    """As a `Policy`, it adds no noise."""

    def __init__(self, config: Config, spec: SharedSpec) -> None:
        self._encoder = layers.Encoder(spec.inputs, config)
        self._head = torsos.dense(spec.actions.size, scale=config.head_scale)
        self(blank_step(spec, 2).observation)  # Creates the variables.
        self.variables = layers.variables_of(self._encoder, self._head)
        parts = {"encoder": self._encoder, "head": self._head}
        self.named_variables = naming.name_variables(parts, self.variables)

    def regularization(self) -> tf.Tensor:
        return sum(layers.regularization(self._encoder).values())

    def __call__(self, observation: Any) -> tf.Tensor:
        return tf.tanh(self.before_tanh(observation))

    def before_tanh(self, observation: Any) -> tf.Tensor:
        return self._head(self._encoder(observation))

    def initial_state(self, batch_size: int | tf.Tensor) -> tuple[()]:
        return ()

    def act(self, step: StepOutput, state: Any, seed: tf.Tensor) -> tuple[AgentOutput, Any]:
        action = self(step.observation)
        return AgentOutput(action, action, tf.zeros_like(step.reward)), ()


class Critic:
    def __init__(self, config: Config, spec: SharedSpec) -> None:
        inputs = (*spec.inputs, Input("vector", spec.actions.shape, "float32"))
        self._layers = [
            layers.Encoder(inputs, config),
            torsos.dense(1, scale=config.head_scale),
        ]
        if any(each.kind in ("image", "text") for each in inputs):  # These have not met the action.
            self._layers.insert(1, torsos.hidden_layer(torsos.TorsoShape.beside_images(config)))
        self(blank_step(spec, 2).observation, tf.zeros([2, spec.actions.size]))
        self.variables = layers.variables_of(*self._layers)
        self.named_variables = naming.name_variables(self._layers, self.variables)

    def regularization(self) -> tf.Tensor:
        return sum(layers.regularization(*self._layers).values())

    def __call__(self, observation: Any, action: tf.Tensor) -> tf.Tensor:
        x: Any = (*observation, action)
        for layer in self._layers:
            x = layer(x)
        return x[:, 0]


class Td3:
    def __init__(self, config: Config, spec: SharedSpec, actor: Actor) -> None:
        self._config, self._action_size = config, spec.actions.size
        self._actor, self._target_actor = actor, Actor(config, spec)
        self._critics, self._target_critics = ([Critic(config, spec) for _ in "12"] for _ in "ab")
        critics = _variables_of(self._critics)
        targets = naming.prefixed("actor", self._target_actor.named_variables)
        targets |= naming.prefixed("critics", _variables_of(self._target_critics))
        pair = list(targets.values()), [*actor.variables, *critics.values()]
        update_target_variables(*pair)
        period, tau = config.target_update_period, config.target_tau
        self._update_targets = periodic_target_update(*pair, period, tau)
        of_actor, of_critics = naming.trainable(actor.named_variables), naming.trainable(critics)
        self._actor_weights, self._critic_weights = [*of_actor.values()], [*of_critics.values()]
        self._actor_optimizer = optimizers.make_optimizer(config, of_actor)
        self._critic_optimizer = optimizers.make_optimizer(config, of_critics)
        self._updates = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._average = PolicyAverage(actor.named_variables, config.policy_average)
        self.state = {
            **self._average.state,
            "critics": critics,
            "target": {**targets, "calls": self._update_targets.calls},
            "optimizer": {
                **naming.prefixed("actor", self._actor_optimizer.state),
                **naming.prefixed("critics", self._critic_optimizer.state),
                "updates": self._updates,
            },
        }

    def exploration_state(self, batch_size: int) -> tuple[tf.Tensor]:
        return (tf.zeros([batch_size, self._action_size]),)

    def explore(
        self, step: StepOutput, state: Any, seed: tf.Tensor, frame: tf.Tensor
    ) -> tuple[AgentOutput, Any]:
        """Adds noise whose deviation settles at `exploration_std`. The warm-up has noise alone."""
        config, (output, _) = self._config, self._actor.act(step, (), seed)
        kept = OU_CORRELATION if config.exploration == "ou" else 0.0
        fresh = tf.random.stateless_normal(output.action.shape, seed) * math.sqrt(1 - kept**2)
        noise = tf.where(step.is_first[:, None], 0.0, kept * state[0]) + fresh
        noisy = output.action + config.exploration_std * noise
        action = tf.clip_by_value(tf.where(frame < config.warmup_frames, noise, noisy), -1.0, 1.0)
        return output._replace(action=action), (noise,)

    def update(
        self, batch: Transition, weights: tf.Tensor, rate: tf.Tensor, seed: tf.Tensor
    ) -> Any:
        target = self.target_values(batch, seed)
        with tf.GradientTape() as tape:
            errors = tf.stack(
                [target - critic(batch.s_tm1, batch.a_tm1) for critic in self._critics]
            )
            loss = tf.reduce_mean(weights * tf.reduce_sum(tf.square(errors), axis=0))
            loss += sum(critic.regularization() for critic in self._critics)
        norm = self._descend(self._critic_optimizer, tape, loss, self._critic_weights, rate)
        is_due = self._updates.assign_add(1) % self._config.policy_delay == 0
        actor_norm = tf.cond(is_due, lambda: self._update_actor(batch, rate), lambda: 0.0)
        return tf.reduce_mean(tf.abs(errors), axis=0), loss, tf.maximum(norm, actor_norm)

    def target_values(self, batch: Transition, seed: tf.Tensor) -> tf.Tensor:
        """r + γ min Q′(s′, π′(s′) + clipped noise)."""
        a_t = self._target_actor(batch.s_t)
        noise = self._config.target_noise_std * tf.random.stateless_normal(tf.shape(a_t), seed)
        noise = tf.clip_by_value(noise, -TARGET_NOISE_LIMIT, TARGET_NOISE_LIMIT)
        a_t = tf.clip_by_value(a_t + noise, -1.0, 1.0)
        q_t = tf.minimum(*(critic(batch.s_t, a_t) for critic in self._target_critics))
        return tf.stop_gradient(batch.r_t + batch.discount_t * q_t)

    def _update_actor(self, batch: Transition, rate: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            raw = self._actor.before_tanh(batch.s_tm1)
            loss = -tf.reduce_mean(self._critics[0](batch.s_tm1, tf.tanh(raw)))
            # Where tanh is flat the critic's gradient vanishes, and the actor would be stuck.
            loss += tf.reduce_mean(tf.square(tf.nn.relu(tf.abs(raw) - FLAT_BEYOND)))
            loss += self._actor.regularization()
        norm = self._descend(self._actor_optimizer, tape, loss, self._actor_weights, rate)
        self._update_targets()
        self._average.update()
        return norm

    def _descend(self, optimizer: Any, tape: Any, loss: Any, weights: Any, rate: Any) -> tf.Tensor:
        gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
        gradients, norm = optimizers.checked_and_clipped(gradients, self._config.max_gradient_norm)
        optimizer.apply(gradients, rate)
        return norm


def _variables_of(critics: list[Critic]) -> naming.NamedVariables:
    first, second = (naming.prefixed(f"{i}", x.named_variables) for i, x in enumerate(critics))
    return first | second


make_policy = Actor


def make_agent(plan: Plan, policy: Actor, stop: threading.Event) -> OffPolicyAgent:
    return OffPolicyAgent(plan, Td3(plan.config, plan.spec, policy), stop)
