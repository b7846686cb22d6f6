"""Reads a user's study. Flags at the top of the TOML file are shared; each table is a condition."""

import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from scalable_agent_v2.errors import ConfigError, suggest
from scalable_agent_v2.settings.config import FIELDS
from scalable_agent_v2.settings.parsers import choice, integer, number, read_users_text
from scalable_agent_v2.study.builtin import Study, with_references
from scalable_agent_v2.study.sweeps import MAX_TRIALS, MEASURES, Flags, Search

MAX_CONDITIONS = 1000
FlagReader = Callable[[str], Flags]  # Takes what --flagfile takes.
_OF_A_SEARCH = {
    "budget": integer(1, MAX_TRIALS),
    "seeds": integer(1, 10),
    "measure": choice(*MEASURES),
    "share": number(0, 1, above=True),
}


def read_study(path: Path, read_flags: FlagReader | None = None) -> Study:
    written = read_users_text(path).replace("\N{NO-BREAK SPACE}", " ")
    try:
        document = tomllib.loads(written)
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f'{path} is not valid TOML: {error}. Text needs straight quotes: core = "lstm".'
        ) from None

    def flags_of(table: dict[str, Any], place: str) -> Flags:
        """A table's own flags win over those of the files that it includes."""
        own, included = _flags(table, place), Flags()
        names = own.pop("flagfile", [])
        for name in map(str, names if isinstance(names, list) else [names]):
            assert read_flags is not None
            beside = path.parent / name.strip()
            included |= _flags(read_flags(str(beside) if os.path.isfile(beside) else name), name)
        return included | own

    for key, value in document.items():
        is_nested = isinstance(value, dict) and any(isinstance(x, dict) for x in value.values())
        if (key.lower(), type(value)) == ("conditions", list) or (
            key.lower() == "condition" and is_nested
        ):
            raise ConfigError(f"In {path}, start each condition with a line [conditions.NAME].")
    search = _take_search(document, path)
    tables = {key: value for key, value in document.items() if _is_table(key, value)}
    shared = flags_of(
        {key: value for key, value in document.items() if key not in tables}, str(path)
    )
    conditions: dict[str, Flags] = {}
    for key, table in tables.items():
        for name, flags in table.items() if key.lower() == "conditions" else [(key, table)]:
            if not isinstance(flags, dict) or not name.strip() or name.strip() in conditions:
                raise ConfigError(f"In {path}, {name!r} must be one table: [conditions.NAME].")
            conditions[name.strip()] = flags_of(flags, f"{path}, condition {name!r}")
    if not 1 <= len(conditions) <= MAX_CONDITIONS:
        raise ConfigError(
            f"{path} has {len(conditions)} conditions; it needs from 1 to {MAX_CONDITIONS:,}. "
            "Start each with a line such as [conditions.clear]."
        )
    return Study(shared, with_references(conditions), search=search)


def _take_search(document: dict[str, Any], path: Path) -> Search:
    for key, table in document.items():
        if _flag_name(key) == "sweep" and isinstance(table, dict):
            given = {_flag_name(name): value for name, value in table.items()}
            del document[key]
            return Search(**{name: _of_a_search(name, x, path) for name, x in given.items()})
    return Search()


def _of_a_search(name: str, value: Any, path: Path) -> Any:
    if name not in _OF_A_SEARCH:
        raise ConfigError(
            f"In {path}, [sweep] takes {', '.join(_OF_A_SEARCH)}, and not {name!r}. Lists of "
            "values go in a condition, or at the top. A condition named so is [conditions.sweep]."
        )
    try:
        return _OF_A_SEARCH[name](value)
    except ValueError as error:
        raise ConfigError(f"In {path}, the sweep's {name} is {value!r}; {error}") from None


def _flag_name(key: str) -> str:
    return key.strip().lower().lstrip("-").replace("-", "_")


def _is_table(key: str, value: Any) -> bool:
    """A list of tasks may also be written as short names, each with its task."""
    if not isinstance(value, dict):
        return False
    is_list = _flag_name(key) in ("tasks", "evaluation_tasks", "shared_tasks", "task_names")
    return not (is_list and value and all(isinstance(task, str) for task in value.values()))


def _flags(table: dict[str, Any], place: str) -> Flags:
    flags: Flags = {}
    for key, value in table.items():
        name = _flag_name(key)
        if _is_table(key, value):
            raise ConfigError(f'{place}: put quotes around a name with a dot: [conditions."0.5"].')
        if name not in (*FIELDS, "flagfile"):
            raise ConfigError(
                f"{place}: there is no flag {key!r}. {suggest(name, FIELDS)} A method's setting "
                'goes in its text: method = "ewc(cost=[0.1, 1])".'
            )
        if name in ("seed", "logdir"):
            raise ConfigError(f"{place}: give --{name} on the command line instead.")
        if name in flags:
            raise ConfigError(f"{place}: {name} is given twice; keep one.")
        flags[name] = value
    return flags
