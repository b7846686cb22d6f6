"""The parent's handle on a process that hosts environments."""

import contextlib
import logging
import math
import os
import pickle
import resource
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import cloudpickle
import numpy as np
import psutil

from scalable_agent_v2.environments import scratch
from scalable_agent_v2.environments.spaces import SharedSpec, TaskSpec
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.workers import process
from scalable_agent_v2.errors import ConfigError, Stopped, TaskError, WorkerLost
from scalable_agent_v2.structs import Episode, StepOutput

Result = TypeVar("Result")
_log = logging.getLogger(__name__)

MAX_REPLACEMENTS = 3
MIN_START_SECONDS = 60.0  # Starting includes imports, which a short step timeout should not cut.
_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    "SDL_AUDIODRIVER": "dummy",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}


class Worker:
    """Each method waits for the process, and raises `Stopped` as soon as `stop` is set."""

    frame: Any  # [1], in shared memory: the run's clock, which new episodes are told.
    channel: np.ndarray  # What the op of step.cc needs to reach the process.
    output: StepOutput  # Views of shared memory, which the next step overwrites.

    def __init__(self, name: str, timeout_seconds: float, stop: threading.Event) -> None:
        self.name = name
        self._timeout_seconds, self._stop = timeout_seconds, stop
        self.replacements = 0
        self._start()

    def surviving(self, play: Callable[[], Result], *partners: "Worker") -> Result:
        """If it or a partner is lost, calls `play` again with new processes that have no tasks."""
        while True:
            try:
                return play()
            except WorkerLost as error:
                if self.replacements == MAX_REPLACEMENTS:
                    raise
                count = f"{self.replacements + 1} of {MAX_REPLACEMENTS}"
                _log.warning("%s Starting another process (%s).", error, count)
                for worker in (self, *partners):
                    worker.replacements += 1
                    worker.close(deadline=0.0)
                    worker._start()

    def _start(self) -> None:
        self.tasks: list[str] = []  # Of its environments, in order.
        self._playing, self._kept = "", set[str]()
        self._scratch = tempfile.TemporaryDirectory(
            prefix="scalable-agent-", ignore_cleanup_errors=True
        )
        paths = {"PYTHONPATH": os.pathsep.join(sys.path), scratch.VARIABLE: self._scratch.name}
        self._memory = os.fdopen(os.memfd_create(self.name))  # Not a file: its disk could fill.
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = (theirs.fileno(), self._memory.fileno())
            # Not multiprocessing: it would run the user's script again, and outlive us.
            self.process = subprocess.Popen(
                [sys.executable, "-m", process.__name__, *map(str, descriptors)],
                stdin=subprocess.PIPE,
                pass_fds=descriptors,
                process_group=0,
                env=os.environ | _VARIABLES | paths,
            )
        self._connection = Connection(ours.detach())
        self._poller = select.poll()
        self._poller.register(self._connection, select.POLLIN)

    def describe(self, task: Task, options: EnvironmentOptions) -> tuple[TaskSpec, str | None]:
        """Returns what `validation.validate` does."""
        self._playing = task.name
        try:
            spec, objection = self._call("describe", task, options)
        except TaskError as error:
            raise ConfigError(f"Cannot start {task.name}: {error.cause}") from None
        return spec, objection

    def reset(
        self, spec: SharedSpec, options: EnvironmentOptions, work: process.Assignment
    ) -> None:
        """Starts new episodes. `output` then shows their first steps.

        The process keeps every environment that it has played. If it is too large to take on
        another task, it is started anew, which also frees whatever an engine has leaked.
        """
        names = {task.name for task in work.tasks}
        if self._kept - names and names - self._kept and self._is_larger_than(options.worker_bytes):
            self.close()
            self._start()
        self._kept |= names
        self._playing = ", ".join(dict.fromkeys(task.name for task in work.tasks))
        self.frame, self._actions, self.output = process.map_arrays(
            self._memory.fileno(), spec, len(work.tasks)
        )
        offsets = [x.ctypes.data - self.frame.ctypes.data for x in (self._actions, *self.fields)]
        self.channel = np.array([self._connection.fileno(), self._memory.fileno(), *offsets])
        self.episodes_left = np.full(len(work.tasks), work.episodes or math.inf)
        if self.replacements:  # The same seed might lead to the same fault.
            work = work._replace(seed=[*work.seed, self.replacements])
        self._call("reset", spec, options, work)
        self.tasks = [task.name for task in work.tasks]

    @property
    def fields(self) -> list[np.ndarray]:
        """The arrays of `output`, in order."""
        return [*self.output[:-1], *self.output.observation]

    @property
    def is_playing(self) -> bool:
        """False once each environment has finished its episodes, or has been cut at the cap."""
        return bool(self.episodes_left.any())

    def step(self, actions: Any, rows: Any = slice(None)) -> list[Episode]:
        """Returns the episodes that have just ended."""
        self._actions[rows] = actions
        episodes: list[Episode] = self._exchange(process.STEP, self._timeout_seconds)
        left = self.episodes_left
        for each in episodes:
            left[each.environment] = 0 if each.capped else left[each.environment] - 1
        return episodes

    def begin_step(self, actions: Any) -> None:
        """Begins a quiet step, without waiting. The episodes that end wait for `take_episodes`."""
        self._actions[:] = actions
        with contextlib.suppress(ConnectionError):  # `finish_step` finds out why.
            self._connection.send_bytes(process.QUIET_STEP)

    def finish_step(self) -> None:
        """Waits for a quiet step that `begin_step` or the op of step.cc has begun."""
        self._exchange(None, self._timeout_seconds)

    def take_episodes(self) -> list[Episode]:
        episodes: list[Episode] = self._exchange(process.TAKE_EPISODES, self._timeout_seconds)
        return episodes

    def refuse_steps(self) -> None:
        """Makes the op of step.cc fail at once. The process must then be closed or replaced."""
        with socket.socket(fileno=os.dup(self._connection.fileno())) as ours:
            ours.shutdown(socket.SHUT_RDWR)

    def render(self) -> Any:
        return self._call("render")

    def interrupt(self) -> None:
        """Makes a thread that waits for this worker raise `Stopped`."""
        self._stop = threading.Event()
        self._stop.set()

    def hang_up(self) -> None:
        """Tells the process to end, without waiting for it."""
        self._connection.close()
        assert self.process.stdin is not None
        self.process.stdin.close()

    def close(self, deadline: float | None = None) -> None:
        self.hang_up()
        seconds = process.SECONDS_TO_CLOSE if deadline is None else deadline - time.monotonic()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        with contextlib.suppress(ProcessLookupError):  # Engines may have children of their own.
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._memory.close()
        self._scratch.cleanup()

    def _is_larger_than(self, most_bytes: float) -> bool:
        with contextlib.suppress(psutil.Error):  # The next call reports a process that has died.
            own = psutil.Process(self.process.pid)
            used = sum(each.memory_info().rss for each in (own, *own.children(recursive=True)))
            most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
            return bool(used > most_bytes or own.num_fds() > most_files)
        return False

    def _call(self, command: str, *arguments: Any) -> Any:
        try:
            message = cloudpickle.dumps((command, arguments))
        except (pickle.PicklingError, TypeError) as error:
            raise ConfigError(
                f"Cannot send the factory of {self._playing} to another process: {error}. "
                "Let it create what it needs when it is called."
            ) from None
        return self._exchange(message, max(self._timeout_seconds, MIN_START_SECONDS))

    def _exchange(self, message: bytes | None, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        try:
            if message is not None:
                self._connection.send_bytes(message)
            while not self._stop.is_set() and not self._poller.poll(100):
                if time.monotonic() > deadline:
                    advice = "If it is only slow, raise --environment_timeout_seconds."
                    raise WorkerLost(
                        self._playing, self.name, f"no answer in {seconds:g} s. {advice}"
                    )
            if self._stop.is_set():
                raise Stopped
            reply = pickle.loads(data) if (data := self._connection.recv_bytes()) else None
        except (EOFError, ConnectionError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(process.SECONDS_TO_CLOSE)
            cause = f"its process ended with status {self.process.returncode}."
            raise WorkerLost(self._playing, self.name, cause) from None
        if isinstance(reply, process.Failure):
            cause = f"{reply.summary} {reply.details}".strip()
            raise TaskError(reply.task or self._playing, self.name, cause)
        return reply


def close_all(workers: list[Worker]) -> None:
    """Closes workers side by side, so that many stuck ones take no longer than one."""
    for worker in workers:
        worker.hang_up()
    deadline = time.monotonic() + process.SECONDS_TO_CLOSE
    while workers:
        workers.pop().close(deadline)
