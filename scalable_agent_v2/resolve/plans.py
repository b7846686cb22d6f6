"""Turns the settings that a user gave into a whole, checked plan. It writes nothing."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scalable_agent_v2.environments import spaces
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve import (
    branching,
    conflicts,
    defaults,
    identity,
    inspection,
    presets,
    resources,
)
from scalable_agent_v2.resolve.agents import agent_class, taken_by
from scalable_agent_v2.resolve.experiment import Experiment, policy_methods
from scalable_agent_v2.resolve.methods import with_methods, with_needed_network
from scalable_agent_v2.resolve.names import (
    evaluated_tasks,
    suite_of,
    tidy_names,
    trained_tasks,
    with_agent,
    with_held_out_tasks,
    with_tasks,
)
from scalable_agent_v2.resolve.resuming import continue_run, refuse_rewriting
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.storage import points
from scalable_agent_v2.storage.folder import RunFolder

_INHERITED_WITH_WEIGHTS = """
    hidden_size hidden_layers filters_scale layer_norm vector_hidden_size num_modules
    normalize_observations log_std_rate value_torso leaky_slope bounded_first_layer
"""
_log = logging.getLogger(__name__)


def make_plan(given: Config, *, learns: bool = True) -> Experiment:
    """Settings come from `given`, then from the run folder if it has a run, then from presets.

    A stored run that only acts needs the code of only those methods that extend its policy.
    """
    given = tidy_names(given)
    folder = RunFolder(Path(given.logdir or identity.default_logdir(given)))
    if not folder.has_run():
        return _with_origin(_new_plan(given, folder, measures=True))
    _require_factories(given, folder)
    config = continue_run(given, stored := folder.read_config(), folder)
    if learns:
        refuse_rewriting(config, stored, folder)
    plan = _plan(given, config, folder, folder.read_spec(), learns=learns)
    record = {**plan.record, **identity.history(plan.config, folder, learns=learns)}
    branched_at = folder.read_document().get("branched_at", 0)
    plan = dataclasses.replace(plan, record=record, branched_at=branched_at)
    return _with_origin(plan) if learns and not folder.saved_frames() else plan


def resolve(given: Config) -> Experiment:
    """Returns the plan of a new run, whatever its folder holds, and without statistics."""
    given = tidy_names(given)
    return _new_plan(given, RunFolder(Path(given.logdir or "runs")), measures=False)


def plan_for_actor(
    resolved: Config, spec: spaces.SharedSpec, record: Mapping[str, Any]
) -> Experiment:
    """Takes the learner's settings as they are, and checks that this host's tasks are the same."""
    with inspection.checking_worker(resolved) as worker:
        if inspection.shared_spec(worker, resolved, spec) is None:
            raise ConfigError("The tasks have other spaces here than on the learner's host.")
    return Experiment.of(resolved, spec, policy_methods(record, resolved))


def _with_origin(plan: Experiment) -> Experiment:
    origin = branching.origin_of(plan.config, plan.branched_at)
    if origin and origin.folder.read_config().num_modules and not plan.config.num_modules:
        _log.warning(
            "%s has modules, and this run takes only the one that was trained last. "
            "To take all, add modules to --method.",
            origin.folder.path,
        )
    return dataclasses.replace(plan, origin=origin)


def _new_plan(given: Config, folder: RunFolder, *, measures: bool) -> Experiment:
    if not given.branch_from:
        plan = _plan(given, given, folder, measures=measures)
    else:
        _require_factories(given, parent := branching.parent_of(given))
        config, point = branching.inherit(given)
        plan = _plan(given, config, folder, parent.read_spec())
        plan = dataclasses.replace(plan, branched_at=point.frames)
        branching.refuse_other_unrolls(plan.config)
    conflicts.refuse_untrained_tasks(plan.config)
    record = {**plan.record, "sources": identity.sources_of(plan.config)}
    return dataclasses.replace(plan, record=record)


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
) -> Experiment:
    config = with_agent(with_tasks(config.with_defaults({"logdir": str(folder.path)})))
    config = config if stored else with_held_out_tasks(config)
    conflicts.refuse_other_agents_flags(given, config.agent)
    config = config if stored else with_needed_network(config)
    tasks, kind = inspection.find_tasks(config), suite_of(config)
    early = presets.defaults_for(
        agent := agent_class(config.agent), kind=[kind], level=[config.level_name]
    )
    if stored and not config.width and "width" in early:  # It was made without the suite's preset.
        kind, early = None, presets.defaults_for(agent)
    needed_by_engines = ["num_action_repeats", "width", "height", "environment_timeout_seconds"]
    needed_by_engines += ["task_aware"]
    config = config.with_defaults({key: early.get(key) for key in needed_by_engines})
    with inspection.checking_worker(config) as worker:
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
        if drifts := any(task.drifts for task in tasks.values()):
            config = config.with_defaults({"drift_frames": config.total_environment_frames})
        if learns:
            config, methods = with_methods(config, early.get("method_settings", ""))
        else:
            methods = tuple(policy_methods(folder.read_document(), config))
        conflicts.refuse_unused(given, config, spec, drifts=drifts)
        conflicts.check_cluster(config)
        conflicts.check_compatibility(config, spec)
        resources.refuse_too_large(config, spec, tasks, folder.path, is_new=stored is None)
        if stored is None:
            conflicts.refuse_other_network(config)
            spec = _measured(worker, config, spec) if measures else spec
    return Experiment.of(config, spec, methods)


def _measured(worker: Any, config: Config, spec: spaces.SharedSpec) -> spaces.SharedSpec:
    known = {}
    if config.init_from:
        theirs = (source := RunFolder(Path(config.init_from))).read_config()
        played = {*trained_tasks(theirs), *evaluated_tasks(theirs)}
        known = {
            name: own
            for name, own in source.read_spec().tasks.items()
            if name in played and own.definition == config.definitions.get(name, "")
        }
    elif config.normalize_observations:
        spec = inspection.with_statistics(worker, config, spec)
    return inspection.with_units(worker, config, spec, known)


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
    our_numbers, numbers = (
        {x: own.number for x, own in each.tasks.items()} for each in (spec, theirs)
    )
    if spec.task_place != theirs.task_place or (config.is_task_aware and our_numbers != numbers):
        raise ConfigError(
            f"--init_from={source.path} needs --task_aware={settings.task_aware or 'none'}, and "
            "with a task-aware network the same tasks in the same order."
        )
    inherited = {name: getattr(settings, name) for name in _INHERITED_WITH_WEIGHTS.split()}
    inputs = (*theirs.observed, *spec.inputs[len(spec.observed) :])
    inherited = taken_by(agent_class(config.agent), inherited)
    return config.with_defaults(inherited), dataclasses.replace(spec, inputs=inputs)
