"""Times the default command from its start to its report, here or in an earlier release."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks import peers

ROOT = Path(__file__).parents[1]
_COMPILE_OPS = """
from dynamic_batching import library
from scalable_agent_v2.environments.workers import graph
from scalable_agent_v2.networks import fused
assert all(getattr(module, "load_ops", object)() for module in (library, graph, fused))
"""


def python_and_source(release: str | None) -> tuple[Any, Path]:
    return peers.release(release, ROOT) if release else (sys.executable, ROOT)


def measure(release: str | None, settings: dict[str, Any]) -> dict[str, Any]:
    python, source = python_and_source(release)
    subprocess.run([python, "-c", _COMPILE_OPS], check=True, cwd=source, capture_output=True)
    with tempfile.TemporaryDirectory() as folder:
        settings = {"mode": "train", "level_name": "sequential", "logdir": folder} | settings
        flags = [f"--{name}={value}" for name, value in settings.items()]
        start = time.time()
        peak_bytes = _run_and_watch([python, "experiment.py", *flags], source)
        seconds = time.time() - start
        summary = json.loads(Path(folder, "summary.json").read_text())
        rows = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        first_update = next(row["seconds"] for row in rows if row["kind"] == "training")
        # The run's clock stops as its summary is written.
        clock_start = Path(folder, "summary.json").stat().st_mtime - summary["seconds"]
    return {
        "steps_per_second": summary["frames"] / seconds,
        "seconds to the report": seconds,
        "seconds to the first update": clock_start + first_update - start,
        "peak megabytes": peak_bytes / 1e6,
        "returns": [task["final_return"] for task in summary["tasks"].values()],
    }


def _run_and_watch(command: list[Any], folder: Path) -> int:
    """Returns the most resident memory that it and its workers had together, at any second."""
    process, peak = psutil.Popen(command, cwd=folder, stdout=sys.stderr), 0
    while True:
        with contextlib.suppress(psutil.Error):  # A worker may end meanwhile.
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        with contextlib.suppress(psutil.TimeoutExpired):
            if status := process.wait(1):
                raise subprocess.CalledProcessError(status, command)
            return peak
