"""Plays one round of unrolls at a time, for the agents that have no actors."""

import dataclasses
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from scalable_agent_v2.acting.stage_choice import make_stage
from scalable_agent_v2.acting.stages import Script
from scalable_agent_v2.backend import devices
from scalable_agent_v2.environments.workers.graph import blank_step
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
        self._plan, self._state = plan, state
        first = blank_step(plan.spec, plan.acting.environments_per_actor)
        arguments = tf.constant(stateless_seed(0)), tf.constant(0.0)
        answer, _ = explore(first, state, *arguments)

        def act(step: StepOutput, state: Any, time: Any, seed: Any, frame: Any) -> Any:
            return devices.acting(explore)(step, state, seed + [0, time], frame)

        is_compilable = plan.is_dense and not devices.gpus()
        script = Script(act, lambda unrolls, *_: unrolls, answer, state, arguments, is_compilable)
        options = dataclasses.replace(plan.options, shows_endings=shows_endings)
        self._stage = make_stage(plan, options, script, stop)

    def play(self, frame: int) -> Played:
        plan, acting, size = self._plan, self._plan.acting, self._plan.acting.environments_per_actor
        middle = frame + size * acting.unroll_frames // 2
        tasks, stream = plan.schedule.assign(middle, range(size), size), (acting.seed, frame)
        unrolls, self._state, episodes, has_restarted = self._stage.play(
            0, tasks, stream, frame, self._state, stateless_seed(*stream), np.float32(frame)
        )
        steps = int((~np.asarray(unrolls.env_outputs.is_last)[:-1]).sum())
        places = np.array([plan.task_places[name] for name in tasks])
        return Played(unrolls, places, has_restarted, steps * acting.num_action_repeats, episodes)

    def interrupt(self) -> None:
        self._stage.interrupt()

    def close(self) -> None:
        self._stage.close()
