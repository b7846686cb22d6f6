"""Times the default command from its start to its report, here or in an earlier release."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import peers

ROOT = Path(__file__).parents[1]


def measure(release: str | None, seed: int) -> dict[str, Any]:
    python, source = peers.release(release, ROOT) if release else (sys.executable, ROOT)
    compiling = "from dynamic_batching.library import load_ops; assert load_ops()"
    subprocess.run([python, "-c", compiling], check=True, cwd=source, capture_output=True)
    with tempfile.TemporaryDirectory() as folder:
        flags = "--mode=train", "--level_name=sequential", f"--seed={seed}", f"--logdir={folder}"
        start = time.time()
        subprocess.run([python, "experiment.py", *flags], check=True, cwd=source, stdout=sys.stderr)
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
        "returns": [task["final_return"] for task in summary["tasks"].values()],
    }
