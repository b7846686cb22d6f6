"""Our own workloads, in turn: python -m benchmarks.ours [--repeats=3] [NAME ...]"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

W1 = "--level_name=atari/pong --torso=nature"
W2 = "--level_name=minatar/breakout --activation=relu --environments_per_actor=256 --batch_size=256"
W3 = (
    "--level_name=benchmarks.worlds:FreeFrames --torso=deep --core=lstm --unroll_length=100 "
    "--batch_size=2 --environments_per_actor=4"
)
BURN = "--level_name=benchmarks.worlds:FreeFrames(shape=(4,),burn=0.001)"
FLOAT32, BFLOAT16, CLEAR = " --precision=float32", " --precision=bfloat16", " --replay_ratio=0.5"
WORKLOADS = {
    "W1": W1 + FLOAT32,
    "W1-bfloat16": W1 + BFLOAT16,
    "W1-CLEAR": W1 + FLOAT32 + CLEAR,
    "W2": W2 + FLOAT32,
    "W2-CLEAR": W2 + FLOAT32 + CLEAR,
    "W3": W3 + FLOAT32,
    "burn-1-core": BURN,
    "burn": BURN,
}


def measure(name: str, seconds: int) -> dict:
    prefix = ["taskset", "--cpu-list", "0"] if name.endswith("1-core") else []
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--mode=benchmark", f"--benchmark_seconds={seconds}", f"--logdir={folder}"]
        command = [*prefix, sys.executable, "experiment.py", *flags, *WORKLOADS[name].split()]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[1], stdout=sys.stderr)
        return json.loads(Path(folder, "benchmark.json").read_text())


def spread(values: list[float], style: str) -> str:
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=20)
    given = parser.parse_args()
    if unknown := set(given.names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    rounds = [{x: measure(x, given.seconds) for x in given.names} for _ in range(given.repeats)]
    rows = []
    for name in given.names:
        speeds = [each[name]["steps_per_second"] for each in rounds]
        shares = [each[name]["steps_per_second"] / each[name]["ceiling"] for each in rounds]
        rows.append([name, spread(speeds, ",.0f"), spread(shares, ".0%")])
    print(tabulate(rows, ["workload", "agent steps a second", "of the ceiling"], "github"))


if __name__ == "__main__":
    main()
