"""Plays an evaluation's episodes in worker processes."""

import threading
from typing import Any

import tensorflow as tf

from scalable_agent_v2.backend import devices
from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.environments.tasks import EnvironmentOptions
from scalable_agent_v2.environments.workers.graph import FinishingEnvironments
from scalable_agent_v2.environments.workers.handle import Worker, close_all
from scalable_agent_v2.environments.workers.process import Assignment
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.structs import Episode, Policy, StepOutput, stateless_seed


class WorkerEpisodes:
    def __init__(
        self,
        plan: Plan,
        options: EnvironmentOptions,
        policy: Policy,
        stop: threading.Event,
        num_workers: int,
    ) -> None:
        self._spec, self._options = plan.spec, options
        timeout = plan.acting.environment_timeout_seconds
        self._workers = [Worker(f"evaluator {i}", timeout, stop) for i in range(num_workers)]
        self._environments = FinishingEnvironments(self._workers, plan.spec)
        self._in_use = [threading.Lock() for _ in self._workers]
        self._play_out = _trace_playing(policy, self._environments)

    def play(self, place: int, work: Assignment) -> list[Episode]:
        index = place % len(self._workers)  # Always the one that has kept its environments.

        def attempt() -> list[Episode]:
            self._workers[index].reset(self._spec, self._options, work)
            self._play_out(index, self._environments.first(index), stateless_seed(*work.seed))
            return self._environments.collect(index)

        with self._in_use[index]:
            return self._workers[index].surviving(attempt)

    def interrupt(self) -> None:
        for worker in self._workers:
            worker.interrupt()

    def close(self) -> None:
        close_all(self._workers)


def _trace_playing(policy: Policy, environments: FinishingEnvironments) -> Any:
    """Returns a function that plays a worker's assignment to its end, looping inside the graph."""

    def play_out(index: tf.Tensor, step: StepOutput, seed: tf.Tensor) -> tf.Tensor:
        def is_playing(_: tf.Tensor, step: StepOutput, __: Any) -> tf.Tensor:
            return tf.size(step.reward) > 0

        def act(seed: tf.Tensor, step: StepOutput, state: Any) -> Any:
            output, state = devices.acting(policy.act)(step, state, seed)
            step, places = environments.step_on(index, output.action)
            return seed + [0, 1], step, tuple(tf.gather(part, places) for part in state)

        start = seed, step, policy.initial_state(tf.size(step.reward))
        return tf.while_loop(is_playing, act, start, parallel_iterations=1)[0]

    signature = tf.TensorSpec([], tf.int32), environments.signature, tf.TensorSpec([2], tf.int32)
    return trace(devices.hosted(play_out), *signature)
