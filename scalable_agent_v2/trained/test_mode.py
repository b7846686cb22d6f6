"""Test mode: evaluates a saved run, and may record it."""

import contextlib
import dataclasses
import threading

import numpy as np
from scipy import stats
from tabulate import tabulate

from scalable_agent_v2.environments import dmlab30
from scalable_agent_v2.report import numbers
from scalable_agent_v2.resolve.names import file_name
from scalable_agent_v2.resolve.plans import make_plan
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.storage.log import mean_infos
from scalable_agent_v2.trained.loading import load_network, open_run


def evaluate_run(given: Config, *, video: bool = False) -> dict[str, list[float]]:
    """Prints each task's mean return, and returns those of its episodes."""
    given, playing = open_run(given)
    plan = make_plan(given, learns=False)
    policy, frames, _ = load_network(plan.folder, playing, plan.config)
    from scalable_agent_v2.acting.evaluation import Evaluator  # These two load TensorFlow.
    from scalable_agent_v2.trained.video import record

    played_as = playing.evaluation_policy or plan.config.evaluation_policy
    print(
        f"Testing {plan.folder.path} at frame {frames:,}, with --evaluation_policy={played_as}.",
        flush=True,
    )
    options = dataclasses.replace(plan.options, held_out=True)
    with contextlib.closing(Evaluator(plan, options, policy, threading.Event())) as evaluator:
        played = evaluator.start(frames + 1, "last").result()  # Episodes not seen before.
    returns = {task: [each.raw_return for each in own] for task, own in played.items()}
    means = {task: float(np.mean(own)) for task, own in returns.items()}
    rows = [[task, *_mean_and_interval(own), len(own)] for task, own in returns.items()]
    headers = ["task", "mean return", "95% interval", "episodes"]
    infos = [mean_infos(own) for own in played.values()]
    for name in dict.fromkeys(name for own in infos for name in own):
        headers.append(name.replace("_rate", " rate"))
        rows = [[*row, own.get(name)] for row, own in zip(rows, infos, strict=True)]
    print(
        tabulate(rows, headers, missingval="-", floatfmt=".2f", disable_numparse=[0, 1, 2]),
        flush=True,
    )
    if plan.config.level_name == "dmlab30":
        print(f"No cap.: {dmlab30.human_normalized_score(means):.2f}")
        print(f"Cap 100: {dmlab30.human_normalized_score(means, cap=100):.2f}")
    for task in plan.tasks.values() if video else ():
        name = f"{plan.task_places[task.name]}-{file_name(task.name)}"
        name += f"-frame-{frames}" if playing.checkpoint else ""
        name += f"-{played_as}" if played_as != plan.config.evaluation_policy else ""
        path = plan.folder.path / "videos" / f"{name}.gif"
        record(plan, options, policy, task, frames, path)
        print(f"Video: {path}", flush=True)
    return returns


def _mean_and_interval(returns: list[float]) -> tuple[str, str]:
    """Student's interval for the mean over episodes. It says nothing of other seeds."""
    mean = float(np.mean(returns))
    half = stats.t.ppf(0.975, len(returns) - 1) * stats.sem(returns) if len(returns) > 1 else 0.0
    middle, low, high = numbers.written("mean_return", mean, mean - half, mean + half)
    return middle, f"[{low}, {high}]" if len(returns) > 1 else "-"
