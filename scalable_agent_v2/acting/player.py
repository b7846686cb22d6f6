"""Plays one round of unrolls at a time, for the agents that have no actors."""

import dataclasses
import functools
import threading
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from scalable_agent_v2.acting.explorer import Explorer
from scalable_agent_v2.acting.stage_choice import make_stage
from scalable_agent_v2.acting.stages import Script
from scalable_agent_v2.backend import devices
from scalable_agent_v2.environments.workers.graph import blank_step
from scalable_agent_v2.networks import PolicyNetwork
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.structs import ActorOutput, Episode, StepOutput, stateless_seed


class Played(NamedTuple):
    unrolls: ActorOutput
    tasks: np.ndarray  # Each environment's place in the run's list of tasks.
    has_restarted: bool  # These unrolls do not go on from the last ones.
    frames: int
    episodes: list[Episode]


class Player:
    def __init__(
        self, plan: Plan, policy: PolicyNetwork, stop: threading.Event, *, shows_endings: bool
    ) -> None:
        size, explorer = plan.acting.environments_per_actor, Explorer(plan, policy)
        self._plan, self._explorer = plan, explorer
        self._state = plan.agent.exploration_state(policy, size), explorer.initial_state()
        explore = functools.partial(plan.agent.explore, policy)
        arguments = tf.constant(stateless_seed(0)), tf.constant(0.0), explorer.phase_at(0)
        answer, _ = explore(blank_step(plan.spec, size), self._state[0], *arguments[:2])

        def act(step: StepOutput, state: Any, time: Any, seed: Any, frame: Any, phase: Any) -> Any:
            step, is_borrowed, of_explorer = explorer.shown(step, state[1], phase)
            if phase:  # A borrowed head is trained already, so it plays without a random warm-up.
                frame = tf.where(is_borrowed, float(plan.schedule.total_frames), frame)
            answer, of_agent = devices.acting(explore)(step, state[0], seed + [0, time], frame)
            return answer, (of_agent, of_explorer)

        def finish(unrolls: ActorOutput, *_: Any) -> ActorOutput:
            return unrolls._replace(agent_state=unrolls.agent_state[0])

        is_compilable = plan.is_dense and not devices.gpus()
        script = Script(act, finish, answer, self._state, arguments, is_compilable)
        options = dataclasses.replace(plan.options, shows_endings=shows_endings)
        self._stage = make_stage(plan, options, script, stop)

    def play(self, frame: int) -> Played:
        """A round belongs to the phase in which it begins, as do the updates that follow it."""
        plan, acting, size = self._plan, self._plan.acting, self._plan.acting.environments_per_actor
        tasks, stream = plan.schedule.assign(frame, range(size), size), (acting.seed, frame)
        start = plan.schedule.phase_at(frame).start if plan.agent.starts_anew_in_each_phase else 0
        explored, phase = np.float32(frame - start), self._explorer.phase_at(frame)
        unrolls, self._state, episodes, has_restarted = self._stage.play(
            0, tasks, stream, frame, self._state, stateless_seed(*stream), explored, phase
        )
        steps = int((~np.asarray(unrolls.env_outputs.is_last)[:-1]).sum())
        places = np.array([plan.task_places[name] for name in tasks])
        return Played(unrolls, places, has_restarted, steps * acting.num_action_repeats, episodes)

    def interrupt(self) -> None:
        self._stage.interrupt()

    def close(self) -> None:
        self._stage.close()
