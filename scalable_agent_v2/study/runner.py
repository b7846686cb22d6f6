"""Runs a study: its sweeps on tuning seeds, then every condition on other seeds, then a report."""

import dataclasses
import hashlib
import logging
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from scalable_agent_v2.errors import ConfigError, RunError
from scalable_agent_v2.report import write_report
from scalable_agent_v2.report.collect import ROWS, command_line, read_manifest
from scalable_agent_v2.report.ownership import write_files
from scalable_agent_v2.resolve import inspection, resources
from scalable_agent_v2.resolve.names import file_name
from scalable_agent_v2.run import costs
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.settings.method_text import method_names
from scalable_agent_v2.storage.folder import FORMAT, MANIFEST, write_json
from scalable_agent_v2.study import league, processes, tuning
from scalable_agent_v2.study.builtin import Condition
from scalable_agent_v2.study.files import FlagReader
from scalable_agent_v2.study.identity import Identities, result_settings
from scalable_agent_v2.study.jobs import Design, Job, design_of, find_study, list_jobs, narrowed

# Agent steps a second on one core, to the nearest power of three or so.
_TYPICAL_SPEEDS = {"mlp": 15_000, "small": 12_000, "shallow": 1_000, "nature": 400, "deep": 80}
_SECONDS_A_WEIGHT = 5e-10  # For one transition in an off-policy update, on one core.
_USUAL_SEEDS, _STORED_SEEDS = 3, 5
_log = logging.getLogger(__name__)


@inspection.remembering()
def run_study(
    study: str | None,
    given: Config,
    *,
    seeds: int | None = None,
    conditions: Sequence[str] | None = None,
    shard: tuple[int, int] = (0, 1),
    parallel_runs: int | None = None,
    stored_rows: bool = True,
    dry_run: bool = False,
    read_flags: FlagReader | None = None,
) -> None:
    name, definition = find_study(study, read_flags)
    slots = parallel_runs or processes.default_slots()
    uses_rows = bool(stored_rows and definition.stored_rows)
    # Against stored rows, one method's seeds all run at once, so the answer takes one run's time.
    seeds = seeds or (min(slots, _STORED_SEEDS) if uses_rows and given.method else _USUAL_SEEDS)
    design = design_of(definition, given, seeds)
    typed: dict[str, Any] = {"mode": "study", "study": study, "seeds": seeds}
    if conditions:
        design = narrowed(design, conditions)
        typed["conditions"] = tuple(conditions)
    if stored_rows and definition.stored_rows:
        design = league.with_stored_rows(design, definition.stored_rows, given.method)
    command = command_line(typed | ({} if stored_rows else {"stored_rows": False}) | given.given())
    folder = design.root / (file_name(name) or "study")
    final = _Stage(name, folder, command, _origin(study, command), shard, slots, dry_run)
    jobs = final.jobs(design)  # With each sweep's first trial: all is checked before any run.
    failures: list[str] = []
    trials: list[dict[str, Any]] = []
    if design.sweeps:
        tuned = dataclasses.replace(final, name=f"{name}, tuning", folder=Path(f"{folder}-tuning"))
        tuning_jobs = tuned.jobs(_of_tuning(design))
        if not all(job.plan.config.evaluations_per_phase for job in tuning_jobs):
            raise ConfigError("A sweep goes by evaluation, so --evaluations_per_phase cannot be 0.")
        failures = tuned.run(tuning_jobs, needs_all=True)
        if dry_run and not all(job.folder.is_finished() for job in tuning_jobs):
            print(f"Then {len(jobs)} runs: each condition, or its winner, on {seeds} other seeds.")
            return
        winners, trials = tuning.choose(design.sweeps, tuning_jobs, design.search)
        for condition, winner in winners.items():
            print(f"The winner of {condition}: {winner.values}", flush=True)
        chosen = [
            Condition(x, winners[x].flags if x in winners else own) for x, own in design.conditions
        ]
        jobs = final.jobs(design._replace(conditions=chosen))
    failures += final.run(jobs, trials=trials)
    if definition.reproduction and final.reported_in:
        changed = result_settings(given, given)
        print(f"\n{definition.reproduction.comparison(final.reported_in, changed)}")
    if failures:
        lines = "".join(f"\n  {failure}" for failure in failures)
        raise RunError(f"{len(failures)} runs failed. The same command tries them again.{lines}")


def _origin(study: str | None, command: str) -> str:
    """Returns a hash that two commands share if they run one study, with any number of seeds."""
    file = os.path.realpath(study) if study and os.path.isfile(study) else ""
    return hashlib.sha256(f"{file} {_without_seeds(command)}".encode()).hexdigest()[:8]


def _without_seeds(command: str) -> str:
    return re.sub(r" --seeds=\d+", "", command, count=1)


def _of_tuning(design: Design) -> Design:
    seeds = range(1, design.search.seeds + 1)
    if {*seeds} & {*design.seeds}:
        raise ConfigError(
            f"The sweep is tuned on seeds 1 to {seeds[-1]}, and its winner must run on others. "
            f"Give --seed={seeds.stop} or higher."
        )
    return design._replace(
        conditions=tuning.as_conditions(design.sweeps),
        seeds=seeds,
        is_tuning=True,
        stored={},
        runs_only=None,
    )


