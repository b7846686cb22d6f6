"""Defines an absl flag for each field of `Command` and `Config`, and reads a command line."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from absl import flags

from scalable_agent_v2.errors import ConfigError, suggest
from scalable_agent_v2.settings.config import FIELDS, Config
from scalable_agent_v2.settings.parsers import (
    boolean,
    choice,
    integer,
    list_of,
    option,
    parse_fields,
    path,
    text,
)

from .flag_files import expand_flag_files

MODES = ("train", "test", "study", "report", "export", "benchmark", "check")
MAIN, _STUDIES = "What to do", "Studies"


def _shard(value: str) -> tuple[int, int]:
    index, _, count = (part.strip() for part in value.partition("/"))
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise ValueError("write I/N, where I counts from 0 to N - 1.")
    return int(index), int(count)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Command:
    """The flags that are no settings of a run."""

    # fmt: off
    mode: str = option(MAIN, choice(*MODES),
        "train (the default), test, study, report, export, benchmark, or check: whether this "
        "machine's devices agree with its CPU.")
    dry_run: bool = option(MAIN, boolean,
        "Trains nothing. Says what a run would evaluate and keep, or lists a study's runs.")
    video: bool = option(MAIN, boolean, "In test mode: records an episode of each task.")
    export_path: str = option(MAIN, path, "Folder for the SavedModel. Default: <logdir>/export.")
    benchmark_seconds: int = option(MAIN, integer(1, 3600),
        "How long the benchmark trains. Default: 20.")
    study: str = option(_STUDIES, text, "A built-in study's name, or a TOML file.")
    conditions: tuple[str, ...] = option(_STUDIES, list_of(text),
        "Runs and reports only these of the study's conditions. Default: all.")
    seeds: int = option(_STUDIES, integer(1, 1000),
        "Runs of each condition, with seeds from --seed on. Default: 3, from 11; for your "
        "method in the league, as many as run at once, up to 5.")
    stored_rows: bool = option(_STUDIES, boolean,
        "The league takes the results that come with the package, and does not run those again. "
        "Default: true.")
    study_shard: tuple[int, int] = option(_STUDIES, _shard,
        "I/N runs part I of N. I counts from 0.")
    parallel_runs: int = option(_STUDIES, integer(1, 1024),
        "Runs at once. Default: by cores, and four a GPU.")
    # fmt: on

    def __post_init__(self) -> None:
        parse_fields(self)
        object.__setattr__(self, "mode", self.mode or ("study" if self.study else "train"))
        if self.dry_run and self.mode not in ("train", "study"):
            raise ConfigError("--dry_run would have no effect. It needs --mode=train or study.")
        for name, mode in _MODE_OF_FLAG.items():
            if getattr(self, name) and self.mode != mode:
                raise ConfigError(f"--{name} would have no effect. It needs --mode={mode}.")


_COMMAND_FIELDS = {field.name: field for field in dataclasses.fields(Command)}
ALL_FIELDS = _COMMAND_FIELDS | FIELDS
_MODE_OF_FLAG = {"video": "test", "export_path": "export", "benchmark_seconds": "benchmark"} | {
    name: "study" for name, field in _COMMAND_FIELDS.items() if field.metadata["group"] == _STUDIES
}


def parse(arguments: Sequence[str]) -> tuple[Command, Config]:
    values = flags.FlagValues()  # Not absl's global ones, where users' modules define their own.
    for name, field in ALL_FIELDS.items():
        if field.metadata["parse"] is boolean:
            flags.DEFINE_flag(_Switch(name, None, field.metadata["help"]), values)
        else:
            flags.DEFINE_string(name, None, field.metadata["help"], values)
    try:
        _, *stray = values(["", *map(_tidy, expand_flag_files(arguments))])
    except flags.UnrecognizedFlagError as error:
        nearest = suggest(f"--{error.flagname}", (f"--{name}" for name in ALL_FIELDS))
        raise ConfigError(f"There is no flag --{error.flagname}. {nearest}") from None
    except flags.Error as error:
        raise ConfigError(f"{error}. See --help.") from None
    if stray:
        raise ConfigError(
            f"Cannot read {stray[0]!r}. Write flags as --name=value, and quote values with spaces."
        )
    typed: dict[str, Any] = values.flag_values_dict()
    command = Command(**{name: typed[name] for name in _COMMAND_FIELDS})
    return command, Config(**{name: typed[name] for name in FIELDS})


class _Switch(flags.BooleanFlag):
    """Takes --name and --noname as absl does, and leaves --name=value to `options.boolean`."""

    def _parse(self, argument: str) -> str:  # type: ignore[override]
        return argument


def _tidy(argument: str) -> str:
    name, equals, value = argument.strip().partition("=")
    if not name.startswith("--"):
        return argument
    return "--" + name[2:].strip().lower().replace("-", "_") + equals + value
