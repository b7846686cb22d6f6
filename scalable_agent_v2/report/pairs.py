"""CORA's measures (Powers et al. 2022): what training on one task does to each other task."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scalable_agent_v2.environments.suites import held_out_task
from scalable_agent_v2.report.collect import Run


class Pair(NamedTuple):
    task: str
    evaluated_on: str  # Its held-out twin, if the run evaluates one.
    trained_on: str
    measure: str
    value: float


def pairs_of(run: Run, condition: Sequence[Run]) -> Iterator[Pair]:
    """Yields the change of each task's return over each other task's phase, in the first cycle.

    Before the task's own phase a rise is isolated transfer, and after it a drop is isolated
    forgetting. The unit is the largest absolute return on it in any run of the `condition`.
    """
    if run.config.level_name != "sequential":
        return
    phases = run.schedule.phases[: len(run.config.tasks)]
    trained = [phase.tasks[0] for phase in phases]
    ends = [run.schedule.frames_at(x) for x in (0, *(phase.end for phase in phases))]
    for task in (task for task in dict.fromkeys(trained) if task in run.curves):
        twin = held_out_task(run.config.definitions.get(task, task))
        shown, own_phase = twin if twin and twin in run.curves else task, trained.index(task)
        unit = max(
            abs(x) for each in condition if shown in each.curves for x in each.curves[shown].means
        )
        points = itertools.pairwise(map(run.curves[shown].first_in, ends))
        for phase, (before, after) in enumerate(points):
            if before and after and unit and trained[phase] != task:
                name, sign = ("transfer", 1) if phase < own_phase else ("forgetting", -1)
                change = sign * (after.mean - before.mean) / unit
                yield Pair(task, shown, trained[phase], f"isolated_{name}", float(change))
