"""Plays gymnax's environments inside the graph, with no worker and no Python between steps."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import tensorflow as tf
from jax.experimental import jax2tf

from scalable_agent_v2.acting.player import Explore, Played, played
from scalable_agent_v2.backend import devices
from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.environments import graph_encoding
from scalable_agent_v2.environments.engines.gymnax import Game
from scalable_agent_v2.errors import TaskError
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.structs import ActorOutput, Episode, StepOutput, stateless_seed


class Worlds(NamedTuple):
    """What all environments carry from one step to the next."""

    copies: list[list[tf.Tensor]]  # The leaves of JAX's state, for each task that is being played.
    step: StepOutput
    returns: tf.Tensor  # Of the episodes so far,
    lengths: tf.Tensor  # up to and with `step`.


class CompiledPlayer:
    """It has `Player`'s methods. An unroll is traced for each new assignment of tasks."""

    def __init__(self, plan: Plan, explore: Explore, state: Any, *, shows_endings: bool) -> None:
        self._plan, self._explore, self._state = plan, explore, state
        self._options = dataclasses.replace(plan.options, shows_endings=shows_endings)
        self._games: dict[str, Game] = {}
        self._unrolls: dict[tuple[str, ...], Callable[..., Any]] = {}
        self._tasks: tuple[str, ...] = ()

    def play(self, frame: int) -> Played:
        acting, size = self._plan.acting, self._plan.acting.environments_per_actor
        middle = frame + size * acting.unroll_frames // 2
        tasks = tuple(self._plan.schedule.assign(middle, range(size), size))
        seed = stateless_seed(acting.seed, frame)
        if has_restarted := tasks != self._tasks:
            self._tasks = tasks
            self._worlds = self._reset(np.random.default_rng([acting.seed, frame]))
        arguments = self._worlds, self._state, seed, np.float32(frame)
        if tasks not in self._unrolls:
            unroll = devices.compiled(self._unroll) if self._plan.is_dense else self._unroll
            self._unrolls[tasks] = trace(unroll, *arguments, held_threads=0)
        unrolls, self._worlds, self._state, totals = self._unrolls[tasks](*arguments)
        ended, returns, lengths, is_finite = (each.numpy() for each in totals)
        if not is_finite.all():
            raise TaskError(tasks[is_finite.argmin()], "actor 0", "It gave NaN or infinity.")
        rows = ended.nonzero()[1].tolist()
        found = zip(rows, returns[ended].tolist(), lengths[ended].tolist(), strict=True)
        episodes = [Episode(tasks[row], total, length, row) for row, total, length in found]
        return played(self._plan, unrolls, tasks, has_restarted, episodes)

    def close(self) -> None:
        """It holds no process."""

    def _groups(self) -> list[tuple[str, int]]:
        return [(name, len(list(rows))) for name, rows in itertools.groupby(self._tasks)]

    def _reset(self, random: np.random.Generator) -> Worlds:
        copies, inputs, self._structures = [], [], []
        for name, size in self._groups():
            if name not in self._games:
                self._games[name] = Game(self._plan.tasks[name], self._options)
            own, seen = self._games[name].reset(random.integers(2**31, size=size, dtype=np.int32))
            leaves, structure = jax.tree.flatten(own)
            copies.append([tf.constant(np.asarray(leaf)) for leaf in leaves])
            self._structures.append(structure)
            seen = jax.tree.map(lambda x: tf.constant(np.asarray(x)), seen)
            inputs.append(graph_encoding.encode_observations(self._plan.spec, name, seen))
        zeros = tf.zeros(len(self._tasks))
        no = tf.cast(zeros, tf.bool)
        first = StepOutput(zeros, no, ~no, no, _joined(inputs))
        return Worlds(copies, first, zeros, tf.cast(zeros, tf.int32))

    def _step(self, worlds: Worlds, actions: tf.Tensor) -> Worlds:
        spec, groups, copies, steps, rewards = self._plan.spec, self._groups(), [], [], []
        chosen = tf.split(actions, [size for _, size in groups])
        for place, (name, _) in enumerate(groups):
            own = spec.tasks[name]
            step = _converted(self._games[name], self._structures[place])
            action = graph_encoding.decode_actions(chosen[place], own.actions)
            leaves, (seen, reward, *flags) = step(worlds.copies[place], action)
            inputs = graph_encoding.encode_observations(spec, name, seen)
            steps.append(StepOutput(reward * own.reward_scale, *flags, inputs))  # type: ignore[call-arg]
            copies.append(leaves)
            rewards.append(reward)
        goes_on = ~(worlds.step.terminated | worlds.step.is_last)
        returns = tf.where(goes_on, worlds.returns, 0.0) + tf.concat(rewards, 0)
        lengths = tf.where(goes_on, worlds.lengths, 0) + tf.cast(~worlds.step.is_last, tf.int32)
        return Worlds(copies, _joined(steps), returns, lengths)

    def _unroll(self, worlds: Worlds, state: Any, seed: tf.Tensor, frame: tf.Tensor) -> Any:
        def advance(before: Any, time: tf.Tensor) -> Any:
            output, state = self._explore(before[0].step, before[2], seed + [0, time], frame)
            return self._step(before[0], output.action), output, state

        answer, _ = self._explore(worlds.step, state, seed, frame)  # It only gives the shapes.
        times = tf.range(self._plan.acting.unroll_length)
        later, outputs, states = tf.scan(advance, times, (worlds, answer, state), 1)
        steps = tf.nest.map_structure(
            lambda first, rest: tf.concat([first[None], rest], 0), worlds.step, later.step
        )
        last_worlds, last_state = tf.nest.map_structure(lambda x: x[-1], (later, states))
        floats = [x for x in (steps.reward, *steps.observation) if x.dtype.is_floating]
        by_row = (tf.reshape(tf.math.is_finite(x), [*x.shape[:2], -1]) for x in floats)
        is_finite = tf.reduce_all([tf.reduce_all(x, axis=[0, 2]) for x in by_row], axis=0)
        totals = later.step.terminated | later.step.is_last, later.returns, later.lengths, is_finite
        return ActorOutput(state, steps, outputs), last_worlds, last_state, totals


def _converted(game: Game, structure: Any) -> Any:
    """TensorFlow's loops cannot carry JAX's dataclasses, so the state crosses as its leaves."""

    def step(leaves: list[Any], actions: Any) -> Any:
        copies, outputs = game.step(jax.tree.unflatten(structure, leaves), actions)
        return jax.tree.leaves(copies), outputs

    return jax2tf.convert(step, with_gradient=False, native_serialization_platforms=["cpu"])


def _joined(parts: list[Any]) -> Any:
    return tf.nest.map_structure(lambda *fields: tf.concat(fields, 0), *parts)
