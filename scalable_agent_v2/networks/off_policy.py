"""The networks of the off-policy agents: DQN's, and the actors and critics of TD3 and SAC."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from scalable_agent_v2.environments.spaces import Input, SharedSpec
from scalable_agent_v2.networks import layers, naming, torsos
from scalable_agent_v2.networks.distributions import SquashedGaussian
from scalable_agent_v2.networks.network import EncoderUse, Network, as_rows, by_time
from scalable_agent_v2.settings.parts import NetworkSettings
from scalable_agent_v2.structs import Outputs, StepOutput


class _EncoderWithHead(Network):
    is_stochastic = False
    outputs_per_action = 1

    def __init__(self, settings: NetworkSettings, spec: SharedSpec) -> None:
        super().__init__(settings, spec)
        size = self.outputs_per_action * (sum(spec.actions.counts) or spec.actions.size)
        self.head = torsos.dense(self.num_heads * size, scale=settings.head_scale)

    def call(self, steps: StepOutput, last_actions: Any, core_state: Any) -> Outputs:
        observation, length = list(map(as_rows, steps.observation)), steps.reward.shape[0]
        features = self.encoder(observation)
        outputs = *self._policy_and_baseline(features, observation), features
        return Outputs(*(by_time(each, length) for each in outputs))

    def head_outputs(self, features: tf.Tensor, observation: Sequence[tf.Tensor]) -> tf.Tensor:
        return layers.of_task(self.head(features), self.chosen_heads(observation))

    def encoder_uses(self) -> list[EncoderUse]:
        return [EncoderUse(self.encoder, [self.head])]

    def _policy_and_baseline(self, features: tf.Tensor, observation: Any) -> tuple[Any, Any]:
        raise NotImplementedError


class QNetwork(_EncoderWithHead):
    def distribution(self, parameters: tf.Tensor) -> Any:
        """For methods that compare policies: the softmax of Q, whose mode is the greedy action."""
        return tfd.Categorical(parameters)

    def _policy_and_baseline(self, features: tf.Tensor, observation: Any) -> tuple[Any, Any]:
        q = layers.masked(self.head_outputs(features, observation), self.spec, observation)
        return q, tf.reduce_max(q, axis=-1)


class DeterministicActor(_EncoderWithHead):
    def distribution(self, parameters: tf.Tensor) -> Any:
        """For methods that compare policies. Its divergence is half the squared distance."""
        return tfd.Independent(tfd.Normal(parameters, 1.0), reinterpreted_batch_ndims=1)

    def _policy_and_baseline(self, features: tf.Tensor, observation: Any) -> tuple[Any, Any]:
        return tf.tanh(self.head_outputs(features, observation)), tf.zeros_like(features[:, 0])


class SquashedGaussianActor(_EncoderWithHead):
    """Its policy is a Gaussian's means and log deviations, before a tanh bounds the sample."""

    is_stochastic, outputs_per_action = True, 2
    LOG_STD_RANGE = (-20.0, 2.0)

    def distribution(self, parameters: tf.Tensor) -> Any:
        return SquashedGaussian(*tf.split(parameters, 2, axis=-1))

    def _policy_and_baseline(self, features: tf.Tensor, observation: Any) -> tuple[Any, Any]:
        mean, log_std = tf.split(self.head_outputs(features, observation), 2, axis=-1)
        policy = tf.concat([mean, tf.clip_by_value(log_std, *self.LOG_STD_RANGE)], axis=-1)
        return policy, tf.zeros_like(features[:, 0])


class Critics:
    """Networks for Q(observation, action), with the torsos and the heads of `actor`."""

    def __init__(self, actor: Network, count: int) -> None:
        self._actor, self._stacks = actor, list[list[Any]]()
        settings, spec = actor.settings, actor.spec
        inputs = (*spec.inputs, Input("vector", spec.actions.shape, "float32"))
        for index in range(count):
            head = torsos.dense(actor.num_heads, scale=settings.head_scale)
            stack = [encoder := layers.Encoder(inputs, settings, actor.statistics), head]
            if spec.kinds & {"image", "text"}:  # Their features have not met the action yet.
                stack.insert(1, torsos.hidden_layer(settings.beside_images()))
            self._stacks.append(stack)
            *observation, action = encoder.blank_observation()
            self.value(index, observation, action)  # Creates the variables.
        variables = layers.variables_of(*(layer for stack in self._stacks for layer in stack))
        self.named_variables = naming.name_variables(self._stacks, variables)

    def value(self, index: int, observation: Sequence[tf.Tensor], action: tf.Tensor) -> tf.Tensor:
        """Returns one critic's, [B]."""
        x: Any = (*observation, action)
        for layer in self._stacks[index]:
            x = layer(x)
        return layers.of_task(x, self._actor.chosen_heads(observation))[:, 0]

    def values(self, observation: Sequence[tf.Tensor], action: tf.Tensor) -> tf.Tensor:
        """Returns [critics, B]."""
        return tf.stack([self.value(i, observation, action) for i in range(len(self._stacks))])

    def regularization(self) -> dict[str, tf.Tensor]:
        found = layers.regularization(*(layer for stack in self._stacks for layer in stack))
        return {f"critic_{name}": term for name, term in found.items()}

    def encoder_uses(self) -> list[EncoderUse]:
        return [EncoderUse(stack[0], [stack[1]], takes_action=True) for stack in self._stacks]
