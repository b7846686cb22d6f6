"""Plays an evaluation's episodes of gymnax's environments inside a graph, with no worker."""

import itertools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2.acting.gymnax_worlds import NOT_FINITE, GymnaxWorlds, World, is_finite
from scalable_agent_v2.backend import devices
from scalable_agent_v2.backend.tracing import executor_of, trace
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.workers.graph import step_signature, with_rows
from scalable_agent_v2.environments.workers.process import Assignment
from scalable_agent_v2.errors import Stopped, TaskError
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.structs import Episode, Policy, stateless_seed

_MOST_STEPS = 200  # In one call of the graph, which cannot be interrupted.


class GymnaxEpisodes:
    """XLA takes seconds to compile a game for each number of copies, so that number is fixed.

    Where an evaluation wants fewer, the other copies repeat those, and the network skips them.
    """

    def __init__(
        self, plan: Plan, options: EnvironmentOptions, policy: Policy, stop: threading.Event
    ) -> None:
        self._worlds, self._policy, self._stop = GymnaxWorlds(plan, options), policy, stop
        self._state = with_rows(policy.initial_state(2), None)
        # Traced here, so that a mistake in a method's policy shows before the run begins.
        with executor_of(held_threads=1)():  # As the loop around it is.
            act = tf.function(lambda *inputs: policy.act(*inputs), autograph=False)
            self._act = act.get_concrete_function(
                step_signature(plan.spec, None), self._state, tf.TensorSpec([2], tf.int32)
            )
        self._loops: dict[str, Callable[..., Any]] = {}  # By task.
        self._tracing = threading.Lock()

    def play(self, place: int, work: Assignment) -> list[Episode]:
        assert work.episodes is not None
        episodes = []
        for _, group in itertools.groupby(range(len(work.tasks)), lambda x: work.tasks[x].name):
            first, *_ = rows = list(group)
            left, stream = np.take(work.episodes, rows), [*work.seed, first]
            played = self._play_task(work.tasks[first], left, stream, work.max_episode_frames)
            episodes += [each._replace(environment=first + each.environment) for each in played]
        return episodes

    def interrupt(self) -> None:
        self._stop = threading.Event()
        self._stop.set()

    def close(self) -> None:
        """It holds no process."""

    def _play_task(
        self, task: Task, left: np.ndarray, stream: list[int], most_frames: float
    ) -> list[Episode]:
        """`left` counts the episodes that each copy has yet to play."""
        size, copies, episodes = len(left), task.engine.most_evaluated, []
        seeds = np.random.default_rng(stream).integers(2**31, size=size, dtype=np.int32)
        with self._tracing:
            world = self._worlds.reset(((task.name, copies),), np.resize(seeds, copies))
            if task.name not in self._loops:
                self._loops[task.name] = self._traced(task.name, world)
        loop = self._loops[task.name]
        carried = world, self._policy.initial_state(size), stateless_seed(*stream, 1)
        while left.any():
            if self._stop.is_set():
                raise Stopped
            carried, totals = loop(*carried, left > 0, np.float64(most_frames))
            is_over, has_ended, is_sound, returns, lengths = (np.asarray(x)[:size] for x in totals)
            if not is_sound[left > 0].all():
                raise TaskError(task.name, "evaluation", NOT_FINITE)
            for row in np.flatnonzero(is_over & (left > 0)).tolist():
                capped = not has_ended[row]
                episodes.append(
                    Episode(task.name, float(returns[row]), int(lengths[row]), row, capped)
                )
                # A copy that was cut is in mid-episode, so it rests until the next assignment.
                left[row] = 0 if capped else left[row] - 1
        return episodes

    def _traced(self, name: str, example: World) -> Callable[..., Any]:
        """Returns a function that plays on until a copy which still counts needs attention."""
        copies = example[0].returns.shape[0]

        @devices.compiled
        def step(world: World, action: tf.Tensor, counts: tf.Tensor, most_frames: tf.Tensor) -> Any:
            record, _ = world = self._worlds.step(((name, copies),), world, action)
            has_ended = record.step.terminated | record.step.is_last
            is_sound = is_finite(record.step)
            is_over = has_ended | (tf.cast(record.lengths, tf.float64) >= most_frames)
            goes_on = ~tf.reduce_any(counts & (is_over | ~is_sound))
            return goes_on, world, (is_over, has_ended, is_sound)

        def play(world: World, state: Any, seed: Any, counts: tf.Tensor, most_frames: Any) -> Any:
            size = tf.size(counts)
            repeated = tf.ensure_shape(tf.range(copies) % size, [copies])
            counts = tf.gather(counts, repeated)

            def advance(_: tf.Tensor, world: World, __: Any, state: Any, seed: tf.Tensor) -> Any:
                shown = tf.nest.map_structure(lambda x: x[:size], world[0].step)
                answer, state = self._act(shown, state, seed)
                action = tf.gather(answer.action, repeated)
                return *step(world, action, counts, most_frames), state, seed + [0, 1]

            _, world, flags, state, seed = tf.while_loop(
                lambda goes_on, *_: goes_on,
                advance,
                (True, world, (counts, counts, counts), state, seed),
                parallel_iterations=1,
                maximum_iterations=_MOST_STEPS,
            )
            return (world, state, seed), (*flags, world[0].returns, world[0].lengths)

        seed, counts = tf.TensorSpec([2], tf.int32), tf.TensorSpec([None], tf.bool)
        return trace(play, example, self._state, seed, counts, np.float64(0))
