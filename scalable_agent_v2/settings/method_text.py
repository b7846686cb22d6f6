"""The text of --method: names with commas between them, each with optional settings."""

from collections.abc import Iterable
from typing import Any

from scalable_agent_v2.settings.calls import Call, read_call
from scalable_agent_v2.settings.parsers import split_at_commas

NONE = "none"
MAX_METHODS = 32


def read_methods(text: str) -> list[Call]:
    """Gives built-in names one spelling. `none` is no method."""
    calls = [_tidy(read_call(item)) for item in split_at_commas(text) if item.strip()]
    if not 1 <= len(calls) <= MAX_METHODS:
        raise ValueError(f"name from 1 to {MAX_METHODS} methods with commas between them, or none.")
    if calls == [Call(NONE, {})]:
        return []
    if any(call.name == NONE for call in calls):
        raise ValueError("none has no settings, and combines with no method.")
    return calls


def write_methods(calls: Iterable[Call]) -> str:
    return ",".join(map(str, calls)) or NONE


def method_text(value: Any) -> str:
    """The parser of --method."""
    if not isinstance(value, str) or "\0" in value:
        raise ValueError("give names such as clear, or instances of Method.")
    return write_methods(read_methods(value))


def method_names(text: str) -> str:
    """Returns the text without its settings."""
    return write_methods(Call(call.name, {}) for call in read_methods(text))


def setting_in(text: str, key: str) -> Any:
    """Returns the value that one of the methods gives to a setting, or None."""
    return next((call.arguments[key] for call in read_methods(text) if key in call.arguments), None)


def _tidy(call: Call) -> Call:
    if ":" in call.name:
        return call._replace(name=":".join(part.strip() for part in call.name.split(":")))
    settings = {key.lower(): value for key, value in call.arguments.items()}
    if len(settings) < len(call.arguments):
        raise ValueError(f"give each setting of {call.name} once.")
    return Call(call.name.lower().replace("-", "_"), settings)
