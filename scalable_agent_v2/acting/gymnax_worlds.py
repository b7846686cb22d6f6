"""gymnax's environments as tensors, and their step as TensorFlow's ops."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
import tensorflow as tf
from jax.experimental import jax2tf

from scalable_agent_v2.environments import graph_encoding
from scalable_agent_v2.environments.engines.gymnax import Game
from scalable_agent_v2.environments.tasks import EnvironmentOptions
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.structs import StepOutput

Groups = tuple[tuple[str, int], ...]  # The tasks that are played at once, each with its copies.
NOT_FINITE = "It gave NaN or infinity."


class Record(NamedTuple):
    step: StepOutput
    returns: tf.Tensor  # Of the episodes so far,
    lengths: tf.Tensor  # up to and with `step`.


World = tuple[Record, list[list[tf.Tensor]]]  # Beside it, the leaves of JAX's state for each task.


class GymnaxWorlds:
    def __init__(self, plan: Plan, options: EnvironmentOptions) -> None:
        self._spec = plan.spec
        self._game = functools.cache(lambda name: Game(plan.tasks[name], options))

    def reset(self, groups: Groups, seeds: np.ndarray) -> World:
        """Takes an int32 seed for each copy."""
        copies, inputs, start = [], [], 0
        for name, size in groups:
            leaves, seen = self._game(name).reset(seeds[start : (start := start + size)])
            copies.append([tf.constant(np.asarray(leaf)) for leaf in leaves])
            seen = jax.tree.map(lambda x: tf.constant(np.asarray(x)), seen)
            inputs.append(graph_encoding.encode_observations(self._spec, name, seen))
        zeros = tf.zeros(len(seeds))
        no = tf.cast(zeros, tf.bool)
        first = StepOutput(zeros, no, ~no, no, _joined(inputs))
        return Record(first, zeros, tf.cast(zeros, tf.int32)), copies

    def step(self, groups: Groups, world: World, actions: tf.Tensor) -> World:
        """Call it where XLA compiles."""
        spec, (before, states), copies, steps, rewards = self._spec, world, [], [], []
        chosen = tf.split(actions, [size for _, size in groups])
        for (name, _), state, own_actions in zip(groups, states, chosen, strict=True):
            own, step = spec.tasks[name], _converted(self._game(name))
            action = graph_encoding.decode_actions(own_actions, own.actions)
            leaves, (seen, reward, *flags) = step(state, action)
            inputs = graph_encoding.encode_observations(spec, name, seen)
            steps.append(StepOutput(reward * own.reward_scale, *flags, inputs))  # type: ignore[call-arg]
            copies.append(leaves)
            rewards.append(reward)
        goes_on = ~(before.step.terminated | before.step.is_last)
        returns = tf.where(goes_on, before.returns, 0.0) + tf.concat(rewards, 0)
        lengths = tf.where(goes_on, before.lengths, 0) + tf.cast(~before.step.is_last, tf.int32)
        return Record(_joined(steps), returns, lengths), copies


def is_finite(steps: StepOutput) -> tf.Tensor:
    """Says so of each step's reward and observation together. It has the shape of the rewards."""
    floats = [x for x in (steps.reward, *steps.observation) if x.dtype.is_floating]
    by_step = (tf.reshape(tf.math.is_finite(x), [*steps.reward.shape, -1]) for x in floats)
    return tf.reduce_all([tf.reduce_all(x, axis=-1) for x in by_step], axis=0)


def _converted(game: Game) -> Any:
    return jax2tf.convert(game.step, with_gradient=False, native_serialization_platforms=["cpu"])


def _joined(parts: list[Any]) -> Any:
    return tf.nest.map_structure(lambda *fields: tf.concat(fields, 0), *parts)
