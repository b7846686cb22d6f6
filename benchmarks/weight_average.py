"""What the average in `modules` adds to each task's final return.

Run it on a finished study: python -m benchmarks.weight_average runs/specialists

The average never changes what is learned within a phase. So each run is its own control: each task
is played again with the learner's own weights, from the end of that task's last phase.
"""

import contextlib
import dataclasses
import sys
import threading
from pathlib import Path

import numpy as np
from scipy import stats
from tabulate import tabulate

from scalable_agent_v2 import Config
from scalable_agent_v2.report.collect import Run, collect
from scalable_agent_v2.resolve.plans import make_plan
from scalable_agent_v2.trained.loading import load_network


def return_without_average(run: Run, task: str) -> float:
    plan = make_plan(Config(logdir=str(run.folder.path)), learns=False)
    frames = run.schedule.spans_of(task)[-1][1]
    policy, _ = load_network(run.folder, str(frames), plan.config.changed(num_modules=None))
    from scalable_agent_v2.acting.evaluation import Evaluator  # It loads TensorFlow.

    alone = dataclasses.replace(plan, tasks={task: plan.tasks[task]})
    with contextlib.closing(Evaluator(alone, plan.options, policy, threading.Event())) as evaluator:
        episodes = evaluator.start(frames, "last").result()[task]
    return float(np.mean([episode.raw_return for episode in episodes]))


def main() -> None:
    study, rows = collect(Path(sys.argv[1])), []
    runs = [run for run in study.runs if run.config.num_modules and run.is_final]
    for task in sorted(study.tasks):
        gains = [run.curves[task].means[-1] - return_without_average(run, task) for run in runs]
        half = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
        rows.append([task, len(gains), np.mean(gains), half])
    print(tabulate(rows, ["task", "runs", "mean gain", "± at 95%"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
