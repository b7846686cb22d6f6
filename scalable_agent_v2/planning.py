"""Turns the settings that a user gave into a whole, checked plan. It writes nothing."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import math
import re
import shutil
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from tqdm import tqdm

from scalable_agent_v2 import presets, runtime
from scalable_agent_v2.config import Config, as_typed
from scalable_agent_v2.environments import dmlab30, spaces
from scalable_agent_v2.environments.tasks import (
    SUITES,
    EnvironmentOptions,
    Task,
    find_task,
    require_engine,
)
from scalable_agent_v2.environments.worker import Worker
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.run_folder import RunFolder
from scalable_agent_v2.schedules import Schedule

DEFAULT_LEVEL = "explore_goal_locations_small"
NETWORK_SETTINGS = ("agent", "torso", "core", "activation", "hidden_size", "value_torso")
MAX_PHASES = 100_000
_MULTI_TASK_LEVELS = ("sequential", "simultaneous")
_SMALLEST_IMAGE_SIDE = {"small": 3, "shallow": 20, "nature": 36, "deep": 1}


@dataclasses.dataclass(frozen=True)
class Plan:
    config: Config  # With every default filled in.
    tasks: Mapping[str, Task]  # Trained or only evaluated.
    spec: spaces.SharedSpec
    folder: RunFolder

    @functools.cached_property
    def task_places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.tasks)}

    @property
    def schedule(self) -> Schedule:
        return Schedule.of(self.config)

    @property
    def options(self) -> EnvironmentOptions:
        return _environment_options(self.config, self.tasks)


def make_plan(given: Config) -> Plan:
    """Settings come from `given`, then from the run folder if it has a run, then from presets."""
    given = tidy_names(given)
    folder = RunFolder(Path(given.logdir or default_logdir(given)))
    stored = folder.read_config() if folder.has_run() else None
    config = given if stored is None else continue_run(given, stored, folder)
    if stored and (missing := set(folder.read_document()["python_factories"]) - set(given.factories)):
        raise ConfigError(
            f"A Python function made the task {missing.pop()}. Give it to train() again, or play "
            "it with load_policy(). The command line can reach tasks that are named module:Id."
        )
    config = _with_tasks(config.with_defaults({"logdir": str(folder.path)}))
    tasks = {name: find_task(name, config.factories) for name in task_names(config)}
    for task in tasks.values():
        require_engine(task)

    families = {task.family for task in tasks.values()}
    preset = presets.PRESETS.get(families.pop()) if len(families) == 1 else None
    needed_by_engines = ("num_action_repeats", "width", "height", "environment_timeout_seconds")
    early = presets.COMMON | (preset or {})
    config = config.with_defaults({key: early.get(key) for key in needed_by_engines})
    spec = _shared_spec(config, tasks)
    if stored is not None and _network_view(spec) != _network_view(folder.read_spec()):
        raise ConfigError(
            f"The tasks' spaces have changed since {folder.path} was trained. "
            "Restore the environments, or choose another --logdir."
        )
    preset = preset or presets.PRESETS[presets.preset_for_spaces(spec)]
    config = _with_preset(config, preset, spec)
    _refuse_unused(given, config, spec)
    _refuse_too_large(config, spec, folder, is_new=stored is None)
    if config.init_from and stored is None:
        _refuse_other_network(config, spec, RunFolder(Path(config.init_from)))
    return Plan(config, tasks, spec, folder)


def task_names(config: Config) -> list[str]:
    probe = (config.probe_task,) if config.probe_task else ()
    return list(dict.fromkeys((*config.tasks, *probe, *(config.evaluation_tasks or ()))))


def tidy_names(config: Config) -> Config:
    """Expands suites and gives each task one spelling."""

    def tidy(name: str) -> str:
        return find_task(name, config.factories).name

    def expand(names: tuple[str, ...] | None) -> Any:
        if names is None:
            return None
        suites = {name: SUITES.get(name.lower(), [name]) for name in names}
        suites |= {name: [name] for name in config.factories}
        return tuple(tidy(task) for name in names for task in suites[name])

    level = config.level_name
    if level is not None:
        is_keyword = level.lower() in (*_MULTI_TASK_LEVELS, "dmlab30")
        level = level.lower() if is_keyword else tidy(level)
    return dataclasses.replace(
        config,
        level_name=level,
        tasks=expand(config.tasks),
        evaluation_tasks=expand(config.evaluation_tasks),
        probe_task=config.probe_task and tidy(config.probe_task),
    )


def default_logdir(given: Config) -> str:
    named = _with_tasks(given).with_defaults(presets.COMMON)
    in_the_name = ("agent", "seed")
    others = {k: v for k, v in given.learning_settings().items() if k not in in_the_name}
    digest = hashlib.sha256(json.dumps(others, sort_keys=True).encode()).hexdigest()[:8]
    return f"runs/{named.agent}-{file_name(named.level_name)}-{named.seed}-{digest}"


def file_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)[:50].strip("_")


def continue_run(given: Config, stored: Config, folder: RunFolder) -> Config:
    before = stored.given()
    clashes = [
        f"--{name}={as_typed(value)} (the run has "
        f"{as_typed(before[name]) if name in before else 'none'})"
        for name, value in given.learning_settings().items()
        if value != before.get(name) and (name, value) != ("torso", "auto")
    ]
    if clashes:
        raise ConfigError(
            f"{folder.path} holds a run with other settings: {'; '.join(clashes)}. "
            "Leave these flags out to go on with it, or choose another --logdir."
        )
    del before["logdir"]  # The folder may have been moved.
    return dataclasses.replace(given.with_defaults(before), torso=stored.torso)


def _with_tasks(config: Config) -> Config:
    """Fills in whichever of `level_name` and `tasks` is missing."""
    level, tasks = config.level_name, config.tasks
    if level is None:
        level = DEFAULT_LEVEL if tasks is None else tasks[0] if len(tasks) == 1 else "sequential"
    if level in _MULTI_TASK_LEVELS:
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


def _environment_options(config: Config, tasks: Mapping[str, Task]) -> EnvironmentOptions:
    return EnvironmentOptions(
        config.num_action_repeats,
        config.width,
        config.height,
        config.dataset_path,
        config.level_cache_path,
        shares_network=len(tasks) > 1,
    )


def _shared_spec(config: Config, tasks: Mapping[str, Task]) -> spaces.SharedSpec:
    options = _environment_options(config, tasks)
    worker = Worker("a first look", config.environment_timeout_seconds, threading.Event())
    with contextlib.closing(worker):
        described = {name: worker.describe(task, options) for name, task in tasks.items()}
    return spaces.share(described, config.height, config.width)


def _network_view(spec: spaces.SharedSpec) -> object:
    return spec.inputs, spec.actions


def _with_preset(config: Config, preset: Mapping[str, Any], spec: spaces.SharedSpec) -> Config:
    defaults = presets.COMMON | dict(preset)
    environments = defaults.pop("environments", None)
    cloning = {name: defaults.pop(name, cost) for name, cost in presets.PAPER_CLONING.items()}
    is_list = config.level_name in _MULTI_TASK_LEVELS
    if is_list:  # Both kinds share one preset, since each is the other's control.
        lengths = config.frames_per_task or (defaults["frames_per_task"],)
        if len(lengths) not in (1, len(config.tasks)):
            raise ConfigError(
                f"--frames_per_task has {len(lengths)} numbers for {len(config.tasks)} tasks; "
                "give one number, or one for each task."
            )
        cycle = sum(lengths) * len(config.tasks) // len(lengths)
        defaults["total_environment_frames"] = 2 * cycle + lengths[0] * bool(config.probe_task)
        defaults |= {"learning_rate_schedule": "constant", "evaluations_per_phase": 4}
    else:
        del defaults["frames_per_task"]
        defaults["evaluations_per_phase"] = 0 if config.level_name == "dmlab30" else 10
    defaults["replay_ratio"] = 0.5 if config.level_name == "sequential" else 0.0
    if config.probe_task:
        defaults["probe_after_phases"] = len(config.tasks)
    config = config.with_defaults(defaults)

    later = dict(presets.OPTIMIZERS[config.optimizer])
    if config.replay_ratio:
        half = config.total_environment_frames // 2
        later |= cloning | {"replay_capacity_frames": max(half, _unroll_frames(config))}
    if config.ewc_cost:
        later["ewc_decay"] = 0.9
    if environments is not None:
        num_actors = config.num_actors or max(2, min(runtime.usable_cores() - 1, 8))
        later |= {"num_actors": num_actors, "environments_per_actor": -(-environments // num_actors)}
    if config.torso in (None, "auto"):
        torso = preset.get("torso") or presets.automatic_torso(spec)
        config = dataclasses.replace(config, torso=torso)
    return config.with_defaults(later)


def _unroll_frames(config: Config) -> int:
    return config.unroll_length * config.num_action_repeats


def _refuse_unused(given: Config, config: Config, spec: spaces.SharedSpec) -> None:
    """A flag that would do nothing usually means that the user expects something else."""
    sides = [min(each.shape[:2]) for each in spec.inputs if each.kind == "image"]
    is_sequential = config.level_name == "sequential"
    needs = {
        "decay momentum": (config.optimizer == "rmsprop", "--optimizer=rmsprop"),
        "frames_per_task": (
            config.level_name in _MULTI_TASK_LEVELS,
            "--level_name=sequential or simultaneous; for one task, --total_environment_frames",
        ),
        "probe_task ewc_cost": (is_sequential, "--level_name=sequential"),
        "probe_after_phases": (config.probe_task, "--probe_task"),
        "ewc_decay": (config.ewc_cost, "--ewc_cost above 0"),
        "width height": (sides, "a task that shows images"),
    }
    for names, (is_used, remedy) in needs.items():
        for name in names.split():
            if getattr(given, name) and not is_used:
                raise ConfigError(f"--{name} would have no effect. It needs {remedy}.")
    if min(sides, default=0) < _SMALLEST_IMAGE_SIDE.get(config.torso, 0):
        raise ConfigError(
            f"--torso={config.torso} needs images of at least {_SMALLEST_IMAGE_SIDE[config.torso]} "
            f"pixels a side, but the network sees {[each.shape for each in spec.inputs]}. "
            "Use --torso=auto, or set --width and --height."
        )
    if config.replay_ratio and config.replay_capacity_frames < _unroll_frames(config):
        raise ConfigError(
            f"--replay_capacity_frames={config.replay_capacity_frames} holds no unroll; "
            f"give at least {_unroll_frames(config)}."
        )
    if trained := set(config.evaluation_tasks or ()) & {*config.tasks, config.probe_task}:
        raise ConfigError(f"{trained.pop()} is trained on; take it out of --evaluation_tasks.")


def _refuse_other_network(config: Config, spec: spaces.SharedSpec, source: RunFolder) -> None:
    if not source.has_run():
        raise ConfigError(f"--init_from={source.path} holds no run. Give a run's folder.")
    theirs = source.read_config()
    for name in NETWORK_SETTINGS:
        if (value := getattr(theirs, name)) != getattr(config, name):
            raise ConfigError(f"--init_from={source.path} needs --{name}={as_typed(value)}.")
    if _network_view(spec) != _network_view(source.read_spec()):
        raise ConfigError(
            f"--init_from={source.path} has a network for {_network_view(source.read_spec())}, but "
            f"these tasks need {_network_view(spec)}. Name the same tasks in both runs; "
            "--evaluation_tasks adds one without training on it."
        )


def _refuse_too_large(
    config: Config, spec: spaces.SharedSpec, folder: RunFolder, is_new: bool
) -> None:
    def size(num_bytes: float) -> str:
        return tqdm.format_sizeof(num_bytes, "B")

    if config.frames_per_task and (
        config.total_environment_frames > MAX_PHASES * np.mean(config.frames_per_task)
    ):
        raise ConfigError(f"The run has over {MAX_PHASES:,} phases; raise --frames_per_task.")
    numbers = sum(math.prod(each.shape) for each in spec.inputs)
    environments = config.num_actors * config.environments_per_actor
    # Bytes for each observed number: copies in flight, and the learner's float activations.
    memory = numbers * (config.unroll_length + 1) * (3 * environments + 12 * config.batch_size)
    memory += config.num_actors * 50e6
    if memory > psutil.virtual_memory().total:
        raise ConfigError(
            f"Actors and batches need at least {size(memory)} of memory, and this machine has "
            f"{size(psutil.virtual_memory().total)}. Lower --batch_size, --unroll_length, "
            "--num_actors or --environments_per_actor."
        )
    if config.replay_ratio and is_new:
        # Even the plainest frames compress no further than this.
        frames = min(config.replay_capacity_frames, config.total_environment_frames)
        disk = frames / config.num_action_repeats * (20 + numbers / 500)
        existing = next(path for path in (folder.path, *folder.path.absolute().parents) if path.exists())
        if disk > (free := shutil.disk_usage(existing).free):
            raise ConfigError(
                f"A replay of {frames:,} frames needs at least {size(disk)} of disk, and "
                f"{size(free)} is free. Lower --replay_capacity_frames."
            )
