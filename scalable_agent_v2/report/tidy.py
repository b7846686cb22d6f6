"""A report's tables of numbers, for CSV files and for pandas."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from scalable_agent_v2.errors import ConfigError, suggest
from scalable_agent_v2.report.collect import Run, collect
from scalable_agent_v2.report.conditions import methods_and_costs
from scalable_agent_v2.report.estimates import Estimate
from scalable_agent_v2.report.pairs import Pair, pairs_of
from scalable_agent_v2.report.results import Results
from scalable_agent_v2.settings.config import as_typed

_OF_A_RUN = ["condition", "method", "seed", "run"]
_OF_A_POINT = ["frames", "return", "standard_error", "episodes", "success_rate"]


def load_results(folder: str | os.PathLike[str], table: str = "scores") -> pd.DataFrame:
    """Reads a run, a study or a folder of runs, finished or not. It loads no TensorFlow.

    These tables start with the columns condition, method, seed and run. Their rows are:
        scores: a run's measures of a task, each with its standard error.
        curves: an evaluation of a task.
        matrix: the evaluation of a task at a phase's end.
        pairs: what one task's phase did to another task, as CORA measures it.
        training: the learner's metrics, and each task's episode_returns/TASK.
        settings: a run.
    The tables results, averages, comparisons and conditions are across seeds, as in the CSV files.
    """
    if (name := table.strip().lower()) not in TABLES:
        raise ConfigError(f"There is no table {table!r}. {suggest(name, TABLES)}")
    return TABLES[name](Results(collect(Path(folder).expanduser())))


def _scores(results: Results) -> pd.DataFrame:
    counted = {(x.run, x.task) for scores in results.counted.values() for x in scores}
    rows = []
    for score in results.scores:
        run, task, measures = score
        row = dict(zip(_OF_A_RUN, _key(run), strict=True))
        row |= {"task": task, "trained": score.is_trained, "counted": (run, task) in counted}
        row |= {"frames": run.evaluated_at, "at_the_end": run.is_final}
        for name, (value, error) in measures.found.items():
            row |= {name: value, f"{name}_error": error}
        reasons = "; ".join(f"{name}: {reason}" for name, reason in measures.absent.items())
        rows.append(row | dict.fromkeys(measures.absent, float("nan")) | {"absent": reasons})
    table = _from_rows(rows, [*_OF_A_RUN, "task", "final_return", "absent"])
    errors = [name for name in table if name.endswith("_error")]
    return table.astype(dict.fromkeys(errors, float))[[*table.columns.drop("absent"), "absent"]]


def _curves(results: Results) -> pd.DataFrame:
    def rows(run: Run) -> Iterator[tuple[Any, ...]]:
        key = _key(run)
        for task, curve in run.curves.items():
            rates = _success_rates(run, task)
            yield from ((*key, task, *point, rates.get(point.frames)) for point in curve.points)

    return _of_points(results, rows, ["task"])


def _matrix(results: Results) -> pd.DataFrame:
    def rows(run: Run) -> Iterator[tuple[Any, ...]]:
        key = _key(run)
        for task in run.curves:
            rates = _success_rates(run, task)
            for number, phase, point in run.at_phase_ends(task):
                is_trained = task in phase.tasks
                yield *key, task, number, is_trained, *point, rates.get(point.frames)

    return _of_points(results, rows, ["task", "phase", "trained"])


def _pairs(results: Results) -> pd.DataFrame:
    rows = [
        (*key, *pair)
        for runs in results.collection.by_condition.values()
        for run, key in zip(runs, map(_key, runs), strict=True)
        for pair in pairs_of(run, runs)
    ]
    return pd.DataFrame(rows, columns=[*_OF_A_RUN, *Pair._fields])


def _training(results: Results) -> pd.DataFrame:
    runs = results.collection.runs
    rows = [dict(zip(_OF_A_RUN, _key(x), strict=True)) | row for x in runs for row in x.training]
    table = pd.json_normalize(rows, sep="/") if rows else _from_rows([], [*_OF_A_RUN, "frames"])
    return table.drop(columns="kind", errors="ignore")


def _settings(results: Results) -> pd.DataFrame:
    rows = [
        dict(zip(_OF_A_RUN, _key(run), strict=True))
        | {k: as_typed(x) if isinstance(x, tuple) else x for k, x in run.config.given().items()}
        for run in results.collection.runs
    ]
    return _from_rows(rows, _OF_A_RUN)


def _results(results: Results) -> pd.DataFrame:
    methods = results.collection.methods
    rows = [
        (*x[:2], name, *estimate, methods[x.condition], x.evaluated_at, x.is_final)
        for x in results.by_task
        for name, estimate in x.estimates.items()
    ]
    columns = ["condition", "task", "measure", *Estimate._fields, "method", "frames", "at_the_end"]
    return pd.DataFrame(rows, columns=columns)


def _averages(results: Results) -> pd.DataFrame:
    rows = [
        (condition, name, *map(float, (*x.mean, *x.iqm)), x.tasks)
        + (results.collection.methods[condition], condition not in results.unfinished)
        for condition, own in results.averages.items()
        for name, x in own.items()
    ]
    columns = ["condition", "measure", "mean", "low", "high"]
    columns += ["iqm", "iqm_low", "iqm_high", "tasks", "method", "at_the_end"]
    return pd.DataFrame(rows, columns=columns)


def _comparisons(results: Results) -> pd.DataFrame:
    rows = [
        (*x[:3], *x.probability, x.tasks, results.unfinished.isdisjoint(x[:2]))
        for x in results.comparisons
    ]
    columns = ["condition", "other", "measure", "probability", "low", "high", "tasks", "at_the_end"]
    return pd.DataFrame(rows, columns=columns)


def _key(run: Run) -> tuple[Any, ...]:
    return run.condition, run.config.method, run.config.seed, str(run.folder.path)


def _success_rates(run: Run, task: str) -> dict[int, float]:
    return {x.frames: x.mean for x in run.successes[task].points} if task in run.successes else {}


def _of_points(
    results: Results, rows: Callable[[Run], Iterator[tuple[Any, ...]]], columns: list[str]
) -> pd.DataFrame:
    found = [row for run in results.collection.runs for row in rows(run)]
    table = pd.DataFrame(found, columns=[*_OF_A_RUN, *columns, *_OF_A_POINT])
    return table.astype(dict.fromkeys(("return", "standard_error", "success_rate"), float))


def _from_rows(rows: list[dict[str, Any]], columns_if_empty: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=columns_if_empty)


TABLES: dict[str, Callable[[Results], pd.DataFrame]] = {
    "scores": _scores,
    "curves": _curves,
    "matrix": _matrix,
    "pairs": _pairs,
    "training": _training,
    "settings": _settings,
    "results": _results,
    "averages": _averages,
    "comparisons": _comparisons,
    "conditions": lambda results: methods_and_costs(results.collection),
}
