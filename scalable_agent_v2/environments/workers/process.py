"""The program of a worker process: it hosts many environments and obeys its parent.

Commands and replies cross a socket; actions and observations lie in shared memory.
"""

import contextlib
import itertools
import math
import mmap
import os
import pickle
import random
import shutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from scalable_agent_v2.environments import scratch, spaces
from scalable_agent_v2.environments.batches import Batch, make_batch
from scalable_agent_v2.environments.encoding import ActionDecoder, encode_observations
from scalable_agent_v2.environments.episodes import EpisodeInfos
from scalable_agent_v2.environments.lives import GOES_ON
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.validation import validate
from scalable_agent_v2.environments.wrappers import BONUS
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.structs import Episode, StepOutput

SECONDS_TO_CLOSE = 2.0
# The frequent commands are not pickled. A quiet step gets an empty reply, and its episodes wait
# in the worker until they are taken. step.cc sends it too.
STEP, QUIET_STEP, TAKE_EPISODES = b"", b"+", b"?"
_UNPICKLED = {STEP: "step", QUIET_STEP: "step_quietly", TAKE_EPISODES: "take_episodes"}


class Assignment(NamedTuple):
    """What a worker's environments play, from fresh episodes."""

    tasks: Sequence[Task]  # One for each environment; equal tasks lie side by side.
    seed: Sequence[int]
    episodes: Sequence[int] | None = None  # Evaluation: each stops after this many,
    max_episode_frames: float = math.inf  # and cuts episodes at this length.
    render: bool = False
    frame: int = 0  # The run's clock.
    first_row: int = 0  # Its place among the actor's environments, if several workers share them.


class Failure(NamedTuple):
    task: str
    summary: str
    details: str


def map_arrays(descriptor: int, spec: spaces.SharedSpec, size: int) -> tuple[Any, Any, StepOutput]:
    """Returns the clock, and `size` environments' actions and steps, as views of a shared file."""
    fields: list[Any] = [
        ("frame", "int64", (1,)),
        ("action", spec.actions.dtype, (size, *spec.actions.shape)),
    ]
    fields += [("reward", "float32", (size,)), ("flags", "bool", (3, size))]
    fields += [(f"input{i}", x.dtype, (size, *x.shape)) for i, x in enumerate(spec.inputs)]
    layout = np.dtype(fields, align=True)
    os.ftruncate(descriptor, layout.itemsize)
    record: Any = np.ndarray((), layout, mmap.mmap(descriptor, layout.itemsize))
    inputs = tuple(record[f"input{i}"] for i in range(len(spec.inputs)))
    terminated, is_first, is_last = record["flags"]
    step = StepOutput(record["reward"], terminated, is_first, is_last, inputs)
    return record["frame"], record["action"], step


class _Group(NamedTuple):
    """The environments that play one task."""

    name: str
    rows: slice
    batch: Batch
    decode: ActionDecoder
    reward_scale: float
    inputs: list[np.ndarray]


