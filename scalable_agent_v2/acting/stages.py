"""A stage holds the environments of all actors, and plays unrolls in them inside a graph."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from scalable_agent_v2.backend import devices
from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.environments.tasks import EnvironmentOptions
from scalable_agent_v2.environments.workers.graph import TrainingEnvironments, step_signature
from scalable_agent_v2.environments.workers.handle import Worker, close_all
from scalable_agent_v2.environments.workers.process import Assignment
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
    """Each actor's environments live in a process of their own."""

    def __init__(
        self, plan: Plan, options: EnvironmentOptions, script: Script, stop: threading.Event
    ) -> None:
        settings, self._plan, self._options = plan.acting, plan, options
        timeout, names = settings.environment_timeout_seconds, range(settings.num_actors)
        self._workers = [Worker(f"actor {index}", timeout, stop) for index in names]
        signature = step_signature(plan.spec, settings.environments_per_actor)
        self._environments = TrainingEnvironments(self._workers, signature)

        def unroll(index: Any, channel: Any, first: StepOutput, state: Any, *arguments: Any) -> Any:
            def step(world: Any, action: tf.Tensor) -> Any:
                return (self._environments.step(index, channel, world[0][0], action),), ()

            *_, unrolls, state = play_unroll(
                script, step, ((first,), ()), settings.unroll_length, state, arguments
            )
            return script.finish(unrolls, *arguments), state

        channel = tf.TensorSpec([None], tf.int64)
        example = tf.TensorSpec([], tf.int32), channel, signature, script.state, *script.arguments
        self._unroll = trace(devices.hosted(unroll), *example, held_threads=script.held_threads)

    def play(
        self, actor: int, tasks: list[str], stream: Sequence[int], frame: int, *inputs: Any
    ) -> Turn:
        plan, worker = self._plan, self._workers[actor]

        def play() -> Turn:
            if has_restarted := tasks != worker.tasks:
                work = Assignment([plan.tasks[name] for name in tasks], stream, frame=frame)
                worker.reset(plan.spec, self._options, work)
            worker.frame[0], first = frame, self._environments.current(actor)
            with tf.device(devices.HOST):  # Or its arguments would make a detour over a GPU.
                delivered, state = self._unroll(actor, worker.channel, first, *inputs)
            return Turn(delivered, state, self._environments.collect(actor), has_restarted)

        return worker.surviving(play)

    def interrupt(self) -> None:
        for worker in self._workers:
            worker.interrupt()

    def close(self) -> None:
        close_all(self._workers)
