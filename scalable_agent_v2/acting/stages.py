"""A stage holds the environments of all actors, and plays unrolls in them inside a graph."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from scalable_agent_v2.backend import devices
from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.environments.tasks import EnvironmentOptions
from scalable_agent_v2.environments.workers.graph import TrainingEnvironments, step_signature
from scalable_agent_v2.environments.workers.handle import close_all
from scalable_agent_v2.environments.workers.process import Assignment
from scalable_agent_v2.environments.workers.team import Team
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.structs import ActorOutput, AgentOutput, Episode, StepOutput


class Script(NamedTuple):
    """What an actor does in each unroll. Both functions are traced, and also get `arguments`."""

    act: Callable[..., tuple[AgentOutput, Any]]  # Takes a step, the state and the time.
    finish: Callable[..., Any]  # Takes the unrolls, and returns what the actor delivers.
    # The rest are examples, for the shapes and the types.
    answer: AgentOutput
    state: Any
    arguments: tuple[Any, ...]
    is_compilable: bool = False  # Whether XLA can compile both functions, and gains by it.
    held_threads: int = 0  # As `trace` takes them.


class Turn(NamedTuple):
    delivered: Any  # What `Script.finish` returned.
    state: Any
    episodes: list[Episode]
    has_restarted: bool  # These unrolls do not go on from the actor's last ones.


class Stage(Protocol):
    def play(
        self, actor: int, tasks: list[str], stream: Sequence[int], frame: int, *inputs: Any
    ) -> Turn:
        """`inputs` are the actor's state and the script's arguments.

        Other tasks than before start new episodes, which `stream` seeds.
        """

    def interrupt(self) -> None:
        """Makes the threads that are playing give up soon."""

    def close(self) -> None: ...


def play_unroll(
    script: Script, step: Callable[..., Any], world: Any, length: int, state: Any, arguments: Any
) -> tuple[Any, Any, ActorOutput, Any]:
    """The loop of every stage. `step(world, action)` returns the next world.

    A world is a pair: what is recorded at each step, beginning with a `StepOutput`, and whatever
    else must be carried along. Returns the last world, all records, the unrolls and the last state.
    """

    def arrays(example: Any, size: int) -> Any:
        return tf.nest.map_structure(
            lambda x: tf.TensorArray(x.dtype, size, element_shape=x.shape), example
        )

    def written(arrays: Any, time: Any, values: Any) -> Any:
        return tf.nest.map_structure(lambda array, x: array.write(time, x), arrays, values)

    def advance(time: tf.Tensor, world: Any, state: Any, records: Any, answers: Any) -> Any:
        answer, state = script.act(world[0][0], state, time, *arguments)
        world = step(world, answer.action)
        records, answers = written(records, time + 1, world[0]), written(answers, time, answer)
        return time + 1, world, state, records, answers

    records = written(arrays(world[0], length + 1), 0, world[0])
    start = 0, world, state, records, arrays(script.answer, length)
    _, world, last_state, *found = tf.while_loop(
        lambda time, *_: time < length, advance, start, parallel_iterations=1
    )
    records, answers = (
        tf.nest.map_structure(lambda x, size=size: _stacked(x, size), each)
        for each, size in zip(found, (length + 1, length), strict=True)
    )
    return world, records, ActorOutput(state, records[0], answers), last_state


def _stacked(array: tf.TensorArray, size: int) -> tf.Tensor:
    return tf.ensure_shape(array.stack(), [size, *array.element_shape])


class WorkerStage:
    """Each actor's environments live in worker processes of its own."""

    def __init__(
        self, plan: Plan, options: EnvironmentOptions, script: Script, stop: threading.Event
    ) -> None:
        settings, self._plan, self._options = plan.acting, plan, options
        timeout, rows = settings.environment_timeout_seconds, settings.environments_per_actor
        names = [f"actor {index}" for index in range(settings.num_actors)]
        self._teams = [Team(x, settings.workers_per_actor, rows, timeout, stop) for x in names]
        self._workers = [worker for team in self._teams for worker in team.workers]
        signature = step_signature(plan.spec, rows)
        self._environments = TrainingEnvironments(self._teams, signature)

        def unroll(
            index: Any, channels: Any, first: StepOutput, state: Any, *arguments: Any
        ) -> Any:
            def step(world: Any, action: tf.Tensor) -> Any:
                return (self._environments.step(index, channels, world[0][0], action),), ()

            *_, unrolls, state = play_unroll(
                script, step, ((first,), ()), settings.unroll_length, state, arguments
            )
            return script.finish(unrolls, *arguments), state

        channels = tf.TensorSpec([None, None], tf.int64)
        example = tf.TensorSpec([], tf.int32), channels, signature, script.state, *script.arguments
        self._unroll = trace(devices.hosted(unroll), *example, held_threads=script.held_threads)

    def play(
        self, actor: int, tasks: list[str], stream: Sequence[int], frame: int, *inputs: Any
    ) -> Turn:
        plan, team = self._plan, self._teams[actor]

        def play() -> Turn:
            if has_restarted := tasks != team.tasks:
                work = Assignment([plan.tasks[name] for name in tasks], stream, frame=frame)
                team.reset(plan.spec, self._options, work)
            team.set_frame(frame)
            first = self._environments.current(actor)
            with tf.device(devices.HOST):  # Or its arguments would make a detour over a GPU.
                delivered, state = self._unroll(actor, team.channels, first, *inputs)
            return Turn(delivered, state, self._environments.collect(actor), has_restarted)

        return team.surviving(play)

    def interrupt(self) -> None:
        for worker in self._workers:
            worker.interrupt()

    def close(self) -> None:
        close_all(self._workers)
