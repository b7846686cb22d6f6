"""Times actor-only hosts on loopback: python -m benchmarks.actor_hosts

It counts all of loopback's bytes, so give it a quiet machine or a network namespace.
"""

import contextlib
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from tabulate import tabulate

from scalable_agent_v2 import Config
from scalable_agent_v2.backend import startup
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.resolve.plans import make_plan

SECONDS = 15
SLEEPER = {
    "level_name": "benchmarks.worlds:FreeFrames(shape=(4,),sleep=0.01)",
    "environments_per_actor": 4,
    "batch_size": 4,
}
TASKS = {
    "MinAtar, small": {"level_name": "minatar/breakout"},
    "Pong, nature": {"level_name": "atari/pong", "environments_per_actor": 16},
    "Doom at 96×72, deep, LSTM": {"level_name": "doom/health_gathering", "width": 96, "height": 72}
    | {"torso": "deep", "core": "lstm", "unroll_length": 100, "environments_per_actor": 8},
}


def learning(plan: Plan) -> Iterator[int]:
    from scalable_agent_v2.training.trainer import make_trainer

    agent = make_trainer(plan, plan.make_policy(), threading.Event())
    with contextlib.closing(agent.train(0)) as steps:
        yield from (progress.frames for progress in steps)


def all_but_the_update(plan: Plan) -> Iterator[int]:
    """Receives, stores, mixes and decodes unrolls, and answers each with new weights."""
    from scalable_agent_v2.training.trainer import make_trainer

    trainer = make_trainer(plan, plan.make_policy(), threading.Event())
    trainer._learn = lambda *_: {}
    with contextlib.closing(trainer), contextlib.closing(trainer.train(0)) as steps:
        yield from (progress.frames for progress in steps)


def measure(learner: Callable[[Plan], Iterator[int]], hosts: int, **settings: Any) -> np.ndarray:
    """Returns the seconds, the learner's CPU seconds and the bytes that a frame takes."""

    def counters() -> np.ndarray:
        sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        return np.array([time.monotonic(), time.process_time(), sent])

    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"localhost:{free.getsockname()[1]}"
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        plan = make_plan(Config(**settings, logdir=folder, task=0, learner_address=address))
        steps = stack.enter_context(contextlib.closing(learner(plan)))
        logs = [Path(folder, f"{index}.log") for index in range(hosts)]
        for index, log in enumerate(logs):
            flags = ["--job_name=actor", f"--task={index}", f"--learner_address={address}"]
            output = stack.enter_context(log.open("w"))
            actor = subprocess.Popen([sys.executable, "experiment.py", *flags], stdout=output)
            stack.enter_context(actor)
            stack.callback(actor.terminate)
        while not all("plays for" in log.read_text() for log in logs):
            next(steps)
        for seconds in (SECONDS / 3, SECONDS):  # The first is a warm-up.
            before, frames = counters(), 0
            while time.monotonic() < before[0] + seconds:
                frames += next(steps)
        return (counters() - before) / frames


def main() -> None:
    startup.start_tensorflow(parallel_ops=4)
    one, eight = (1 / measure(learning, hosts, **SLEEPER)[0] for hosts in (1, 8))
    print(
        f"Frames a second: {one:.0f} from one host, {eight:.0f} from eight ({eight / one:.2f}×).\n"
    )
    rows = []
    for name, settings in TASKS.items():
        _, cpu, size = measure(all_but_the_update, 1, method="clear", **settings)
        rows.append([name, size, 1e6 * cpu, 250_000 * size * 8 / 1e9, 250_000 * cpu])
    header = [
        "task",
        "bytes a frame",
        "learner's µs a frame",
        "Gbit/s at 250,000",
        "cores at 250,000",
    ]
    print(tabulate(rows, header, "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
