"""Lists a study's runs. A run's folder is named by its settings, so studies share equal runs."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from scalable_agent_v2.errors import ConfigError, suggest
from scalable_agent_v2.resolve.experiment import Experiment
from scalable_agent_v2.resolve.names import file_name
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.settings.config import Config, as_typed
from scalable_agent_v2.storage.folder import RunFolder
from scalable_agent_v2.storage.result_rows import ResultRows
from scalable_agent_v2.study import sweeps
from scalable_agent_v2.study.builtin import STUDIES, Condition, Study
from scalable_agent_v2.study.files import FlagReader, read_study
from scalable_agent_v2.study.identity import Identities, Identity, result_settings
from scalable_agent_v2.study.sweeps import Search, Trial

FIRST_SEED = 11  # Defaults were tuned on seeds 1 to 5.
_log = logging.getLogger(__name__)


class Job(NamedTuple):
    condition: str
    config: Config  # With all that shapes its result, its seed and its folder.
    plan: Experiment  # Of its condition.
    stored: ResultRows | None = None  # Its results, so that it need not be run.

    @property
    def name(self) -> str:
        return Path(self.config.logdir).name

    @property
    def folder(self) -> RunFolder:
        return self.stored or RunFolder(Path(self.config.logdir))


class Design(NamedTuple):
    """A study with the command line's flags."""

    shared: Config
    conditions: list[Condition]  # One that is swept has the flags of its first trial.
    sweeps: dict[str, list[Trial]]
    search: Search
    seeds: range
    root: Path
    is_tuning: bool = False  # Its conditions are the sweeps' trials.
    stored: Mapping[str, Sequence[ResultRows]] = {}  # By the digest of their settings.
    runs_only: str | None = None  # The one condition that may be run. The others are only stored.


def digest_of(name: str) -> str:
    """Returns the hash of a run's settings, with which the name of its folder ends."""
    return name.rpartition("-")[2]


def find_study(typed: str | None, read_flags: FlagReader | None = None) -> tuple[str, Study]:
    if typed is None:
        raise ConfigError(f"Give --study: a TOML file, or one of {', '.join(STUDIES)}.")
    if os.path.isfile(path := Path(os.path.expanduser(typed))):
        return path.stem, read_study(path, read_flags)
    if (name := typed.lower().replace("-", "_")) not in STUDIES:
        raise ConfigError(f"--study={typed} is no file and no study. {suggest(name, STUDIES)}")
    return name, STUDIES[name]


def design_of(study: Study, given: Config, seeds: int) -> Design:
    flags = {k: value for k, value in given.given().items() if k not in ("seed", "logdir")}
    for_all = {k: x for k, x in (study.shared | flags).items() if sweeps.is_swept(k, x)}
    shared = Config(**{k: x for k, x in (study.shared | flags).items() if k not in for_all})
    on_top = {k: value for k, value in flags.items() if k != "method" or not study.reads_method}
    base = (
        shared.changed(method=for_all.pop("method", shared.method))
        if study.reads_method
        else shared
    )
    conditions, swept = [], {}
    for name, own in _given_on_top(study.conditions(base), on_top):
        with _naming(name):
            if trials := sweeps.trials_of(for_all | own, study.search):
                swept[name] = trials
        conditions.append(Condition(name, trials[0].flags if trials else own))
    if (count := sum(map(len, swept.values()))) > sweeps.MAX_TRIALS:
        raise ConfigError(f"The sweeps have {count:,} trials; lower the budget to fit 1,000.")
    start = FIRST_SEED if given.seed is None else given.seed
    root = Path(given.logdir or "runs")
    return Design(shared, conditions, swept, study.search, range(start, start + seeds), root)


def narrowed(design: Design, typed: Sequence[str]) -> Design:
    """Keeps the named conditions. Their trials and runs are those of the whole study."""
    names = [each.name for each in design.conditions]
    kept = set()
    for each in typed:
        # Quotes let a name have a comma.
        spellings = {each.casefold(), each.strip("'\"").casefold()}
        if not (found := {name for name in names if name.casefold() in spellings}):
            raise ConfigError(
                f"The study has no condition {each!r}. {suggest(each, dict.fromkeys(names))}"
            )
        kept |= found
    return design._replace(
        conditions=[each for each in design.conditions if each.name in kept],
        sweeps={name: trials for name, trials in design.sweeps.items() if name in kept},
    )


def list_jobs(design: Design, identities: Identities) -> list[Job]:
    """Checks every condition. The jobs come seed by seed, so an early report covers them all."""
    shared, root = design.shared, design.root
    checked = []
    for name, own in design.conditions:
        with _naming(name):
            config = Config(**shared.given() | own)
            plan = resolve(config)
            if design.is_tuning and design.search.share < 1:
                frames = round(design.search.share * plan.config.total_environment_frames)
                plan = resolve(config := config.changed(total_environment_frames=max(frames, 1)))
        identity = identities.of(name, config, plan, root)
        _warn_of_older_defaults(name, identity, result_settings(plan.config, config))
        checked.append((name, config.changed(**identity.settings), plan, identity.digest))
    stored = {
        (digest, rows.read_document()["seed"]): rows
        for *_, digest in checked
        for rows in design.stored.get(digest, ())
    }
    jobs = []
    for seed in sorted({*design.seeds, *(seed for _, seed in stored)}):
        for name, config, plan, digest in checked:
            logdir = (
                root / f"{file_name(config.agent)}-{file_name(config.level_name)}-{seed}-{digest}"
            )
            job = Job(name, dataclasses.replace(config, seed=seed, logdir=str(logdir)), plan)
            if (digest, seed) in stored:  # A run that was finished here comes before stored rows.
                is_here = job.folder.is_finished()
                jobs.append(job if is_here else job._replace(stored=stored[digest, seed]))
            elif seed in design.seeds and design.runs_only in (None, name):
                jobs.append(job)
    return jobs


@contextlib.contextmanager
def _naming(condition: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"In condition {condition!r}: {error}") from None


def _warn_of_older_defaults(condition: str, identity: Identity, today: dict[str, Any]) -> None:
    before = Config(**identity.settings).given()
    if kept := [f"--{k}={as_typed(v)}" for k, v in before.items() if v != today.get(k)]:
        _log.warning(
            "Condition %r keeps the defaults that it began with: %s. For today's, choose another "
            "--logdir.",
            *(condition, " ".join(kept)),
        )


def _given_on_top(conditions: list[Condition], given: dict[str, object]) -> list[Condition]:
    """A given flag replaces a value that all conditions share, but not one that sets them apart."""
    for flag in set(given) - {"tasks"}:  # A study may reorder the given tasks.
        if all(flag in own for _, own in conditions):
            if len({repr(own[flag]) for _, own in conditions}) > 1:
                raise ConfigError(
                    f"The study's conditions differ in --{flag}; leave that flag out."
                )
            conditions = [Condition(name, own | {flag: given[flag]}) for name, own in conditions]
    return conditions
