"""The network of IMPALA, A2C and PPO: an encoder, an LSTM or no core, and two heads."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.networks import distributions, layers, torsos
from scalable_agent_v2.networks.network import EncoderUse, Network, as_rows, by_time
from scalable_agent_v2.settings.parts import NetworkSettings
from scalable_agent_v2.structs import Outputs, StepOutput


class ActorCritic(Network):
    critic_prefixes = ("value_encoder/", "baseline_head/")

    def __init__(self, settings: NetworkSettings, spec: SharedSpec) -> None:
        super().__init__(settings, spec)
        is_separate, scale = settings.value_torso == "separate", settings.head_scale
        self.value_encoder = (
            layers.Encoder(spec.inputs, settings, self.statistics) if is_separate else None
        )
        self.core = layers.LSTM(layers.CORE_SIZE) if settings.core == "lstm" else None
        self.policy_head = distributions.PolicyHead(
            spec.actions, scale, settings.log_std_rate, self.num_heads
        )
        self.baseline_head = torsos.dense(self.num_heads, scale=scale)

    def call(self, steps: StepOutput, last_actions: Any, core_state: Any) -> Outputs:
        """`last_actions` are those that led to the steps."""
        observation, length = list(map(as_rows, steps.observation)), steps.reward.shape[0]
        features = by_time(x := self.encoder(observation), length)
        if self.core is not None:
            reward = tf.clip_by_value(steps.reward, -1.0, 1.0)[..., None]
            action = distributions.action_features(self.spec.actions, last_actions)
            recent = tf.where(steps.is_first[..., None], 0.0, tf.concat([reward, action], axis=-1))
            x, core_state = self.core(tf.concat([features, recent], -1), steps.is_first, core_state)
            x = as_rows(x)
        for_value = x if self.value_encoder is None else self.value_encoder(observation)
        heads = self.chosen_heads(observation)
        baseline = tf.reshape(layers.of_task(self.baseline_head(for_value), heads), [-1])
        policy = layers.masked(self.policy_head(x, heads), self.spec, observation)
        policy, baseline = by_time(policy, length), by_time(baseline, length)
        return Outputs(policy, baseline, features, tuple(core_state))

    def distribution(self, parameters: tf.Tensor) -> Any:
        return distributions.action_distribution(self.spec.actions, parameters)

    def encoder_uses(self) -> list[EncoderUse]:
        readers = [self.core.from_input if self.core else self.policy_head.linear]
        if self.value_encoder is None:
            return [EncoderUse(self.encoder, readers + [self.baseline_head] * (not self.core))]
        value_use = EncoderUse(self.value_encoder, [self.baseline_head])
        return [EncoderUse(self.encoder, readers), value_use]

    def learning_rates(self, rate: tf.Tensor, task: tf.Tensor, names: Sequence[str]) -> Any:
        """A step that moves a Gaussian's mean by several deviations undoes what was learned.

        So where the deviation can fall fast, the weights behind the mean slow down with it.
        """
        if self.settings.log_std_rate <= 1:
            return rate
        slowed = rate * tf.minimum(self.policy_head.typical_std(task), 1.0)
        unslowed = (*self.critic_prefixes, "policy_head/log_std")
        return [rate if name.startswith(unslowed) else slowed for name in names]
