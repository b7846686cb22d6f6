"""Plays a fixed number of episodes of every task."""

import collections
import contextlib
import itertools
import logging
import math
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from typing import Protocol

import numpy as np

from scalable_agent_v2.acting.stage_choice import step_in_graph
from scalable_agent_v2.acting.worker_episodes import WorkerEpisodes
from scalable_agent_v2.backend import startup
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.workers.handle import Worker
from scalable_agent_v2.environments.workers.process import Assignment
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.structs import Episode, Policy

Evaluation = Future[Mapping[str, list[Episode]]]  # By task.

_EVALUATION_STREAM = 2**31  # Keeps these seeds apart from the actors'.
_FIRST_OBSERVATIONS = 32  # Of each task.
_log = logging.getLogger(__name__)


class Episodes(Protocol):
    """Where an evaluation's environments live."""

    def play(self, place: int, work: Assignment) -> list[Episode]:
        """Plays it to its end. `place` is the same for the same tasks. Any thread may call it."""

    def interrupt(self) -> None:
        """Makes the threads that are playing give up soon."""

    def close(self) -> None: ...


class Evaluator:
    """Has environments of its own, so nothing that it plays reaches the learner or the replay."""

    def __init__(
        self, plan: Plan, options: EnvironmentOptions, policy: Policy, stop: threading.Event
    ) -> None:
        self._plan, self._options, self._stop = plan, options, stop
        self._groups = _grouped(list(plan.tasks.values()))
        self._at_once = startup.num_evaluators(len(self._groups))
        self._episodes: Episodes
        if step_in_graph(plan.tasks.values()):
            from scalable_agent_v2.acting.gymnax_episodes import GymnaxEpisodes  # It loads JAX.

            self._episodes = GymnaxEpisodes(plan, options, policy, stop)
        else:
            self._episodes = WorkerEpisodes(plan, options, policy, stop, self._at_once)
        self._background = ThreadPoolExecutor(1, "evaluation")
        self._warned: set[object] = set()

    def start(self, frames: int, occasion: str) -> Evaluation:
        """Returns at once. Leave the policy's weights alone until the evaluation is done."""
        return self._background.submit(self._evaluate, frames, occasion)

    def close(self) -> None:
        self._episodes.interrupt()
        self._background.shutdown()
        self._episodes.close()

    def _evaluate(self, frames: int, occasion: str) -> Mapping[str, list[Episode]]:
        with ThreadPoolExecutor(min(self._at_once, startup.usable_cores()), "evaluator") as pool:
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
        while unplayed:  # Repeats only for environments that were cut.
            seed = [plan.acting.seed, _EVALUATION_STREAM, frames, place, len(episodes)]
            by_row, counts = zip(*unplayed, strict=True)
            work = Assignment(by_row, seed, counts, most_frames, frame=frames)
            played = self._episodes.play(place, work)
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
