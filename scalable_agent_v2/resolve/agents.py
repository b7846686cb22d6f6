"""Finds the class that --agent names, and which flags it takes."""

import dataclasses
import importlib
from collections.abc import Mapping
from typing import Any

from scalable_agent_v2.agents import Agent
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.methods.loading import import_users_module
from scalable_agent_v2.settings.config import AGENTS

DEFAULT_AGENT = "impala"
BUILT_IN: dict[str, type[Agent]] = {
    name: getattr(importlib.import_module(f"scalable_agent_v2.agents.{name}"), name.capitalize())
    for name in AGENTS
}


def agent_class(name: str | None) -> type[Agent]:
    module, colon, attribute = (name := name or DEFAULT_AGENT).partition(":")
    if not colon:
        return BUILT_IN[name]
    kind = getattr(import_users_module(module.strip(), name, "Agent"), attribute.strip(), None)
    is_agent = isinstance(kind, type) and issubclass(kind, Agent)
    if not (is_agent and hasattr(kind, "trainer") and hasattr(kind, "objective")):
        raise ConfigError(
            f"--agent={name} must be a subclass of OnPolicyAgent, OffPolicyAgent or "
            "ActorLearnerAgent, from scalable_agent_v2.agents, that names its `objective`."
        )
    return kind  # type: ignore[return-value]


def agents_taking(flag: str) -> list[str]:
    """Returns the built-in agents that declare it. All agents take a flag that none declares."""
    return [name for name, agent in BUILT_IN.items() if flag in _declared(agent)]


def takes(agent: type[Agent], flag: str) -> bool:
    return flag in _declared(agent) or not agents_taking(flag)


def taken_by(agent: type[Agent], settings: Mapping[str, Any]) -> dict[str, Any]:
    return {flag: value for flag, value in settings.items() if takes(agent, flag)}


def _declared(agent: type[Agent]) -> set[str]:
    return {field.name for field in dataclasses.fields(agent)} | {*agent.further_flags.split()}
