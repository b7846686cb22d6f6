"""A report's sentences: what it found, and what it leaves out."""

from collections.abc import Iterable

from scalable_agent_v2.report import measures
from scalable_agent_v2.report.numbers import significant
from scalable_agent_v2.report.results import Results

_MAX_LISTED = 12


def finding(results: Results) -> str:
    """Says in a sentence or two what the tables show."""
    cells = results.by_task
    if not cells:
        return "Nothing has been evaluated."
    is_final = all(cell.is_final for cell in cells)
    returns = "Final returns" if is_final else "Last evaluated returns"
    if len(results.collection.conditions) == 1:
        returns += "" if is_final else f", at frame {min(x.evaluated_at for x in cells):,}"
        finals = (f"{x.task} {significant(x.estimates['final_return'].iqm)}" for x in cells)
        drops = {x.task: own.iqm for x in cells if (own := x.estimates.get("forgetting"))}
        text = f"{returns}: {_listed(finals, ', ')}."
        if drops and drops[worst := max(drops, key=drops.__getitem__)] > 0:
            text += f" While away, {worst} lost the most: {drops[worst]:.0%} of what it had gained."
        return text
    if not results.ranking:
        return "No condition has learned any task beyond chance."
    means = (f"{x} {results.averages[x]['performance'].mean.value:z.2f}" for x in results.ranking)
    text = f"{returns}, from 0 (untrained) to 1 (the best peak), over all tasks: "
    text += f"{_listed(means, ', ')}."
    for name in results.collection.beside_stored[:_MAX_LISTED]:  # The list may stop before them.
        if name in results.ranking:
            place = results.ranking.index(name) + 1
            text += f" {name} has place {place} of {len(results.ranking)}."
    if shares := results.shares_of_simultaneous:
        listed = _listed((f"{name} {share:.0%}" for name, share in shares.items()), ", ")
        text += f" Cumulative return as a share of simultaneous training's: {listed}."
    return text


def notes(results: Results) -> list[str]:
    collection = results.collection
    runs, evaluated = collection.runs, [run for run in collection.runs if run.curves]
    sizes = {r.condition: r.training[-1].get("memory_bytes") for r in runs if r.training}
    listed = {
        "Not evaluated at their end, and counted only where no seed was": [
            f"{run} at frame {run.evaluated_at:,} of {run.config.total_environment_frames:,}"
            for run in evaluated
            if not run.is_final
        ],
        "Not evaluated, so they have no measures (--mode=test plays a run's last policy)": [
            str(run) for run in runs if not run.curves
        ],
        "Changed in the course of a run": [
            f"{', '.join([*edit['sources'], *(f'--{x}' for x in edit['flags'])])} in {run}, "
            f"at frame {edit['frames']:,}"
            for run in runs
            for edit in run.edits
        ],
        "Trained, wholly or at first, by an earlier release in which the method was another "
        "algorithm (see CHANGELOG.md)": [
            f"{run} with {text}" for run in runs if (text := run.folder.read_former_method())
        ],
        "Stored rows, whose runs are not here": [
            f"{run.condition} from version {run.versions['scalable_agent_v2']}"
            + (f" (source {source})" if (source := run.versions.get("source")) else "")
            for run in runs
            if run.is_stored
        ],
        "Not started": collection.missing,
        "Left out, since another folder has the same settings and seed": collection.copies,
        "Logged without standard errors, so any rise counts as learning": [
            run.condition
            for run in evaluated
            if any(
                x.error is None and x.episodes != 1 for x in next(iter(run.curves.values())).points
            )
        ],
        "Evaluation cut some episodes at the cap in": [
            row["task"] for run in runs for row in run.rows if row.get("capped_episodes")
        ],
        "Bytes of memory at the end, with any generator's weights": [
            f"{condition} {size:,.0f}" for condition, size in sizes.items() if size
        ],
        **_absences(results),
        **{f"In {run}": run.folder.read_summary().get("notes", []) for run in runs},
    }
    return [f"{lead}: {_listed(names, '; ')}." for lead, names in listed.items() if names]


def _absences(results: Results) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for (condition, task), scores in results.counted.items():
        lacks: dict[tuple[str, str], int] = {}
        for item in (item for score in scores for item in score.measures.absent.items()):
            lacks[item] = lacks.get(item, 0) + 1
        for (name, reason), count in lacks.items():
            if reason not in measures.OF_THE_SCHEDULE:
                lead = f"No {name.replace('_', ' ')}, as {reason}"
                some = f" ({count} of {len(scores)} seeds)" if count < len(scores) else ""
                found.setdefault(lead, []).append(f"{task} in {condition}{some}")
    return found


def _listed(names: Iterable[str], separator: str) -> str:
    distinct = list(dict.fromkeys(names))
    more = [f"and {len(distinct) - _MAX_LISTED:,} more"] if distinct[_MAX_LISTED:] else []
    return separator.join([*distinct[:_MAX_LISTED], *more])
