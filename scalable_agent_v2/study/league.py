"""Uses the league's stored results in place of runs, wherever their settings are the study's."""

from pathlib import Path

from scalable_agent_v2.storage.result_rows import ResultRows, find_rows
from scalable_agent_v2.study.builtin import Condition
from scalable_agent_v2.study.identity import Identities
from scalable_agent_v2.study.jobs import Design, digest_of, list_jobs


def with_stored_rows(design: Design, folder: Path, own_method: str | None) -> Design:
    """A stored condition keeps the winner of its sweep, and is not tuned again.

    With a method of the user's, only that is run. If no stored row has these settings, all is run.
    """
    stored: dict[str, list[ResultRows]] = {}
    for rows in find_rows(folder):
        stored.setdefault(digest_of(rows.name), []).append(rows)
    names = {name for each in stored.values() for rows in each for name in rows.conditions}
    candidates = [
        Condition(name, flags)
        for name, own in design.conditions
        for flags in [trial.flags for trial in design.sweeps.get(name, ())] or [own]
        if name in names
    ]
    probes = list_jobs(design._replace(conditions=candidates, seeds=range(1)), Identities())
    pairs = zip(candidates, probes, strict=True)
    found = [candidate for candidate, job in pairs if digest_of(job.name) in stored]
    if not found:
        return design
    winners = {name: flags for name, flags in found if name in design.sweeps}
    kept = {own_method, *(name for name, _ in found)} if own_method else dict(design.conditions)
    if left_out := dict.fromkeys(name for name, _ in design.conditions if name not in kept):
        print(f"Left out, as they have no stored rows: {', '.join(left_out)}.")
    return design._replace(
        conditions=[Condition(x, winners.get(x, own)) for x, own in design.conditions if x in kept],
        sweeps={x: trials for x, trials in design.sweeps.items() if x in kept and x not in winners},
        stored=stored,
        runs_only=own_method,
    )
