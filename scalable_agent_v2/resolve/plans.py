"""Turns the settings that a user gave into a whole, checked plan. It writes nothing."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scalable_agent_v2.environments import spaces
from scalable_agent_v2.environments.tasks import (
    EnvironmentOptions,
    Task,
)
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.methods import Method, Replay, loading
from scalable_agent_v2.resolve import (
    branching,
    conflicts,
    defaults,
    inspection,
    presets,
    resources,
)
from scalable_agent_v2.resolve.methods import with_methods, with_needed_network
from scalable_agent_v2.resolve.names import (
    default_logdir,
    suite_of,
    tidy_names,
    with_held_out_tasks,
    with_tasks,
)
from scalable_agent_v2.resolve.resuming import continue_run, refuse_rewriting
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.settings.schedules import Schedule
from scalable_agent_v2.storage import points
from scalable_agent_v2.storage.folder import RunFolder

_INHERITED_WITH_WEIGHTS = """
    hidden_size hidden_layers filters_scale layer_norm vector_hidden_size num_modules
    normalize_observations log_std_rate
"""


@dataclasses.dataclass(frozen=True)
class Plan:
    config: Config  # With every default filled in.
    tasks: Mapping[str, Task]  # Trained or only evaluated.
    spec: spaces.SharedSpec
    folder: RunFolder
    methods: tuple[Method, ...] = ()  # Not built yet. Only a plan for learning has them.
    branched_at: int = 0  # The frame that it took over from --branch_from.

    @functools.cached_property
    def task_places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.tasks)}

    @functools.cached_property
    def schedule(self) -> Schedule:
        return Schedule.of(self.config)

    @functools.cached_property
    def options(self) -> EnvironmentOptions:
        return inspection.environment_options(self.config)

    @property
    def replay(self) -> Replay | None:
        return next((each for each in self.methods if isinstance(each, Replay)), None)

    @property
    def replay_ratio(self) -> float:
        return self.replay.replay_ratio if self.replay else 0.0

    @property
    def told(self) -> str:
        return "task" if self.config.is_task_aware else loading.most_told(self.methods)

    @functools.cached_property
    def method_sources(self) -> dict[str, str]:
        return loading.source_digests(self.methods)

    def write_config(self, hardware: Mapping[str, Any] | None = None) -> None:
        facts: dict[str, Any] = {"told": self.told} | (
            {"branched_at": self.branched_at} if self.branched_at else {}
        )
        if hardware:
            is_auto = self.config.precision == "auto"
            facts |= {"precision": hardware["precision"]} if is_auto else {}
            facts["hardware"] = {**hardware, "chose_precision": is_auto}
        self.folder.write_config(self.config, self.spec, facts, self.method_sources)


def make_plan(given: Config, *, learns: bool = True) -> Plan:
    """Settings come from `given`, then from the run folder if it has a run, then from presets.

    A stored run that only acts needs none of its methods' code.
    """
    given = tidy_names(given)
    folder = RunFolder(Path(given.logdir or default_logdir(given)))
    if not folder.has_run():
        return _new_plan(given, folder, measures=True)
    _require_factories(given, folder)
    config = continue_run(given, stored := folder.read_config(), folder)
    if learns:
        refuse_rewriting(config, stored, folder)
    plan = _plan(given, config, folder, folder.read_spec(), learns=learns)
    return dataclasses.replace(plan, branched_at=folder.read_document().get("branched_at", 0))


def resolve(given: Config) -> Plan:
    """Returns the plan of a new run, whatever its folder holds, and without statistics."""
    given = tidy_names(given)
    return _new_plan(given, RunFolder(Path(given.logdir or "runs")), measures=False)


def plan_for_actor(resolved: Config, spec: spaces.SharedSpec) -> Plan:
    """Takes the learner's settings as they are, and checks that this host's tasks are the same."""
    tasks = inspection.find_tasks(resolved)
    with inspection.looking(resolved) as worker:
        if inspection.shared_spec(worker, resolved, spec) is None:
            raise ConfigError("The tasks have other spaces here than on the learner's host.")
    return Plan(resolved, tasks, spec, RunFolder(Path(resolved.logdir)))


def _new_plan(given: Config, folder: RunFolder, *, measures: bool) -> Plan:
    if not given.branch_from:
        plan = _plan(given, given, folder, measures=measures)
    else:
        _require_factories(given, parent := branching.parent_of(given))
        config, point = branching.inherit(given)
        plan = _plan(given, config, folder, parent.read_spec())
        plan = dataclasses.replace(plan, branched_at=point.frames)
        branching.refuse_other_unrolls(plan.config)
    conflicts.refuse_untrained_tasks(plan.config)
    return plan


def _require_factories(given: Config, stored: RunFolder) -> None:
    if missing := set(stored.read_document()["python_factories"]) - set(given.factories):
        raise ConfigError(
            f"A Python function made the task {missing.pop()}. Give it in the Config again, or "
            "play it with load_policy(). The command line can reach tasks that are named module:Id."
        )


def _plan(
    given: Config,
    config: Config,
    folder: RunFolder,
    stored: spaces.SharedSpec | None = None,
    *,
    learns: bool = True,
    measures: bool = False,
) -> Plan:
    config = with_tasks(config.with_defaults({"agent": "impala", "logdir": str(folder.path)}))
    config = config if stored else with_held_out_tasks(config)
    conflicts.refuse_other_agents_flags(given, config.agent)
    config = config if stored else with_needed_network(config)
    tasks, kind = inspection.find_tasks(config), suite_of(config)
    if stored and not config.width and "width" in presets.BY_KIND.get(kind or "", {}):
        kind = None  # In format 1, a foreign evaluation task took the suite's preset away.
    needed_by_engines = ("num_action_repeats", "width", "height", "environment_timeout_seconds")
    early = presets.COMMON | presets.BY_KIND.get(kind or "", {})
    config = config.with_defaults({key: early.get(key) for key in needed_by_engines})
    with inspection.looking(config) as worker:
        if (spec := inspection.shared_spec(worker, config, stored)) is None:
            raise ConfigError(
                f"The tasks' spaces have changed since {folder.path} was trained. "
                "Restore the environments, or choose another --logdir."
            )
        conflicts.refuse_other_actions(config.agent, spec)
        if config.init_from and stored is None:
            config, spec = _with_source_network(config, spec, RunFolder(Path(config.init_from)))
        kind = kind or defaults.kind_of_spaces(spec)
        config = defaults.fill_in(config, kind, spec)
        config, methods = with_methods(config) if learns else (config, ())
        conflicts.refuse_unused(given, config, spec)
        conflicts.refuse_cluster_misfits(config)
        conflicts.refuse_misfits(config, spec)
        resources.refuse_too_large(config, spec, tasks, folder.path, is_new=stored is None)
        if config.init_from and stored is None:
            conflicts.refuse_other_network(config, RunFolder(Path(config.init_from)))
        elif measures and config.normalize_observations:
            spec = inspection.with_statistics(worker, config, spec)
    return Plan(config, tasks, spec, folder, methods)


def _with_source_network(
    config: Config, spec: spaces.SharedSpec, source: RunFolder
) -> tuple[Config, spaces.SharedSpec]:
    """Weights from another run come with the statistics and scales that they were trained on."""
    if not source.has_run():
        raise ConfigError(f"--init_from={source.path} holds no run. Give a run's folder.")
    theirs, settings = source.read_spec(), source.read_config()
    if config.checkpoint:
        points.find(source, config.checkpoint)
    if (spec.observed, spec.actions) != (theirs.observed, theirs.actions):
        raise ConfigError(
            f"--init_from={source.path} has a network for {theirs.network_view}, but these tasks "
            f"need {spec.network_view}. Name the same tasks in both runs; --shared_tasks adds one "
            "without playing it."
        )
    ours, told = ({x: own.number for x, own in each.tasks.items()} for each in (spec, theirs))
    if spec.task_place != theirs.task_place or (config.is_task_aware and ours != told):
        raise ConfigError(
            f"--init_from={source.path} needs --task_aware={settings.task_aware or 'none'}, and "
            "with a task-aware network the same tasks in the same order."
        )
    inherited = {name: getattr(settings, name) for name in _INHERITED_WITH_WEIGHTS.split()}
    inputs = (*theirs.observed, *spec.inputs[len(spec.observed) :])
    return config.with_defaults(inherited), dataclasses.replace(spec, inputs=inputs)
