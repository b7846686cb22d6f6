"""Plays a fixed number of episodes of every task."""

import collections
import contextlib
import itertools
import logging
import math
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2.backend import devices, startup
from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.workers.graph import (
    FinishingEnvironments,
)
from scalable_agent_v2.environments.workers.handle import Worker, close_all
from scalable_agent_v2.environments.workers.process import Assignment
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.structs import Episode, Policy, StepOutput, stateless_seed

Evaluation = Future[Mapping[str, list[Episode]]]  # By task.

_EVALUATION_STREAM = 2**31  # Keeps these seeds apart from the actors'.
_FIRST_OBSERVATIONS = 32  # Of each task.
_log = logging.getLogger(__name__)


class Evaluator:
    """Has environments of its own, so nothing that it plays reaches the learner or the replay."""

    def __init__(
        self, plan: Plan, options: EnvironmentOptions, policy: Policy, stop: threading.Event
    ) -> None:
        self._plan, self._options, self._stop = plan, options, stop
        self._groups = _grouped(list(plan.tasks.values()))
        count = startup.num_evaluators(len(self._groups))
        timeout = plan.acting.environment_timeout_seconds
        self._workers = [Worker(f"evaluator {i}", timeout, stop) for i in range(count)]
        self._environments = FinishingEnvironments(self._workers, plan.spec)
        self._in_use = [threading.Lock() for _ in self._workers]
        self._play_out = _trace_playing(policy, self._environments)
        self._background = ThreadPoolExecutor(1, "evaluation")
        self._warned: set[object] = set()

    def start(self, frames: int, occasion: str) -> Evaluation:
        """Returns at once. Leave the policy's weights alone until the evaluation is done."""
        return self._background.submit(self._evaluate, frames, occasion)

    def close(self) -> None:
        for worker in self._workers:
            worker.interrupt()
        self._background.shutdown()
        close_all(self._workers)

    def _evaluate(self, frames: int, occasion: str) -> Mapping[str, list[Episode]]:
        with ThreadPoolExecutor(
            min(len(self._workers), startup.usable_cores()), "evaluator"
        ) as pool:
            futures = [
                pool.submit(self._play, tasks, frames, place, occasion)
                for place, tasks in enumerate(self._groups)
            ]
            try:
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                self._stop.set()  # Or the other tasks would be played to their end first.
                raise
        played: dict[str, list[Episode]] = {name: [] for name in self._plan.tasks}
        for episode in (each for future in futures for each in future.result()):
            played[episode.task].append(episode)
        for name, episodes in played.items():
            self._warn_of(self._plan.tasks[name], episodes)
        return played

    def _play(self, tasks: Sequence[Task], frames: int, place: int, occasion: str) -> list[Episode]:
        plan, most_frames = self._plan, self._plan.evaluation.max_episode_frames
        # Each environment plays a fixed number: taking the first to finish would favour short ones.
        unplayed = []
        for task in tasks:
            wanted = plan.episodes[task.name][occasion]
            shares = np.array_split(np.arange(wanted), min(wanted, task.engine.most_evaluated))
            unplayed += [(task, len(share)) for share in shares]
        episodes: list[Episode] = []
        index = place % len(self._workers)  # Always the one that has kept its environments.
        with self._in_use[index]:
            while unplayed:  # Repeats only for environments that were cut.
                seed = [plan.acting.seed, _EVALUATION_STREAM, frames, place, len(episodes)]
                by_row, counts = zip(*unplayed, strict=True)
                work = Assignment(by_row, seed, counts, most_frames, frame=frames)
                played = self._workers[index].surviving(partial(self._play_work, index, work))
                done = collections.Counter(each.environment for each in played)
                left = [(task, count - done[row]) for row, (task, count) in enumerate(unplayed)]
                unplayed = [(task, count) for task, count in left if count > 0]
                episodes += played
        return episodes

    def _warn_of(self, task: Task, episodes: Sequence[Episode]) -> None:
        if any(episode.capped for episode in episodes) and task.name not in self._warned:
            self._warned.add(task.name)
            _log.warning(
                "Evaluation of %s cut episodes at the cap, --max_episode_frames=%d, "
                "and counts their returns up to there.",
                *(task.name, self._plan.evaluation.max_episode_frames),
            )
        for key in self._options.info_keys:
            if (
                not any(f"info/{key}" in each.info for each in episodes)
                and (key, task.name) not in self._warned
            ):
                self._warned.add((key, task.name))
                _log.warning("The info of %s has no %r, which --info_keys names.", task.name, key)

    def _play_work(self, index: int, work: Assignment) -> list[Episode]:
        self._workers[index].reset(self._plan.spec, self._options, work)
        self._play_out(index, self._environments.first(index), stateless_seed(*work.seed))
        return self._environments.collect(index)


def first_observations(plan: Plan, frame: int) -> dict[str, list[np.ndarray]]:
    """Starts some episodes of each task, as the task is at `frame`."""
    worker = Worker("the first steps", plan.acting.environment_timeout_seconds, threading.Event())
    found = {}
    with contextlib.closing(worker):
        for name, task in plan.tasks.items():
            copies = [task] * min(_FIRST_OBSERVATIONS, task.engine.most_evaluated)
            worker.reset(
                plan.spec, plan.options, Assignment(copies, [plan.acting.seed], frame=frame)
            )
            found[name] = [each.copy() for each in worker.output.observation]
    return found


def _grouped(tasks: Sequence[Task]) -> list[list[Task]]:
    """A group's tasks share each call of the network, and one core. Half the cores are for them."""
    most = math.ceil(len(tasks) / max(startup.usable_cores() // 2, 1))
    groups = []
    for engine, alike in itertools.groupby(tasks, key=lambda task: task.engine):
        own, size = list(alike), min(most, engine.evaluated_together)
        groups += [own[start : start + size] for start in range(0, len(own), size)]
    return groups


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
