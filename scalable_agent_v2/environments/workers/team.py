"""Shares one actor's environments among several workers, which step them at the same time."""

import itertools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.environments.tasks import EnvironmentOptions
from scalable_agent_v2.environments.workers.handle import Result, Worker
from scalable_agent_v2.environments.workers.process import Assignment
from scalable_agent_v2.structs import Episode


class Team:
    """Its methods are those of a `Worker` that has all the rows."""

    channels: np.ndarray  # For the op of step.cc: each worker's count of rows, and its `channel`.

    def __init__(
        self, name: str, size: int, environments: int, timeout_seconds: float, stop: threading.Event
    ) -> None:
        size = min(size, environments)
        names = [f"{name}, worker {index}" for index in range(size)] if size > 1 else [name]
        self.workers = [Worker(each, timeout_seconds, stop) for each in names]
        bounds = [index * environments // size for index in range(size + 1)]
        self._shares = [
            (worker, slice(*rows))
            for worker, rows in zip(self.workers, itertools.pairwise(bounds), strict=True)
        ]

    @property
    def tasks(self) -> list[str]:
        return [name for worker in self.workers for name in worker.tasks]

    def surviving(self, play: Callable[[], Result]) -> Result:
        """If one process is lost, all are replaced, since the others are in mid-step."""
        first, *others = self.workers
        return first.surviving(play, *others)

    def reset(self, spec: SharedSpec, options: EnvironmentOptions, work: Assignment) -> None:
        def reset_share(worker: Worker, rows: slice) -> None:
            worker.reset(spec, options, work._replace(tasks=work.tasks[rows], first_row=rows.start))

        with ThreadPoolExecutor(len(self.workers)) as pool:  # An engine takes seconds to start.
            for reset in [pool.submit(reset_share, *share) for share in self._shares]:
                reset.result()
        self.channels = np.array([[len(each.tasks), *each.channel] for each in self.workers])

    def set_frame(self, frame: int) -> None:
        for worker in self.workers:
            worker.frame[0] = frame

    def copied_fields(self) -> list[np.ndarray]:
        return list(map(np.concatenate, zip(*(x.fields for x in self.workers), strict=True)))

    def step_quietly(self, actions: np.ndarray) -> None:
        for worker, rows in self._shares:
            worker.begin_step(actions[rows])
        self.finish_step()

    def finish_step(self) -> None:
        for worker in self.workers:
            worker.finish_step()

    def take_episodes(self) -> list[Episode]:
        return [episode for worker in self.workers for episode in worker.take_episodes()]

    def refuse_steps(self) -> None:
        for worker in self.workers:
            worker.refuse_steps()
