"""Results as cells of text, and as CSV files. Names stay text in each."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from scalable_agent_v2.report import numbers, tidy
from scalable_agent_v2.report.results import AVERAGES, Result, Results
from scalable_agent_v2.report.scores import Score

Cells = list[list[str]]  # A header, and then rows.
_COLUMNS_OF_NAMES = ["condition", "other", "task", "evaluated_on", "trained_on", "run", "values"]
_MEASURES = (
    "final_return",
    "cumulative_return",
    "training_return",
    "forgetting",
    "zero_shot_transfer",
    "forward_transfer",
    "share_of_specialist",
)


def by_task(results: Results) -> Cells:
    """Measures that no row has are left out."""
    present = dict.fromkeys(name for result in results.by_task for name in result.estimates)
    finals = (name for name in present if name.startswith("final_"))
    shown = [name for name in dict.fromkeys([*_MEASURES, *finals]) if name in present]
    table = [["condition", "task", "seeds", *(name.replace("_", " ") for name in shown)]]
    for result in results.by_task:
        scores = results.counted[result[:2]]
        table.append([*result[:2], str(len(scores)), *(_cell(result, x, scores) for x in shown)])
    return table


def averages(results: Results) -> Cells:
    shown = [x for x in AVERAGES if any(x in own for own in results.averages.values())]
    table = [["condition", *(name.replace("_", " ") for name in shown)]]
    for condition, own in results.averages.items():
        cells = {x: f"{_interval(x, *own[x].mean)} ({_tasks(own[x].tasks)})" for x in own}
        label = _marked(results, condition, results.collection.labels[condition])
        table.append([label, *(cells.get(x, "-") for x in shown)])
    return table if shown else []


def scores(results: Results) -> tuple[str, dict[str, str]]:
    """Returns the title of the one number that sums a condition up, and each one's, best first."""
    if len(results.collection.tasks) == 1:
        finals = {x.condition: x.estimates["final_return"][:3] for x in results.by_task}
        name = "final_return"
    else:
        name = "performance"
        finals = {x: own[name].mean for x, own in results.averages.items() if name in own}
    ranked = sorted(finals, key=lambda condition: -finals[condition][0])
    cells = {x: _marked(results, x, _interval(name, *finals[x])) for x in ranked}
    return name.replace("_", " "), cells


def comparisons(results: Results) -> Cells:
    rows = [
        [_marked(results, x, x) for x in (ours, theirs)]
        + [measure.replace("_", " "), _interval("", *chance), str(tasks)]
        for ours, theirs, measure, chance, tasks in results.comparisons
    ]
    return [["condition", "beats", "in", "with probability", "tasks"], *rows]


def tuning(results: Results) -> Cells:
    def state(trial: dict) -> str:
        return "chosen" if trial["chosen"] else "failed" if trial["score"] is None else ""

    def seeds(trial: dict) -> str:
        share = trial.get("share", 1)
        return trial["seeds"] + f", on {100 * share:g}% of the frames" * (share < 1)

    rows = [
        [x["condition"], x["values"], seeds(x), x["measure"], _score(x["score"]), state(x)]
        for x in results.collection.trials
    ]
    return [["condition", "values", "tuning seeds", "measure", "score", ""], *rows]


def csv_files(results: Results) -> Iterator[tuple[str, str]]:
    """Yields each file's name and text."""
    rounded = {"results": "%.6g", "averages": "%.6g", "comparisons": "%.6g", "conditions": "%.10g"}
    for name in (*rounded, "scores", "curves", "matrix", "pairs"):
        yield f"{name}.csv", _as_csv(tidy.TABLES[name](results), rounded.get(name))
    if results.collection.trials:
        yield "sweep.csv", _as_csv(pd.DataFrame(results.collection.trials))


def _marked(results: Results, condition: str, label: str) -> str:
    return f"{label} (unfinished)" if condition in results.unfinished else label


def _as_csv(table: pd.DataFrame, float_format: str | None = None) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    for column in table.columns.intersection(_COLUMNS_OF_NAMES):
        names = table[column].unique()
        safe = {x: f"'{x}" if x.lstrip().startswith(tuple("=+-@")) else x for x in names}
        table[column] = table[column].map(safe)
    return str(table.to_csv(index=False, float_format=float_format, lineterminator="\n"))


def _cell(result: Result, name: str, scores: Sequence[Score]) -> str:
    if (estimate := result.estimates.get(name)) is None:
        return "-"
    text = _interval(name, *estimate[:3])
    if len(scores) == 1 and (error := scores[0].measures.found[name].error) is not None:
        text = " ± ".join(numbers.written(name, estimate.iqm, error))
    if estimate.seeds != len(scores):
        text += f" (n={estimate.seeds})"
    is_marked = name.startswith("final_") and not result.is_final
    return f"{text} at frame {result.evaluated_at:,}" if is_marked else text


def _interval(name: str, value: float, low: float, high: float) -> str:
    if math.isnan(low):
        return numbers.written(name, value)[0]
    return "{} [{}, {}]".format(*numbers.written(name, value, low, high))


def _score(score: float | None) -> str:
    return "-" if score is None else f"{score:z.3f}"


def _tasks(count: int) -> str:
    return f"{count:,} task{'s' * (count != 1)}"