@dataclasses.dataclass
class _Stage:
    """A folder with a manifest and a report."""

    name: str
    folder: Path
    command: str
    origin: str
    shard: tuple[int, int]
    slots: int
    dry_run: bool
    reported_in: Path | None = None

    def jobs(self, design: Design) -> list[Job]:
        self._identities = Identities()
        for folder in (self.folder, self._own_folder):  # The second, if it exists, wins.
            if (folder / MANIFEST).exists():
                self._identities = read_manifest(folder, Identities.from_manifest)
        return list_jobs(design, self._identities)

    @property
    def _own_folder(self) -> Path:
        """Where the report goes if `folder` holds that of another study with this name."""
        return Path(f"{self.folder}-{self.origin}")

    def _folder_for(self, runs: Sequence[dict[str, str]]) -> Path:
        def may_be_replaced(manifest: dict[str, Any]) -> bool:
            if all(run in runs for run in manifest["runs"]):  # The new report includes the old.
                return True
            if "origin" in manifest:
                return bool(manifest["origin"] == self.origin)
            return _without_seeds(manifest["command"]) == _without_seeds(self.command)

        is_taken = (self.folder / MANIFEST).exists() and not read_manifest(
            self.folder, may_be_replaced
        )
        return self._own_folder if is_taken or self._own_folder.exists() else self.folder

    def run(
        self, jobs: Sequence[Job], *, needs_all: bool = False, trials: Sequence[Any] = ()
    ) -> list[str]:
        """Returns a line for each run that failed. A shard that `needs_all` helps the others."""
        distinct = list({job.config.logdir: job for job in jobs}.values())
        own = distinct[self.shard[0] :: self.shard[1]]
        if needs_all:
            own = list({job.config.logdir: job for job in (*own, *reversed(distinct))}.values())
        waiting = [job for job in own if not job.folder.is_finished()]
        self._announce(own, waiting, distinct)
        if self.dry_run:
            return []
        runs = [{"condition": job.condition, "folder": job.name} for job in jobs]
        (folder := self._folder_for(runs)).mkdir(parents=True, exist_ok=True)
        manifest = {"format": FORMAT, "name": self.name, "command": self.command}
        manifest |= {"origin": self.origin, "runs": runs}
        manifest |= self._identities.for_manifest() | ({"trials": trials} if trials else {})
        write_json(folder / MANIFEST, manifest)
        if stored := [job.stored.path for job in jobs if job.stored]:
            write_files(folder, {f"{ROWS}/{path.name}": path.read_bytes() for path in stored})
        failures = processes.run_all(waiting, self.slots)
        write_report(folder, aloud=not needs_all)
        self.reported_in = folder
        return failures

    def _announce(self, own: Sequence[Job], waiting: Sequence[Job], every: Sequence[Job]) -> None:
        if self.dry_run:
            to_run = {job.config.logdir for job in waiting}
            rows = [
                (job.condition, method_names(job.config.method), job.config.seed, job.config.logdir)
                + (
                    "to run"
                    if job.config.logdir in to_run
                    else "stored"
                    if job.stored
                    else "finished",
                )
                for job in own
            ]
            header = ["condition", "method", "seed", "folder", "state"]
            print(tabulate(rows, header, disable_numparse=True))
        print(f"Study {self.name}: {len(own)} runs, {len(own) - len(waiting)} of them finished.")
        if waiting:
            print(_estimate(waiting, every, self.slots), flush=True)
        if self.dry_run and (keeping := [x for x in waiting if x.plan.config.keep == "state"]):
            plans = {id(job.plan): job.plan for job in keeping}  # A condition's seeds share one.
            sizes = {key: costs.kept_bytes(plan).state for key, plan in plans.items()}
            size = tqdm.format_sizeof(sum(sizes[id(job.plan)] for job in keeping), "B")
            print(f"The kept states take roughly {size} more.")
        if older := sum(job.folder.is_of_other_source() for job in own if not job.stored):
            _log.warning(
                "This package's source has changed since %d of the runs were trained, and they "
                "are used as they are. For runs of today's source alone, choose another --logdir.",
                older,
            )


def _estimate(waiting: Sequence[Job], jobs: Sequence[Job], slots: int) -> str:
    speeds = [x.folder.read_summary()["frames_per_second"] for x in jobs if x.folder.is_finished()]
    seconds = disk = 0.0
    for config, spec in ((job.plan.config, job.plan.spec) for job in waiting):
        typical: float = _TYPICAL_SPEEDS.get(config.torso, 1_000) * config.num_action_repeats
        if config.updates_per_step:  # A large network's arithmetic outweighs an update's overhead.
            weights = resources.least_weights(config, spec)
            of_update = max(20 / typical, _SECONDS_A_WEIGHT * weights * config.batch_size)
            typical = 1 / (1 / typical + config.updates_per_step * of_update)
        speed = sum(speeds) / len(speeds) if speeds else typical
        seconds += 15 + config.total_environment_frames / speed
        disk += 30e6 + resources.likely_replay_bytes(config, spec)
    minutes = seconds / min(slots, len(waiting)) / 60
    duration = f"{math.ceil(minutes)} min" if minutes < 120 else f"{minutes / 60:,.1f} h"
    source = "its finished runs" if speeds else "typical speeds"
    return (
        f"Roughly {duration} with {slots} at once, going by {source}, "
        f"and {tqdm.format_sizeof(disk, 'B')} of disk."
    )