class HostedEnvironments:
    def __init__(self, memory_descriptor: int) -> None:
        self.current_task = ""
        self._descriptor = memory_descriptor
        self._groups: list[_Group] = []
        self._kept: dict[tuple[str, int | None], Batch] = {}  # By task, and by size if it is fixed.

    def describe(self, task: Task, options: EnvironmentOptions) -> Any:
        self.current_task = task.name
        return validate(task, options)

    def reset(self, spec: spaces.SharedSpec, options: EnvironmentOptions, work: Assignment) -> None:
        self._groups, self._untaken = [], list[Episode]()
        size = len(work.tasks)
        self._spec, self._options, self._work = spec, options, work
        self._frame, self._actions, self._step = map_arrays(self._descriptor, spec, size)
        for array in (*self._step[:-1], *self._step.observation):
            array.fill(0)
        self._step.is_first.fill(True)
        self._rewards, self._returns = np.zeros(size), np.zeros(size)
        self._frames = np.zeros(size, np.int64)
        self._episodes_left: list[float] = [*work.episodes] if work.episodes else [math.inf] * size
        self._infos, self._frame[0] = EpisodeInfos(size, options.info_keys), work.frame
        self._random = np.random.default_rng(list(work.seed))
        self._draw_seeds(work.first_row)  # So that a row has one seed, whichever worker hosts it.
        # Many environments draw from these two, and not from their own generator.
        sequence = np.random.SeedSequence(list(work.seed), spawn_key=[work.first_row])
        (seed,) = sequence.generate_state(1).tolist()
        random.seed(seed)
        np.random.seed(seed)
        start = 0
        for _, equal_tasks in itertools.groupby(work.tasks, key=lambda task: task.name):
            task, *others = equal_tasks
            self._start_group(task, slice(start, start := start + 1 + len(others)))

    def step(self) -> list[Episode]:
        """Takes the actions in shared memory, and returns the episodes that they ended."""
        step, rewards, lost_a_life = self._step, self._rewards, []
        self._frames += self._options.num_action_repeats * ~step.is_last
        for name, rows, batch, decode, reward_scale, inputs in self._groups:
            if not any(episodes_left := self._episodes_left[rows]):
                continue
            self.current_task, batch.frame = name, int(self._frame[0])
            raw = batch.step(decode(self._actions[rows]), episodes_left)
            encode_observations(
                self._spec, name, raw.observations, inputs, batch.masks, raw.is_last
            )
            rewards[rows], step.terminated[rows] = raw.rewards, raw.terminated
            step.is_first[rows], step.is_last[rows] = raw.is_first, raw.is_last
            step.reward[rows] = rewards[rows] * reward_scale
            for row, info in raw.infos.items():
                self._infos.note(rows.start + row, info)
                if BONUS in info:
                    step.reward[rows.start + row] += info[BONUS] * reward_scale
                if info.get(GOES_ON):
                    lost_a_life.append(rows.start + row)
            if not np.isfinite(step.reward[rows]).all():
                raise ValueError("A reward is NaN or infinite.")
        self._returns += rewards
        ended = step.terminated | step.is_last
        if lost_a_life:
            ended[lost_a_life] = False
        over = ended
        if self._work.max_episode_frames < math.inf:
            over = ended | (self._frames >= self._work.max_episode_frames)
        rows_over = [row for row in over.nonzero()[0].tolist() if self._episodes_left[row]]
        return [self._finish_episode(row, capped=not ended[row]) for row in rows_over]

    def step_quietly(self) -> None:
        self._untaken += self.step()

    def take_episodes(self) -> list[Episode]:
        episodes, self._untaken = self._untaken, []
        return episodes

    def render(self) -> Any:
        return self._groups[0].batch.render()

    def close(self) -> None:
        while self._kept:
            self._kept.popitem()[1].close()

    def _start_group(self, task: Task, rows: slice) -> None:
        self.current_task = task.name
        size = rows.stop - rows.start
        batch = self._kept.get((task.name, None)) or self._kept.get((task.name, size))
        batch = batch or make_batch(task, self._options, size, self._work.render)
        self._kept[task.name, batch.size], batch.frame = batch, self._work.frame
        own = self._spec.tasks[task.name]
        decode, reward_scale = ActionDecoder(own.actions), own.reward_scale
        inputs = [array[rows] for array in self._step.observation]
        self._groups.append(_Group(task.name, rows, batch, decode, reward_scale, inputs))
        observations = batch.reset(self._draw_seeds(size))
        encode_observations(self._spec, task.name, observations, inputs, batch.masks)

    def _draw_seeds(self, count: int) -> list[int]:
        seeds: list[int] = self._random.integers(2**31 - 1, size=count).tolist()
        return seeds

    def _finish_episode(self, row: int, capped: bool) -> Episode:
        name = self._work.tasks[row].name
        totals = float(self._returns[row]), int(self._frames[row])
        place = self._work.first_row + row
        episode = Episode(name, *totals, place, capped, self._infos.finish(row))
        self._returns[row] = self._frames[row] = 0
        # An environment that was cut is in mid-episode, so it rests until the next assignment.
        self._episodes_left[row] = 0 if capped else self._episodes_left[row] - 1
        return episode


def _remove_scratch() -> None:
    """A parent that was killed cannot."""
    shutil.rmtree(os.environ[scratch.VARIABLE], ignore_errors=True)


def _exit_with_parent() -> None:
    """The parent holds our stdin open. An environment that hangs must not outlive it."""
    os.read(0, 1)
    time.sleep(SECONDS_TO_CLOSE)
    _remove_scratch()
    os.killpg(0, signal.SIGKILL)


def main(socket_descriptor: int, memory_descriptor: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # The parent saves, then ends us.
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    parent, hosted = Connection(socket_descriptor), HostedEnvironments(memory_descriptor)
    with contextlib.closing(hosted), contextlib.suppress(EOFError, ConnectionError):
        while True:
            message = parent.recv_bytes()
            try:
                is_short = message in _UNPICKLED
                command, arguments = (
                    (_UNPICKLED[message], ()) if is_short else pickle.loads(message)
                )
                reply = getattr(hosted, command)(*arguments)
            except ConfigError as error:
                reply = Failure(hosted.current_task, str(error), "")
            except Exception as error:
                where = traceback.extract_tb(error.__traceback__)[-1]
                place = f"(raised at {where.filename}, line {where.lineno})"
                place = "" if Path(where.filename).parent == Path(__file__).parents[1] else place
                reply = Failure(hosted.current_task, f"{type(error).__name__}: {error}", place)
            parent.send_bytes(b"" if reply is None else pickle.dumps(reply))
    _remove_scratch()


if __name__ == "__main__":
    # By its full name, so that replies unpickle in the parent.
    from scalable_agent_v2.environments.workers import process

    process.main(*map(int, sys.argv[1:]))
