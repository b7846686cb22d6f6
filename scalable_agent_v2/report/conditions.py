"""Each condition's method, what that was told and what it cost, and where settings differ."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from scalable_agent_v2.report.collect import SEPARATE, Collection, Run
from scalable_agent_v2.settings.config import EVALUATION, FIELDS, SHAPE_RESULTS, as_typed

_COSTS = {  # Of one run: its summary's key, and the title, unit and format in a table.
    "parameters": ("parameters", 1, ",.0f"),
    "state_bytes": ("MB of state", 1e6, ",.1f"),
    "seconds": ("minutes", 60, ",.1f"),
    "replay_bytes": ("MB of replay", 1e6, ",.1f"),
}
_SHAPING = [
    name
    for name, field in FIELDS.items()
    if field.metadata["learning"]
    or field.metadata["group"] == EVALUATION
    or name in ("total_environment_frames", *SHAPE_RESULTS)
    if name not in ("seed", "method")
]


def methods_and_costs(collection: Collection) -> pd.DataFrame:
    """A row for each condition. A cost is the median over its finished runs.

    The specialists' costs are added up over the tasks, since their score takes all of them.
    """
    rows = [
        (run.folder.read_summary() if run.folder.is_finished() else {})
        | {"condition": run.condition, "method": run.config.method, "told": run.folder.read_told()}
        | {"results": "stored" if run.is_stored else "run here"}
        | {"evaluation_policy": run.config.evaluation_policy, "replay_bytes": _replay_bytes(run)}
        | {"speciality": run.config.tasks[0] if run.condition.lower() == SEPARATE else ""}
        for run in collection.runs
    ]
    columns = ["condition", "method", "told", *_COSTS, "evaluation_policy", "results", "speciality"]
    table = pd.DataFrame(rows, columns=columns)
    medians = table.groupby(["condition", "speciality"])[[*_COSTS]].median()
    costs = medians.groupby("condition").agg(lambda own: own.sum(skipna=False))
    table = table.drop(columns=[*_COSTS]).join(costs, on="condition")
    rules: dict[str, Any] = {"method": "last", "told": "last"} | dict.fromkeys(_COSTS, "last")
    rules |= {"evaluation_policy": "last", "results": lambda own: " and ".join(sorted({*own}))}
    return table.groupby("condition", sort=False, as_index=False).agg(rules)


def _replay_bytes(run: Run) -> float:
    """A method's replay as it lies on the disk, and an off-policy agent's buffer in memory."""
    in_memory = run.training[-1].get("memory_bytes", 0) if run.training else 0
    return float(in_memory + run.folder.replay_bytes())


def standings(collection: Collection, score: str, scores: Mapping[str, str]) -> list[list[str]]:
    """Puts each condition's score, whose title is `score`, beside what it cost.

    The rows are in the order of `scores`, and conditions that have none come last.
    """
    table = methods_and_costs(collection).set_index("condition")
    rows = [["condition", "is told", score, *(x for x, _, _ in _COSTS.values()), "results"]]
    for name in dict.fromkeys([*scores, *table.index]):
        own = table.loc[name]
        costs = [
            "-" if pd.isna(own[key]) else format(own[key] / unit, style)
            for key, (_, unit, style) in _COSTS.items()
        ]
        rows.append([name, own["told"], scores.get(name, "-"), *costs, own["results"]])
    return rows


def method_table(collection: Collection) -> list[list[str]]:
    settings = {x.condition: (x.config.method, x.config.evaluation_policy) for x in collection.runs}
    return [["condition", "method", "plays"], *([name, *own] for name, own in settings.items())]


def difference_table(collection: Collection) -> list[list[str]]:
    """Returns a header and a row for each condition, or nothing if only the methods differ."""
    names = collection.conditions
    columns = {x: [_values(collection, name, x) for name in names] for x in _SHAPING}
    columns = {setting: values for setting, values in columns.items() if len(set(values)) > 1}
    rows = [[name, *cells] for name, *cells in zip(names, *columns.values(), strict=True)]
    return [["condition", *columns], *rows] if columns else []


def _values(collection: Collection, condition: str, setting: str) -> str:
    runs = collection.by_condition[condition]
    values = [getattr(run.config, setting) for run in runs]
    if setting == "precision":  # As it turned out.
        values = [run.folder.read_document()[setting] for run in runs]
    return " or ".join(dict.fromkeys("-" if x is None else as_typed(x) for x in values))
