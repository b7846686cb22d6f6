"""A list or a range in a study file is a sweep: its trials run on tuning seeds, and one wins."""

import contextlib
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.methods import loading
from scalable_agent_v2.methods.fields import settings_of
from scalable_agent_v2.settings.calls import Call, Range, literal
from scalable_agent_v2.settings.config import FIELDS, as_typed
from scalable_agent_v2.settings.method_text import method_names, read_methods, write_methods
from scalable_agent_v2.settings.parsers import split_at_commas

MAX_TRIALS = 1000
MEASURES = {
    "training_return": "training_return",
    "performance": "final_return",
    "cumulative_return": "cumulative_return",
    "learned_return": "learned_return",
    "success": "final_success",
}
_LISTS = ("frames_per_task", "goal", "best_episode_returns", "info_keys")
_TASK_LISTS = ("tasks", "evaluation_tasks", "shared_tasks", "task_names")
Flags = dict[str, Any]


class Search(NamedTuple):
    """A study file's [sweep] table."""

    budget: int | None = None  # Trials of each condition. None is its whole grid.
    seeds: int = 3  # Tuning seeds, from 1.
    measure: str = "performance"
    share: float = 1.0  # Of a run's frames, for each trial.


class Trial(NamedTuple):
    values: str  # Those that set it apart, as text.
    flags: Flags


class _Axis(NamedTuple):
    name: str
    values: list[Any] | Range
    parse: Callable[[Any], Any]
    method: int | None = None  # The place of the method whose setting it is.


def is_swept(flag: str, value: Any) -> bool:
    return bool(_axes({flag: value}))


def trials_of(flags: Flags, search: Search) -> list[Trial]:
    """Returns none if nothing is swept. A larger budget keeps the trials of a smaller one."""
    if not (axes := _axes(flags)):
        return []
    size = math.prod(math.inf if isinstance(x.values, Range) else len(x.values) for x in axes)
    if search.budget is None and size > MAX_TRIALS:
        raise ConfigError(
            f"a range, or a grid of over {MAX_TRIALS:,} trials, needs a budget. Add a table "
            "[sweep] with a line such as budget = 20."
        )
    points: Iterator[Sequence[Any]] = itertools.product(*(axis.values for axis in axes))
    if size > (budget := search.budget or MAX_TRIALS):
        draw = random.Random(0).random  # Python keeps this stream the same in every version.
        points = ([_drawn(axis, draw()) for axis in axes] for _ in range(100 * budget))
    trials: dict[str, Trial] = {}
    for trial in (_trial(flags, axes, point) for point in points):
        if trials.setdefault(trial.values, trial) and len(trials) == budget:
            break
    return list(trials.values())


def _axes(flags: Flags) -> list[_Axis]:
    axes: list[_Axis] = []
    for flag, value in flags.items():
        parse = FIELDS[flag].metadata["parse"]
        if flag == "method" and isinstance(value, str):
            axes += _axes_of_methods(value)
        elif isinstance(value, str) and isinstance(ends := literal(value.strip()), Range):
            axes.append(_Axis(flag, ends, parse))
        elif isinstance(value, list) and _is_list_of_values(flag, value):
            axes.append(_Axis(flag, value, parse))
    for axis in axes:
        if not axis.values:
            raise ConfigError(f"the list for {axis.name} is empty; give it some values.")
    return axes


def _is_list_of_values(flag: str, items: list[Any]) -> bool:
    is_nested = any(isinstance(item, list) for item in items)
    if flag in ("level_name", "probe_task") or (flag in _TASK_LISTS and is_nested):
        raise ConfigError(f"a sweep picks one winner, so write a condition for each {flag}.")
    if flag == "method" and len({_names_in(item) for item in items}) > 1:
        raise ConfigError(
            'a list of different methods is ambiguous. To combine them, write "clear,ewc"; to '
            "compare them, write a condition for each."
        )
    return is_nested or flag not in (*_LISTS, *_TASK_LISTS)


def _names_in(method: Any) -> str:
    with contextlib.suppress(ValueError):  # Config will say what is wrong with it.
        return method_names(str(method))
    return ""


def _axes_of_methods(text: str) -> Iterator[_Axis]:
    calls: list[Call] = []
    with contextlib.suppress(ValueError):
        calls = read_methods(text)
    for place, call in enumerate(calls):
        for key, value in call.arguments.items():
            if isinstance(value, str) and value[:1] + value[-1:] == "[]":  # Of bare words.
                value = [literal(x.strip()) for x in split_at_commas(value[1:-1]) if x.strip()]
            if isinstance(value, list | Range):
                settings = settings_of(loading.find_class(call.name, {})[1])
                parse = {name.lower(): x.parse for name, x in settings.items()}.get(
                    key.lower(), str
                )
                yield _Axis(key, value, parse, place)


def _drawn(axis: _Axis, share: float) -> Any:
    """A range of positive numbers is drawn from on a logarithmic scale."""
    if not isinstance(axis.values, Range):
        return axis.values[int(share * len(axis.values))]
    low, high = sorted(axis.values)
    value = low * (high / low) ** share if low > 0 else low + (high - low) * share
    value = min(max(float(f"{value:.3g}"), low), high)
    try:
        return axis.parse(value)
    except ValueError:
        return round(value)


def _trial(flags: Flags, axes: Sequence[_Axis], point: Sequence[Any]) -> Trial:
    flags, words = dict(flags), []
    for axis, value in zip(axes, point, strict=True):
        name = axis.name
        if axis.method is None:
            flags[name] = value
        else:
            calls = read_methods(flags["method"])
            method, settings = calls[axis.method]
            calls[axis.method] = Call(method, {**settings, name: value})
            flags["method"] = write_methods(calls)
            name = f"{method.rpartition(':')[2]}.{name}" if len(calls) > 1 else name
        words.append(f"{name}={as_typed(value) if value else value}")
    return Trial(" ".join(words), flags)
