"""Runs workloads in turn, ours and our peers': python -m benchmarks.speed [NAME ...]"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from benchmarks import peers, whole_run
from scalable_agent_v2 import Config
from scalable_agent_v2.backend.startup import has_bfloat16
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.storage.folder import RunFolder


class Workload(NamedTuple):
    settings: dict[str, Any]
    peer: str | None = None  # Runs in our place, with the same settings. It may be `RELEASE`.
    one_core: bool = False
    longer: int = 1  # Times as long, for slow updates.
    is_whole_run: bool = False  # Of the default command, with these settings.


def breakout(batch_size: int) -> dict[str, Any]:
    """The learner is one that the peer has too."""
    learner = {
        "activation": "relu",
        "layer_norm": False,
        "filters_scale": 1,
        "batch_size": batch_size,
    }
    learner |= {"optimizer": "adam", "discounting": 0.97, "entropy_cost": 0.01}
    learner |= {"policy_average": 0, "relative_losses": False, "boredom_noise": 0}
    actors = {"num_actors": 2, "environments_per_actor": batch_size}
    return FLOAT32 | {"level_name": "minatar/breakout"} | learner | actors


def pong(batch_size: int, precision: str = "float32") -> dict[str, Any]:
    actors = {"num_actors": 2, "environments_per_actor": batch_size}
    return {"level_name": "atari/pong", "batch_size": batch_size, "precision": precision} | actors


RELEASE = "e85715f"
ITS_NETWORK = {"layer_norm": False, "filters_scale": 1, "muon_step": 0.35, "policy_average": 0}
FIRST_SEED = 11  # Each round of a whole run takes the next.
FREE, FLOAT32 = "benchmarks.worlds:FreeFrames", {"precision": "float32"}
DEEP = FLOAT32 | {"level_name": FREE, "torso": "deep", "core": "lstm", "unroll_length": 100}
DEEP |= {"batch_size": 2, "environments_per_actor": 4}
BURN = {"level_name": f"{FREE}(shape=(4,),burn=0.001)"}
AGENTS = {
    "PPO": {"agent": "ppo", "level_name": "CartPole-v1", "total_environment_frames": 200_000},
    "DQN": {"agent": "dqn", "level_name": "CartPole-v1", "total_environment_frames": 50_000},
    "TD3": {"agent": "td3", "level_name": "Pendulum-v1"},
    "SAC": {"agent": "sac", "level_name": "Pendulum-v1"},
}
# The width and the depth of Continual World's networks.
AGENTS["SAC-large"] = AGENTS["SAC"] | {"hidden_size": 256, "hidden_layers": 4}
AGENTS["SAC-large"] |= {"total_environment_frames": 2500}
# Of the workloads MinAtar-peer-N and Pong-peer-N, which run only if they are named.
PEERS_BEST_BATCH, PEERS_BEST_ON_PONG = 1024, 128
WORKLOADS = {
    "default": Workload({}, is_whole_run=True),
    "narrow": Workload(ITS_NETWORK, is_whole_run=True),
    "narrow-gymnax": Workload(ITS_NETWORK | {"tasks": "gymnax"}, is_whole_run=True),
    "narrow-release": Workload({"method": "clear"}, RELEASE, is_whole_run=True),
    # Short phases, so that ten seconds see all three games.
    "default-loop": Workload({"level_name": "sequential", "frames_per_task": 40_000}),
    "Pong": Workload(pong(PEERS_BEST_ON_PONG), longer=2),
    "Pong-peer": Workload(pong(PEERS_BEST_ON_PONG), "sample_factory", longer=2),
    "Pong-bfloat16": Workload(pong(PEERS_BEST_ON_PONG, "bfloat16"), longer=2),
    "MinAtar": Workload(breakout(PEERS_BEST_BATCH)),
    "MinAtar-peer": Workload(breakout(PEERS_BEST_BATCH), "sample_factory"),
    "deep": Workload(DEEP, longer=3),
    "burn": Workload(BURN),
    "burn-1-core": Workload(BURN, one_core=True),
}
for agent, settings in AGENTS.items():
    WORKLOADS[agent] = Workload(settings)
    WORKLOADS[f"{agent}-peer"] = Workload(
        settings, "sbx" if settings["agent"] in ("td3", "sac") else "stable_baselines3"
    )
WORKLOADS["PPO-release"] = Workload(AGENTS["PPO"], RELEASE)
COMPILED = AGENTS["PPO"] | {"level_name": "gymnax/CartPole-v1", "total_environment_frames": 10**6}
WORKLOADS |= {"PPO-gymnax": Workload(COMPILED), "PPO-gymnax-peer": Workload(COMPILED, "rejax")}
SLOW_STEPS = AGENTS["PPO"] | BURN | {"total_environment_frames": 8192}
WORKLOADS["PPO-burn"] = Workload(SLOW_STEPS)
for name in ("PPO", "PPO-burn"):
    WORKLOADS[f"{name}-workers"] = Workload(WORKLOADS[name].settings | {"workers_per_actor": 2})
USUAL = [name for name in WORKLOADS if "bfloat16" not in name or has_bfloat16()]
for size in (64, 128, 256, 512, 1024, 2048):
    WORKLOADS[f"MinAtar-peer-{size}"] = Workload(breakout(size), "sample_factory")
for size in (16, 32, 64, 128, 256):
    WORKLOADS[f"Pong-peer-{size}"] = Workload(pong(size), "sample_factory", longer=2)
RATIOS = [
    *((name, f"{name}-peer") for name in ("Pong", "MinAtar", *AGENTS, "PPO-gymnax")),
    *((name, "narrow-release") for name in ("narrow", "narrow-gymnax")),
    ("PPO", "PPO-release"),
    *((f"{name}-workers", name) for name in ("PPO", "PPO-burn")),
    ("Pong-bfloat16", "Pong-peer"),
    ("burn", "burn-1-core"),
]


def measure(workload: Workload, seconds: int, seed: int) -> dict[str, Any]:
    settings, seconds = workload.settings, seconds * workload.longer
    if workload.is_whole_run:
        return whole_run.measure(workload.peer, settings | {"seed": seed})
    if workload.peer not in (None, RELEASE):
        resolved = resolve(Config(**settings)).config.given() | {"seconds": seconds}
        return {"steps_per_second": peers.steps_per_second(workload.peer, resolved)}
    with tempfile.TemporaryDirectory() as folder:
        is_impala = "agent" not in settings
        mode = {"mode": "benchmark", "benchmark_seconds": seconds}
        settings = settings | (mode if is_impala else {"evaluations_per_phase": 0})
        flags = [f"--{name}={value}" for name, value in {**settings, "logdir": folder}.items()]
        prefix = ["taskset", "--cpu-list", "0"] if workload.one_core else []
        python, source = whole_run.python_and_source(workload.peer)
        command = [*prefix, python, "experiment.py", *flags]
        subprocess.run(command, check=True, cwd=source, stdout=sys.stderr)
        if is_impala:
            return json.loads(Path(folder, "benchmark.json").read_text())
        return {"steps_per_second": training_speed(RunFolder(Path(folder)).read_rows())}


def training_speed(rows: list[dict[str, Any]]) -> float:
    """Returns frames a second from the first logged update to the last."""
    first, *_, last = [row for row in rows if "total_loss" in row]
    return float(last["frames"] - first["frames"]) / float(last["seconds"] - first["seconds"])


def spread(values: list[float], style: str) -> str:
    return f"{statistics.median(values):{style}} ({min(values):{style}}–{max(values):{style}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=USUAL, help=", ".join(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=10)
    given = parser.parse_args()
    if unknown := set(given.names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}; choose from {', '.join(WORKLOADS)}")
    rounds: list[dict[str, Any]] = [{} for _ in range(given.repeats)]
    for (seed, each), name in itertools.product(enumerate(rounds, FIRST_SEED), given.names):
        each[name] = measure(WORKLOADS[name], given.seconds, seed)
        print(f"Measured {name}: {each[name]}", file=sys.stderr)
    speeds = {name: [each[name]["steps_per_second"] for each in rounds] for name in given.names}
    rows = [[name, spread(own, ",.0f"), ""] for name, own in speeds.items()]
    for row, name in zip(rows, speeds, strict=True):
        if "ceiling" in rounds[0][name]:
            row[2] = spread(
                [x[name]["steps_per_second"] / x[name]["ceiling"] for x in rounds], ".0%"
            )
    print(tabulate(rows, ["workload", "agent steps a second", "of the ceiling"], "github"), "\n")
    ratios = [
        [f"{a} / {b}", spread([x / y for x, y in zip(speeds[a], speeds[b], strict=True)], ".2f")]
        for a, b in RATIOS
        if a in speeds and b in speeds
    ]
    print(tabulate(ratios, ["within each round", "ratio"], "github"), "\n")
    times = "seconds to the report", "seconds to the first update", "peak megabytes"
    runs = [
        [name, *(spread([x[name][time] for x in rounds], ".1f") for time in times)]
        + ["; ".join(" / ".join(f"{y:.1f}" for y in x[name]["returns"]) for x in rounds)]
        for name in given.names
        if WORKLOADS[name].is_whole_run
    ]
    print(tabulate(runs, ["whole run", *times, "final returns"], "github"))


if __name__ == "__main__":
    main()
