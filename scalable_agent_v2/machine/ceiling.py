"""Benchmark mode: how fast a run could be on this machine, how fast it is, and why."""

import contextlib
import dataclasses
import json
import math
import multiprocessing
import signal
import tempfile
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from tabulate import tabulate

from scalable_agent_v2.backend import startup
from scalable_agent_v2.backend.signals import stop_on_signals
from scalable_agent_v2.environments.batches import make_batch
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.errors import ConfigError, RunError
from scalable_agent_v2.resolve.agents import agent_class
from scalable_agent_v2.resolve.experiment import Experiment, pick, start_tensorflow
from scalable_agent_v2.resolve.names import tidy_names, with_agent, with_tasks
from scalable_agent_v2.resolve.plans import make_plan
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.settings.parts import NetworkSettings

_SECONDS_FOR_A_PART = 2.0


def benchmark(given: Config, seconds: float) -> dict[str, Any]:
    """Prints the figures, and returns them. With a `logdir`, they go to benchmark.json there."""
    if not agent_class(with_agent(with_tasks(tidy_names(given))).agent).has_actors:
        raise ConfigError(
            "--mode=benchmark times IMPALA. Other agents print their speed as they train."
        )
    with tempfile.TemporaryDirectory(prefix="scalable-agent-") as folder:
        plan = make_plan(dataclasses.replace(given, logdir=folder))
        config, cores = plan.config, startup.usable_cores()
        print(
            f"Timing {config.level_name} with the {config.torso} torso on {cores} cores.",
            flush=True,
        )
        environment = _environment_cost(plan)
        forward, training = _network_costs_in_a_new_process(plan)
        if plan.replay and plan.replay.keeps_fresh:  # It learns from more rows than are played.
            training /= 1 - plan.replay_ratio
        start_tensorflow(config)
        from scalable_agent_v2.cluster import hardware  # It loads TensorFlow.

        precision = hardware.announce(plan.cluster, plan.network, plan.spec)["precision"]
        speed, in_workers, in_main = _training_loop(plan, seconds)
    ceiling = cores / (environment + forward + training)
    costs = {
        "environment": environment,
        "forward pass": forward,
        "training pass": training,
        "workers, beyond the environment": in_workers - environment,
        "batching, losses, replay and Python": in_main - forward - training,
        "idle, or lost to other programs": cores / speed - in_workers - in_main,
    }
    rows = [(name, 1e6 * cost, f"{cost * speed / cores:.0%}") for name, cost in costs.items()]
    print(tabulate(rows, ["", "core-µs an agent step", "share"], floatfmt=".1f"))
    print(f"\nCeiling:  {ceiling:,.0f} agent steps a second ({precision}).")
    print(
        f"Training: {speed:,.0f} agent steps a second, {speed / ceiling:.0%} of the ceiling;",
        end=" ",
    )
    print(f"{speed * config.num_action_repeats:,.0f} frames a second.")
    print(f"Try: {_advice(config, costs)}")
    figures = {"steps_per_second": speed, "ceiling": ceiling, "cores": cores, "core_seconds": costs}
    if given.logdir:
        Path(given.logdir).mkdir(parents=True, exist_ok=True)
        Path(given.logdir, "benchmark.json").write_text(json.dumps(figures, indent=1))
    return figures


def _environment_cost(plan: Experiment) -> float:
    """Returns CPU seconds a step with random actions, as a mean over the tasks."""
    tasks, costs = list(dict.fromkeys(plan.schedule.tasks))[:8], []
    size = min(plan.acting.environments_per_actor, 16)
    for name in tasks:
        with contextlib.closing(make_batch(plan.tasks[name], plan.options, size)) as batch:
            batch.reset(range(size))
            actions = [[batch.action_space.sample() for _ in range(size)] for _ in range(64)]
            steps, start = 0, sum(_cpu_seconds())
            end = time.monotonic() + _SECONDS_FOR_A_PART / len(tasks)
            while time.monotonic() < end:
                batch.step(actions[steps % len(actions)], [math.inf] * size)
                steps += 1
            costs.append((sum(_cpu_seconds()) - start) / steps / size)
    return float(np.mean(costs))


def _network_costs_in_a_new_process(plan: Experiment) -> tuple[float, float]:
    """Ops cost least on one thread, and a process cannot resize its pools."""
    spawn, deaf = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_IGN)
    try:
        with ProcessPoolExecutor(1, spawn, signal.signal, deaf) as fresh:
            timing = fresh.submit(_network_costs, plan.config, plan.spec, _SECONDS_FOR_A_PART)
            return timing.result()
    except BrokenExecutor:
        raise RunError(
            "The process that times the network died, perhaps for want of memory. "
            "Try a smaller --batch_size or --unroll_length."
        ) from None


def _network_costs(config: Config, spec: SharedSpec, seconds: float) -> tuple[float, float]:
    startup.start_tensorflow(threads_per_op=1)
    from scalable_agent_v2.machine.bare_network import network_costs  # It loads TensorFlow.

    policy = pick(agent_class(config.agent), config).make_policy(
        spec, pick(NetworkSettings, config)
    )
    return network_costs(policy, config.unroll_length, config.batch_size, seconds)


def _training_loop(plan: Experiment, seconds: float) -> tuple[float, float, float]:
    """Returns agent steps a second, and CPU seconds a step in the workers and in this process."""
    from scalable_agent_v2.training.trainer import make_trainer  # It loads TensorFlow.

    with (
        stop_on_signals() as stop,
        contextlib.closing(make_trainer(plan, plan.make_policy(), stop)) as trainer,
        contextlib.closing(trainer.train(0)) as steps,
    ):

        def train_for(duration: float) -> tuple[int, float]:
            frames, start = 0, time.monotonic()
            while time.monotonic() - start < duration:
                frames += next(steps).frames
            return frames // plan.acting.num_action_repeats, time.monotonic() - start

        next(steps)  # Tracing.
        train_for(seconds / 5)  # Uses up the unrolls that were played meanwhile.
        before = _cpu_seconds()
        count, elapsed = train_for(seconds)
        in_workers, in_main = (np.array(_cpu_seconds()) - before) / count
    return count / elapsed, in_workers, in_main


def _cpu_seconds() -> tuple[float, float]:
    children = psutil.Process().children(recursive=True)
    return sum(sum(child.cpu_times()[:2]) for child in children), time.process_time()


def _advice(config: Config, costs: dict[str, float]) -> str:
    environment, forward, training, workers, overhead, idle = costs.values()
    larger = f"--environments_per_actor={2 * config.environments_per_actor}"
    larger += f" --batch_size={2 * config.batch_size}"
    by_cost = {
        idle: f"--num_actors={2 * config.num_actors} or a higher --threads_per_op, for idle cores.",
        workers + overhead: f"{larger}, for fewer and larger calls.",
        forward + training: "--precision=bfloat16, a smaller --torso or image, or a GPU.",
        environment: "more cores, with a higher --num_actors: the environment is the limit.",
    }
    return by_cost[max(by_cost)]
