"""Looks at a run's tasks in a worker, to find the spec that they share."""

import contextlib
import dataclasses
import functools
import logging
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from scalable_agent_v2.backend.scopes import having
from scalable_agent_v2.environments import normalization, spaces
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task, require_engine
from scalable_agent_v2.environments.workers import sampling
from scalable_agent_v2.environments.workers.handle import Worker
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve import resources
from scalable_agent_v2.resolve.agents import agent_class
from scalable_agent_v2.resolve.names import (
    evaluated_tasks,
    has_shifted_tasks,
    task_numbers,
    task_of,
    trained_tasks,
)
from scalable_agent_v2.settings.config import Config

_STEPS_FOR_UNITS = 512  # Of each task. They only have to show orders of magnitude.
_log = logging.getLogger(__name__)
_remembered: ContextVar[dict[str, Any] | None] = ContextVar("descriptions", default=None)


@contextlib.contextmanager
def remembering() -> Iterator[None]:
    """Meanwhile each task is looked at once, however many conditions have it."""
    with having(_remembered, {}):
        yield


def find_tasks(config: Config) -> dict[str, Task]:
    """Returns those that are played."""
    tasks = {x: task_of(config, x) for x in (*trained_tasks(config), *evaluated_tasks(config))}
    for task in tasks.values():
        require_engine(task)
    return tasks


def environment_options(config: Config) -> EnvironmentOptions:
    played = {*trained_tasks(config), *evaluated_tasks(config)}
    return EnvironmentOptions(
        config.num_action_repeats,
        config.width,
        config.height,
        config.dataset_path,
        config.level_cache_path,
        shares_network=len(played | {*(config.shared_tasks or ())}) > 1,
        drift_frames=config.drift_frames or 1,
        offset_seed=(config.seed or 0) * has_shifted_tasks(config),
        former_rules=bool(config.former_rules),
        info_keys=config.info_keys or (),
        worker_bytes=resources.worker_bytes(config, len(played)),
    )


@contextlib.contextmanager
def checking_worker(config: Config) -> Iterator[Callable[[], Worker]]:
    """Yields a function that returns the worker, which starts only if it is needed."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def worker() -> Worker:
            started = Worker(
                "the check of the tasks", config.environment_timeout_seconds, threading.Event()
            )
            return stack.enter_context(contextlib.closing(started))

        yield worker


def shared_spec(
    worker: Callable[[], Worker], config: Config, stored: spaces.SharedSpec | None
) -> spaces.SharedSpec | None:
    """Returns None if the tasks no longer give the `stored` network its inputs and actions."""
    described = _describe(worker, config, is_new=stored is None)
    sides = config.height, config.width
    shaping = {*trained_tasks(config), *(config.shared_tasks or ())}
    share = functools.partial(spaces.share, wraps_actions=bool(config.former_rules))
    trained = share({x: own for x, own in described.items() if x in shaping}, *sides)
    if stored is not None and not stored.has_mask:  # A stored network keeps its inputs.
        described = {x: dataclasses.replace(own, mask="") for x, own in described.items()}
    spec = share(described, *sides, images_like=trained)
    if config.is_task_aware:
        spec = spec.with_task_input(task_numbers(config))
    if stored is not None:  # Its images may have the size of a task that is only evaluated.
        views = spec.network_view, share(described, *sides).network_view
        if stored.network_view not in views:
            return None
        tasks = {x: own.in_units_of(stored.tasks.get(x, own)) for x, own in spec.tasks.items()}
        return dataclasses.replace(stored, tasks=tasks)
    if spec.sizes != trained.sizes:
        _log.warning(
            "An evaluation task has more inputs or actions than those that are trained, so the "
            "network is larger. To compare with a run that lacks it, give that --shared_tasks."
        )
    return spec


def with_statistics(
    worker: Callable[[], Worker], config: Config, spec: spaces.SharedSpec
) -> spaces.SharedSpec:
    """Only the first phase's tasks are played, so that nothing is known of the later ones."""
    names = list(dict.fromkeys(config.schedule().phase_at(0).tasks))
    samples = _random_play(worker(), config, spec, names, normalization.RANDOM_STEPS, config.seed)
    of_all = agent_class(config.agent).standardizes_every_input(spec)
    return normalization.with_statistics(
        spec, samples.inputs, of_all=of_all, running=not config.former_rules
    )


def with_units(
    worker: Callable[[], Worker],
    config: Config,
    spec: spaces.SharedSpec,
    known: Mapping[str, spaces.TaskSpec],
) -> spaces.SharedSpec:
    """Gives each task the scales that it needs, or those that it has among the `known`.

    They are part of the task, so the run's seed has no part in them.
    """
    tasks, first_phase = dict(spec.tasks), {*config.schedule().phase_at(0).tasks}
    for name in find_tasks(config):
        if name in known:
            tasks[name] = tasks[name].in_units_of(known[name])
        elif config.rescale_tasks:
            samples = _random_play(worker(), config, spec, [name], _STEPS_FOR_UNITS, seed=0)
            if config.init_from or first_phase != {name}:  # Otherwise the statistics are its own.
                tasks[name] = normalization.with_observation_units(
                    tasks[name], spec, samples.inputs
                )
            if config.reward_clipping == "none":
                largest = samples.largest_reward * config.reward_scale
                tasks[name] = normalization.with_reward_units(tasks[name], spec, largest)
    return dataclasses.replace(spec, tasks=tasks)


def _random_play(
    worker: Worker, config: Config, spec: spaces.SharedSpec, names: list[str], steps: int, seed: int
) -> sampling.Samples:
    tasks, copies = [task_of(config, name) for name in names], config.environments_per_actor
    return sampling.random_play(
        worker, spec, environment_options(config), tasks, steps=steps, copies=copies, seed=seed
    )


def _describe(
    worker: Callable[[], Worker], config: Config, *, is_new: bool
) -> dict[str, spaces.TaskSpec]:
    tasks = find_tasks(config) | {x: task_of(config, x) for x in config.shared_tasks or ()}
    options, described = environment_options(config), {}
    known = {} if (remembered := _remembered.get()) is None else remembered
    for name, task in tasks.items():
        require_engine(task)
        if (key := repr((task, options))) not in known:
            known[key] = worker().describe(task, options)
        described[name], objection = known[key]
        if objection and is_new:
            raise ConfigError(f"Cannot train on {name}. {objection}")
        if objection:
            _log.warning("The results of %s are in doubt. %s", name, objection)
    if any(task.family == "dmlab" for task in tasks.values()) and not shutil.which("zip"):
        _log.warning("DeepMind Lab cannot compile a map without the program zip. Install it.")
    return described
