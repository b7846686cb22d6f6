"""Gives tasks one spelling."""

import dataclasses
import re
from typing import Any

from scalable_agent_v2.environments import dmlab30
from scalable_agent_v2.environments.suites import SUITES, held_out_task
from scalable_agent_v2.environments.tasks import SCHEDULES, Task, find_task
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve import presets
from scalable_agent_v2.settings.config import LISTS_OF_TASKS, Config

DEFAULT_LEVEL = "explore_goal_locations_small"
_NO_TASKS = ("none",)


def suite_of(config: Config) -> str | None:
    """Returns the family that all of --tasks belong to, if that has a preset."""
    try:
        families = {task_of(config, name).suite for name in config.tasks}
    except ConfigError:  # A Python function made a stored run's task.
        return None
    return families.pop() if len(families) == 1 and families <= presets.kinds() else None


def with_agent(config: Config) -> Config:
    """Call it after `with_tasks`, since the default depends on the suite."""
    return config.with_defaults({"agent": presets.agent_for(suite_of(config))})


def task_of(config: Config, name: str) -> Task:
    return find_task(name, config.factories, config.definitions)


def trained_tasks(config: Config) -> list[str]:
    return list(dict.fromkeys((*config.tasks, *filter(None, [config.probe_task]))))


def has_shifted_tasks(config: Config) -> bool:
    """Whether the run's seed is a part of its tasks, since it draws their offsets."""
    played = *trained_tasks(config), *evaluated_tasks(config)
    return any(config.definitions.get(name, name).startswith("shifted/") for name in played)


def with_held_out_tasks(config: Config) -> Config:
    if config.evaluation_tasks is not None:
        return config
    trained = trained_tasks(config)
    found = (held_out_task(config.definitions.get(name, name)) for name in trained)
    held_out = [name for name in dict.fromkeys(found) if name and name not in trained]
    return config.changed(evaluation_tasks=held_out or None)


def evaluated_tasks(config: Config) -> tuple[str, ...]:
    """Returns those that are never trained on."""
    return () if config.evaluation_tasks == _NO_TASKS else config.evaluation_tasks or ()


def task_numbers(config: Config) -> dict[str, int]:
    """Returns what a task-aware network is told. A held-out task counts as its trained twin."""
    known = dict.fromkeys((*trained_tasks(config), *(config.shared_tasks or ())))
    numbers = {name: number for number, name in enumerate(known)}
    twins = {held_out_task(config.definitions.get(x, x)): numbers[x] for x in trained_tasks(config)}
    for name in (name for name in evaluated_tasks(config) if name not in numbers):
        if name not in twins:
            raise ConfigError(
                f"--task_aware={config.task_aware} has no place for {name}, which is only "
                "evaluated. Leave it out, or give a new run that task in --shared_tasks too."
            )
        numbers[name] = twins[name]
    return numbers


def tidy_names(config: Config) -> Config:
    """Expands suites and gives each task one spelling.

    A user's own name hides a suite's, or each new suite would break the runs that had its name.
    """
    own = {name.lower() for name in config.definitions}
    if taken := own & {"minatar", *SCHEDULES, *_NO_TASKS}:
        raise ConfigError(f"A task cannot be named {taken.pop()}, which has a meaning already.")

    def tidy(name: str) -> str:
        return task_of(config, name).name

    def expand(names: tuple[str, ...] | None) -> Any:
        if names is None:
            return None
        suites = {name: SUITES.get(name.lower(), [name]) for name in names}
        suites |= {x: [x] for x in names if x in config.factories or x.lower() in own}
        return tuple(tidy(task) for name in names for task in suites[name])

    level = config.level_name
    if level is not None:
        level = level.lower() if level.lower() in SCHEDULES else tidy(level)
    is_unevaluated = tuple(map(str.lower, config.evaluation_tasks or ())) == _NO_TASKS
    return config.changed(
        level_name=level,
        tasks=expand(config.tasks),
        evaluation_tasks=_NO_TASKS if is_unevaluated else expand(config.evaluation_tasks),
        shared_tasks=expand(config.shared_tasks),
        probe_task=config.probe_task and tidy(config.probe_task),
        task_names={x: task_of(config, x).definition for x in config.definitions} or None,
    )


def file_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)[:50].strip("_")


def with_tasks(config: Config) -> Config:
    """Fills in whichever of `level_name` and `tasks` is missing."""
    level, tasks = config.level_name, config.tasks
    if level is None:
        level = DEFAULT_LEVEL if tasks is None else tasks[0] if len(tasks) == 1 else "sequential"
    if level in LISTS_OF_TASKS:
        tasks = tasks or SUITES["minatar"]
    else:
        own = tuple(dmlab30.SCORES) if level == "dmlab30" else (level,)
        if tasks not in (None, own):
            raise ConfigError(
                f"--level_name={level} leaves --tasks unused. To train on a list of tasks, "
                "choose --level_name=sequential or simultaneous."
            )
        tasks = own
    return dataclasses.replace(config, level_name=level, tasks=tasks)
