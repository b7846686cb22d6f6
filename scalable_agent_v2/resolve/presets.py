"""Reads the files of defaults. presets/common.toml explains their format and their order."""

import dataclasses
import functools
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from scalable_agent_v2.agents import Agent
from scalable_agent_v2.errors import ConfigError, suggest
from scalable_agent_v2.resolve.agents import BUILT_IN, DEFAULT_AGENT
from scalable_agent_v2.settings.config import FIELDS
from scalable_agent_v2.settings.parsers import read_users_text

FOLDER = Path(__file__).parents[1] / "presets"
_OF_ALL_AGENTS = ("common.toml", "tasks.toml")
_CONDITIONS = ("kind", "has", "level", "torso", "optimizer", "replay")
_KEYS = (*FIELDS, "environments", "cycles", "method_settings")
Table = tuple[dict[str, list[str]], dict[str, Any]]  # Its conditions, and its defaults.


def defaults_for(agent: type[Agent], **facts: Collection[str | None]) -> dict[str, Any]:
    """`facts` has, for some of the conditions, the values that hold."""
    values = _field_defaults(agent)
    for conditions, defaults in (
        x for name in (*_OF_ALL_AGENTS, *agent.presets) for x in read(name)
    ):
        if all({*allowed} & {*facts.get(name, ())} for name, allowed in conditions.items()):
            of_methods = [
                x["method_settings"] for x in (values, defaults) if "method_settings" in x
            ]
            values |= defaults | ({"method_settings": ",".join(of_methods)} if of_methods else {})
    return values


def agent_for(kind: str | None) -> str:
    """Returns the default of --agent."""
    own = (table for conditions, table in read("tasks.toml") if kind in conditions.get("kind", ()))
    return next((str(table["agent"]) for table in own if "agent" in table), DEFAULT_AGENT)


def kinds() -> set[str]:
    return {kind for conditions, _ in read("tasks.toml") for kind in conditions.get("kind", ())}


def defaults_by_case(name: str) -> Iterator[tuple[str, Any]]:
    """Yields a setting's defaults, each with words for its case. "" is every other case."""
    of_agents = {x: _field_defaults(agent).get(name) for x, agent in BUILT_IN.items()}
    of_agents = {agent: value for agent, value in of_agents.items() if value is not None}
    is_shared = len({*of_agents.values()}) == 1
    yield from (("" if is_shared else agent, value) for agent, value in of_agents.items())
    files = dict.fromkeys((*_OF_ALL_AGENTS, *(x for own in BUILT_IN.values() for x in own.presets)))
    for file in files:
        owner = [] if file in _OF_ALL_AGENTS else [Path(file).stem]
        for conditions, defaults in read(file):
            for key in {name, name.removesuffix("_per_actor")} & defaults.keys():
                yield " ".join([*owner, *map("/".join, conditions.values())]), defaults[key]


@functools.cache
def episodes() -> dict[str, list[int]]:
    return tomllib.loads((FOLDER / "episodes.toml").read_text())


@functools.cache
def read(name: str | Path) -> list[Table]:
    path = FOLDER / name
    try:
        document = tomllib.loads(read_users_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not TOML: {error}.") from None
    tables: list[Table] = [({}, {k: x for k, x in document.items() if not isinstance(x, dict)})]
    for header, defaults in document.items():
        if isinstance(defaults, dict):
            pairs = (condition.partition("=") for condition in header.split())
            tables.append(({key: values.split(",") for key, _, values in pairs}, defaults))
    for table in tables:
        for keys, known in zip(table, (_CONDITIONS, _KEYS), strict=True):
            for key in keys.keys() - known:
                raise ConfigError(f"{path} has {key!r}, which means nothing. {suggest(key, known)}")
    return tables


def _field_defaults(agent: type[Agent]) -> dict[str, Any]:
    return {each.name: each.default for each in dataclasses.fields(agent) if each.name in FIELDS}
