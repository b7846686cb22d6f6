"""Each condition's method, what that was told and what it cost, and where settings differ."""

import statistics
from collections.abc import Iterator, Sequence

from scalable_agent_v2.report.collect import Collection, Run
from scalable_agent_v2.settings.config import EVALUATION, FIELDS, as_typed

_COSTS = {  # Of one run: the summary's key, its unit and its format.
    "parameters": ("parameters", 1, ",.0f"),
    "MB of state": ("state_bytes", 1e6, ",.1f"),
    "minutes": ("seconds", 60, ",.1f"),
}
_SHAPING = [
    name
    for name, field in FIELDS.items()
    if field.metadata["learning"]
    or field.metadata["group"] == EVALUATION
    or name in ("total_environment_frames", "num_actors", "environments_per_actor", "precision")
    if name not in ("seed", "method")
]


def method_table(collection: Collection) -> list[list[str]]:
    told = {run.condition: run.folder.read_told() for run in collection.runs}
    rows = [
        [name, method, told[name], *_costs([x for x in collection.runs if x.condition == name])]
        for name, method in collection.methods.items()
    ]
    return [["condition", "method", "is told", *_COSTS], *rows]


def difference_table(collection: Collection) -> list[list[str]]:
    """Returns a header and a row for each condition, or nothing if only the methods differ."""
    names = collection.conditions
    columns = {x: [_values(collection, name, x) for name in names] for x in _SHAPING}
    columns = {setting: values for setting, values in columns.items() if len(set(values)) > 1}
    rows = [[name, *cells] for name, *cells in zip(names, *columns.values(), strict=True)]
    return [["condition", *columns], *rows] if columns else []


def _costs(runs: Sequence[Run]) -> Iterator[str]:
    """Yields medians over the finished runs."""
    summaries = [run.folder.read_summary() for run in runs if run.folder.is_finished()]
    for key, unit, style in _COSTS.values():
        values = [each[key] / unit for each in summaries if key in each]
        yield format(statistics.median(values), style) if values else "-"


def _values(collection: Collection, condition: str, setting: str) -> str:
    runs = collection.by_condition[condition]
    values = [getattr(run.config, setting) for run in runs]
    if setting == "precision":  # As it turned out.
        values = [run.folder.read_document()[setting] for run in runs]
    return " or ".join(dict.fromkeys("-" if x is None else as_typed(x) for x in values))
