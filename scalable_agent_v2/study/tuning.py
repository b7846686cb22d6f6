"""Scores a sweep's trials on their tuning seeds, and picks each condition's winner."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from scalable_agent_v2.errors import RunError
from scalable_agent_v2.report.collect import Collection, Run
from scalable_agent_v2.report.results import Results
from scalable_agent_v2.study.builtin import Condition
from scalable_agent_v2.study.jobs import Job
from scalable_agent_v2.study.sweeps import MEASURES, Search, Trial


def as_conditions(sweeps: Mapping[str, Sequence[Trial]]) -> list[Condition]:
    return [Condition(_name(x, each), each.flags) for x, own in sweeps.items() for each in own]


def choose(
    sweeps: Mapping[str, Sequence[Trial]], jobs: Sequence[Job], search: Search
) -> tuple[dict[str, Trial], list[dict[str, Any]]]:
    """Returns each condition's winner, and a row for each trial, as the manifest holds it."""
    by_trial: dict[str, list[Job]] = {}
    for job in jobs:
        by_trial.setdefault(job.condition, []).append(job)
    winners, rows = {}, []
    for condition, trials in sweeps.items():
        scores = _scores([by_trial[_name(condition, each)] for each in trials], search)
        if not scores:
            raise RunError(
                f"No trial of {condition!r} has a {MEASURES[search.measure]} on every tuning seed, "
                "so none can win. Each run's output.log says how it ended."
            )
        best = max(scores, key=scores.__getitem__)
        winners[condition] = next(x for x in trials if _name(condition, x) == best)
        seeds = f"1 to {search.seeds}" if search.seeds > 1 else "1"
        shared = {"measure": search.measure, "seeds": seeds, "share": search.share}
        for trial in trials:
            score, _ = scores.get(name := _name(condition, trial), (None, None))
            row = {"condition": condition, "values": trial.values, **shared}
            rows.append(row | {"score": score, "chosen": name == best})
    return winners, rows


def _scores(trials: Sequence[Sequence[Job]], search: Search) -> dict[str, tuple[float, float]]:
    """Returns scaled means over tasks, with raw ones to break a tie. Other sweeps play no part."""
    whole = [jobs for jobs in trials if all(job.folder.is_finished() for job in jobs)]
    runs = [Run(x.condition, x.folder, x.folder.read_config()) for jobs in whole for x in jobs]
    results, measure = Results(Collection("", runs)), MEASURES[search.measure]
    values: dict[str, list[tuple[float, float]]] = {}
    for score in results.scores:
        if score.is_trained and (found := score.measures.found.get(measure)):
            floor, gain = (0, 1) if search.measure == "success" else results.scales[score.task]
            scaled = (found.value - floor) / gain if gain else 0.0
            values.setdefault(score.run.condition, []).append((scaled, found.value))
    return {name: tuple(np.mean(own, axis=0).tolist()) for name, own in values.items()}


def _name(condition: str, trial: Trial) -> str:
    return f"{condition}: {trial.values}"
