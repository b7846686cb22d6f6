"""What the networks of all agents have in common."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.networks.layers import LSTM, Encoder
from scalable_agent_v2.networks.statistics import ObservationStatistics
from scalable_agent_v2.settings.parts import NetworkSettings


class EncoderUse(NamedTuple):
    encoder: Encoder
    readers: Sequence[keras.layers.Dense]  # Their first inputs are its features.
    takes_action: bool = False  # As a last input, after the observation.


class Network(keras.Layer):
    """A subclass's `call(steps, last_actions, core_state)` maps [N, B] steps to `Outputs`."""

    is_stochastic = True  # Otherwise the policy takes the mode of its distribution.
    critic_prefixes: tuple[str, ...] = ()  # Of the weights that have no part in choosing actions.

    def __init__(self, settings: NetworkSettings, spec: SharedSpec) -> None:
        super().__init__(autocast=False)
        self.settings, self.spec = settings, spec
        self.core: LSTM | None = None
        has_heads = settings.task_aware in ("heads", "masks")
        self.num_heads = spec.inputs[spec.task_place or 0].classes if has_heads else 1
        self.statistics = ObservationStatistics(spec.inputs)
        self.encoder = Encoder(spec.inputs, settings, self.statistics)
        self.built = True

    def distribution(self, parameters: tf.Tensor) -> Any:
        """Returns the distribution of actions, for the [..., P] parameters of `Outputs.policy`."""
        raise NotImplementedError

    def encoder_uses(self) -> list[EncoderUse]:
        raise NotImplementedError

    def learning_rates(self, rate: tf.Tensor, task: tf.Tensor, names: Sequence[str]) -> Any:
        """Returns one rate, or a list with one for each of the named weights."""
        return rate

    def chosen_heads(self, observation: Sequence[tf.Tensor]) -> tf.Tensor | None:
        """Returns each row's task as one-hot, or None if all tasks share their heads."""
        if self.num_heads == 1:
            return None
        return tf.one_hot(observation[self.spec.task_place or 0][:, 0], self.num_heads)


def as_rows(by_time: tf.Tensor) -> tf.Tensor:
    """Reshapes [N, B, ...] to [N × B, ...]. Only a recurrent core needs the order in time."""
    return tf.reshape(by_time, [-1, *by_time.shape[2:]])


def by_time(rows: tf.Tensor, steps: int) -> tf.Tensor:
    return tf.reshape(rows, [steps, -1, *rows.shape[1:]])
