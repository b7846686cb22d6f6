"""Measures every run of a collection, with one scale for each task."""

import functools
from typing import NamedTuple

import numpy as np

from scalable_agent_v2.report import measures
from scalable_agent_v2.report.collect import SEPARATE, Collection, Run


class Scale(NamedTuple):
    untrained: float  # The mean return at frame 0.
    gain: float  # The best condition's mean. 0 if none has learned the task.


class Score(NamedTuple):
    run: Run
    task: str
    measures: measures.Measures

    @property
    def is_trained(self) -> bool:
        return bool(self.run.schedule.spans_of(self.task))


def scales_of(collection: Collection) -> dict[str, Scale]:
    starts: dict[str, list[float]] = {task: [] for task in collection.tasks}
    gains = dict.fromkeys(collection.tasks, 0.0)
    for (_, task), runs in collection.cells.items():
        curves = [run.curves[task] for run in runs]
        starts[task] += [curve.untrained.mean for curve in curves if curve.untrained]
        gains[task] = max(gains[task], float(np.mean([curve.gain for curve in curves])))
    return {task: Scale(float(np.mean(starts[task] or [0])), gains[task]) for task in gains}


def scores_of(collection: Collection, scales: dict[str, Scale]) -> list[Score]:
    """Returns one for each run and task, also for the runs that no average counts."""
    separate = collection.reference(SEPARATE)
    alone = {
        (task, run.config.seed): run
        for task in collection.tasks
        for run in collection.cells.get((separate, task), ())
        if run.schedule.spans_of(task) and len(run.config.tasks) == 1
    }
    gains: dict[str, list[float]] = {}
    for (task, _), run in alone.items():
        if run.is_final and (start := run.curves[task].untrained) and scales[task].gain:
            gains.setdefault(task, []).append(run.curves[task].points[-1].mean - start.mean)
    scores = [
        _score(run, task, scales[task].gain, alone.get((task, run.config.seed)))
        for run in collection.runs
        for task in run.curves
    ]
    for run, task, own in scores:
        if task in gains and run.condition != separate:
            history, gain = measures.History(run.curves[task], run.schedule, task), gains[task]
            own.take("share_of_specialist", measures.share_of_specialist, history, np.mean(gain))
    return scores


def _score(run: Run, task: str, scale: float, separate: Run | None) -> Score:
    history = measures.History(run.curves[task], run.schedule, task)
    own = measures.measure(history, scale)
    own.take("scaled_score", measures.scaled_return, history, scale)
    if run.config.level_name == "sequential":
        own.take("learned_return", measures.learned_return, history)
    else:
        separate = None
    if separate:
        floor = (alone := separate.curves[task]).means[0]
        own.take("forward_transfer", measures.forward_transfer, history, alone, floor, scale)
    own.found |= run.final_infos[task]
    if task in run.successes:  # A rate has a scale of its own.
        history = history._replace(curve=run.successes[task])
        drop = functools.partial(measures.forgetting, if_learned=False)
        own.take("success_forgetting", drop, history, 1.0)
        if separate and (rates := separate.successes.get(task)):
            own.take("success_forward_transfer", measures.forward_transfer, history, rates, 0, 1)
    return Score(run, task, own)
