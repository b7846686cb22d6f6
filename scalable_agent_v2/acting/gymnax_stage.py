"""Steps gymnax's environments inside the actors' graphs, with no worker and no Python."""

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import tensorflow as tf
from jax.experimental import jax2tf

from scalable_agent_v2.acting.stages import Script, Turn, play_unroll
from scalable_agent_v2.backend import devices
from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.environments import graph_encoding
from scalable_agent_v2.environments.engines.gymnax import Game
from scalable_agent_v2.environments.tasks import EnvironmentOptions
from scalable_agent_v2.errors import TaskError
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.structs import Episode, StepOutput

Groups = tuple[tuple[str, int], ...]  # The tasks that an actor plays, each with its copies.


class Record(NamedTuple):
    step: StepOutput
    returns: tf.Tensor  # Of the episodes so far,
    lengths: tf.Tensor  # up to and with `step`.


World = tuple[Record, list[list[tf.Tensor]]]  # Beside it, the leaves of JAX's state for each task.


class GymnaxStage:
    """An unroll is traced for each new assignment of tasks."""

    def __init__(self, plan: Plan, options: EnvironmentOptions, script: Script) -> None:
        self._plan, self._script, self._tracing = plan, script, threading.Lock()
        self._game = functools.cache(lambda name: Game(plan.tasks[name], options))
        self._unrolls: dict[Groups, Callable[..., Any]] = {}
        self._playing: dict[int, tuple[Groups, World]] = {}  # By actor.

    def play(
        self, actor: int, tasks: list[str], stream: Sequence[int], frame: int, *inputs: Any
    ) -> Turn:
        groups = tuple((name, len(list(rows))) for name, rows in itertools.groupby(tasks))
        before, world = self._playing.get(actor, (None, None))
        if has_restarted := groups != before:
            with self._tracing:
                world = self._reset(groups, np.random.default_rng(list(stream)))
                if groups not in self._unrolls:
                    self._unrolls[groups] = self._traced(groups, world)
        delivered, state, world, totals = self._unrolls[groups](world, *inputs)
        self._playing[actor] = groups, world
        ended, returns, lengths, is_finite = map(np.asarray, totals)
        if not is_finite.all():
            raise TaskError(tasks[is_finite.argmin()], f"actor {actor}", "It gave NaN or infinity.")
        rows = ended.nonzero()[1].tolist()
        found = zip(rows, returns[ended].tolist(), lengths[ended].tolist(), strict=True)
        episodes = [Episode(tasks[row], total, length, row) for row, total, length in found]
        return Turn(delivered, state, episodes, has_restarted)

    def interrupt(self) -> None:
        """No step waits for anything."""

    def close(self) -> None:
        """It holds no process."""

    def _reset(self, groups: Groups, random: np.random.Generator) -> World:
        copies, inputs = [], []
        for name, size in groups:
            leaves, seen = self._game(name).reset(random.integers(2**31, size=size, dtype=np.int32))
            copies.append([tf.constant(np.asarray(leaf)) for leaf in leaves])
            seen = jax.tree.map(lambda x: tf.constant(np.asarray(x)), seen)
            inputs.append(graph_encoding.encode_observations(self._plan.spec, name, seen))
        zeros = tf.zeros(sum(size for _, size in groups))
        no = tf.cast(zeros, tf.bool)
        first = StepOutput(zeros, no, ~no, no, _joined(inputs))
        return Record(first, zeros, tf.cast(zeros, tf.int32)), copies

    def _step(self, groups: Groups, world: World, actions: tf.Tensor) -> World:
        spec, (before, states), copies, steps, rewards = self._plan.spec, world, [], [], []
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

    def _traced(self, groups: Groups, world: World) -> Callable[..., Any]:
        """XLA compiles the whole unroll if it can, and otherwise the environments' step."""
        script, length = self._script, self._plan.acting.unroll_length
        step = devices.compiled(lambda world, actions: self._step(groups, world, actions))

        def unroll(world: World, state: Any, *arguments: Any) -> Any:
            world, records, unrolls, state = play_unroll(
                script, step, world, length, state, arguments
            )
            steps = records.step
            floats = [x for x in (steps.reward, *steps.observation) if x.dtype.is_floating]
            by_row = (tf.reshape(tf.math.is_finite(x), [*x.shape[:2], -1]) for x in floats)
            is_finite = tf.reduce_all([tf.reduce_all(x, axis=[0, 2]) for x in by_row], axis=0)
            ended = (steps.terminated | steps.is_last)[1:]
            totals = ended, records.returns[1:], records.lengths[1:], is_finite
            return script.finish(unrolls, *arguments), state, world, totals

        example = world, script.state, *script.arguments
        unroll = devices.compiled(unroll) if script.is_compilable else unroll
        return trace(unroll, *example, held_threads=script.held_threads)


def _converted(game: Game) -> Any:
    return jax2tf.convert(game.step, with_gradient=False, native_serialization_platforms=["cpu"])


def _joined(parts: list[Any]) -> Any:
    return tf.nest.map_structure(lambda *fields: tf.concat(fields, 0), *parts)
