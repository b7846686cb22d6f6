"""Measures every run of a collection, with one scale for each task."""

import functools
from collections.abc import Sequence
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
        _score(run, task, scales[task].gain) for run in collection.runs for task in run.curves
    ]
    by_cell: dict[tuple[str, str, bool], list[Score]] = {}
    for each in scores:
        has_specialist = (each.task, each.run.config.seed) in alone
        if has_specialist and each.run.config.level_name == "sequential":
            by_cell.setdefault((each.run.condition, each.task, each.run.is_final), []).append(each)
    for (_, task, _), seeds in by_cell.items():
        specialists = [alone[task, each.run.config.seed] for each in seeds]
        _add_forward_transfer(seeds, specialists, scales[task].gain)
    for run, task, own in scores:
        if task in gains and run.condition != separate:
            history, gain = measures.History(run.curves[task], run.schedule, task), gains[task]
            own.take("share_of_specialist", measures.share_of_specialist, history, np.mean(gain))
    return scores


def _score(run: Run, task: str, scale: float) -> Score:
    history = measures.History(run.curves[task], run.schedule, task)
    own = measures.measure(history, scale)
    own.take("scaled_score", measures.scaled_return, history, scale)
    own.found |= run.final_infos[task]
    if task in run.training_returns:
        own.found["training_return"] = run.training_returns[task]
    if task in run.successes:  # A rate has a scale of its own.
        drop = functools.partial(measures.forgetting, if_learned=False)
        own.take("success_forgetting", drop, history._replace(curve=run.successes[task]), 1.0)
    if run.config.level_name == "sequential":
        own.take("learned_return", measures.learned_return, history)
        # As in Continual World, the last task of a single cycle counts as not forgotten.
        for name in [x for x, reason in own.absent.items() if reason == measures.NOT_LEFT]:
            if len(run.config.tasks) > 1 and run.is_final:
                del own.absent[name]
                own.found[name] = measures.Measured(0.0)
    return Score(run, task, own)


def _add_forward_transfer(seeds: Sequence[Score], specialists: Sequence[Run], gain: float) -> None:
    """Takes the scores of one condition and task, and the specialist of each one's seed."""
    found: dict[str, list[tuple[measures.Measures, measures.Areas]]] = {}
    for (run, task, own), alone in zip(seeds, specialists, strict=True):
        theirs = alone.curves[task]
        curves = {"forward_transfer": (run.curves[task], theirs, theirs.means[0], gain)}
        if task in run.successes and task in alone.successes:
            curves["success_forward_transfer"] = run.successes[task], alone.successes[task], 0, 1
        for name, (ours, *rest) in curves.items():
            try:
                areas = measures.transfer_areas(measures.History(ours, run.schedule, task), *rest)  # type: ignore[arg-type]
                found.setdefault(name, []).append((own, areas))
            except measures.Undefined as reason:
                own.absent[name] = str(reason)
    for name, pairs in found.items():
        for own, areas in pairs:
            own.take(name, measures.forward_transfer, areas, [each for _, each in pairs])
