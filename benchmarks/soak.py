"""Watches a long run: python -m benchmarks.soak [FLAG ...]

By default it is CLEAR's replay under ten times the default run's frames. Rows are means of tenths.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from tabulate import tabulate

from scalable_agent_v2.storage.folder import RunFolder

FLAGS = (
    "--flagfile=paper_clear",
    "--total_environment_frames=48e6",
    "--method=clear(replay_capacity_frames=2.4e6,policy_cloning_cost=0.03),teacher",
)


def usage(run: psutil.Process, folder: RunFolder) -> list[float]:
    """Memory leaves out what files back, such as libraries and the replay's cache."""
    family = [run, *run.children(recursive=True)]
    return [
        sum(each.memory_info().rss - each.memory_info().shared for each in family) / 1e6,
        sum(each.num_threads() for each in family),
        sum(each.num_fds() for each in family),
        folder.replay.stat().st_size / 1e6,
    ]


def watch(flags: list[str], folder: RunFolder, period_seconds: float) -> np.ndarray:
    """Trains in `folder`. Returns a row for each sample: the frame, then its `usage`."""
    command, samples = [sys.executable, "experiment.py", *flags, f"--logdir={folder.path}"], []
    with psutil.Popen(command, stdout=sys.stderr) as run:
        while run.poll() is None:
            with contextlib.suppress(psutil.Error, FileNotFoundError):
                samples.append([folder.last_frame(), *usage(run, folder)])
            time.sleep(period_seconds)
    if run.returncode:
        raise subprocess.CalledProcessError(run.returncode, command)
    return np.array(samples)


def main() -> None:
    with tempfile.TemporaryDirectory() as path:
        folder = RunFolder(Path(path))
        table = watch([*FLAGS, *sys.argv[1:]], folder, period_seconds=2)
        log = np.array([(x["frames"], x["seconds"]) for x in folder.read_rows() if "seconds" in x])
    edges = np.linspace(0, log[-1, 0], 11)
    speeds = np.diff(edges) / np.diff(np.interp(edges, *log.T))
    rows = [
        [end, speed, *table[(start < table[:, 0]) & (table[:, 0] < end), 1:].mean(axis=0)]
        for start, end, speed in zip(edges, edges[1:], speeds, strict=False)
    ]
    header = ["frames", "frames a second", "memory, MB", "threads", "open files", "replay, MB"]
    print(tabulate(rows, header, "github", floatfmt=",.0f"))


if __name__ == "__main__":
    main()
