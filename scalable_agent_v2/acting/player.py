"""Plays one worker's environments in turn with the learner, for the agents that have no actors."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from scalable_agent_v2.backend import devices
from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.environments.workers.graph import (
    GraphEnvironments,
    blank_step,
    step_signature,
)
from scalable_agent_v2.environments.workers.handle import Worker
from scalable_agent_v2.environments.workers.process import Assignment
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.structs import ActorOutput, AgentOutput, Episode, StepOutput, stateless_seed

# As `Policy.act`, with the frame as a last argument.
Explore = Callable[[StepOutput, Any, tf.Tensor, tf.Tensor], tuple[AgentOutput, Any]]


class Played(NamedTuple):
    unrolls: ActorOutput
    tasks: np.ndarray  # Each environment's place in the run's list of tasks.
    has_restarted: bool  # These unrolls do not go on from the last ones.
    frames: int
    episodes: list[Episode]


class Player:
    def __init__(
        self,
        plan: Plan,
        explore: Explore,
        state: Any,
        stop: threading.Event,
        *,
        shows_endings: bool,
    ) -> None:
        acting, size = plan.acting, plan.acting.environments_per_actor
        self._plan, self._state = plan, state
        self._options = dataclasses.replace(plan.options, shows_endings=shows_endings)
        self._worker = Worker("actor 0", acting.environment_timeout_seconds, stop)
        self._environments = GraphEnvironments([self._worker], step_signature(plan.spec, size))
        example = blank_step(plan.spec, size), state, stateless_seed(0), np.float32(0)
        answer, _ = explore(*tf.nest.map_structure(tf.convert_to_tensor, example))

        def unroll(first: StepOutput, state: Any, seed: tf.Tensor, frame: tf.Tensor) -> Any:
            def act(step: StepOutput, state: Any, time: tf.Tensor) -> Any:
                return devices.acting(explore)(step, state, seed + [0, time], frame)

            return self._environments.unroll(0, act, (first, answer, state), acting.unroll_length)

        self._unroll = trace(devices.hosted(unroll), *example, held_threads=0)

    def play(self, frame: int) -> Played:
        return self._worker.surviving(lambda: self._play(frame))

    def close(self) -> None:
        self._worker.close()

    def _play(self, frame: int) -> Played:
        plan, acting, size = self._plan, self._plan.acting, self._plan.acting.environments_per_actor
        middle = frame + size * acting.unroll_frames // 2
        tasks = plan.schedule.assign(middle, range(size), size)
        if has_restarted := tasks != self._worker.tasks:
            work = Assignment([plan.tasks[x] for x in tasks], (acting.seed, frame), frame=frame)
            self._worker.reset(plan.spec, self._options, work)
        self._worker.frame[0] = frame
        first, seed = self._environments.current(0), stateless_seed(acting.seed, frame)
        with tf.device(devices.HOST):
            unrolls, self._state = self._unroll(first, self._state, seed, np.float32(frame))
        return played(plan, unrolls, tasks, has_restarted, self._environments.collect(0))


def played(
    plan: Plan,
    unrolls: ActorOutput,
    tasks: Sequence[str],
    has_restarted: bool,
    ended: list[Episode],
) -> Played:
    steps = int((~unrolls.env_outputs.is_last.numpy()[:-1]).sum())
    places = np.array([plan.task_places[name] for name in tasks])
    return Played(unrolls, places, has_restarted, steps * plan.acting.num_action_repeats, ended)
