"""Fills in a run's settings from the presets. A setting that is given always wins."""

import math
from typing import Any

from scalable_agent_v2.backend import startup
from scalable_agent_v2.cluster.layout import this_host
from scalable_agent_v2.environments.normalization import is_normalizable
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.environments.tasks import Task
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve import presets
from scalable_agent_v2.settings.config import FIELDS, Config
from scalable_agent_v2.settings.parsers import AGENTS

_MANY = 8  # With as many environments a task, one more or less hardly matters.


def episodes(config: Config, task: Task, occasion: str) -> int:
    """Returns how many of a task an evaluation plays, on one of `presets.OCCASIONS`."""
    keys = f"{task.family}/{task.level}", task.family, ""
    counts = next(presets.EPISODES[key] for key in keys if key in presets.EPISODES)
    usual = counts[presets.OCCASIONS.index(occasion)]
    if occasion == "last":
        return config.test_num_episodes or max(usual, config.evaluation_episodes or 0)
    return config.evaluation_episodes or usual


def kind_of_spaces(spec: SharedSpec) -> str:
    """Names the kind of tasks that belong to no one suite."""
    if any(each.kind == "image" for each in spec.inputs):
        return "images"
    return "continuous" if spec.actions.kind == "continuous" else "discrete"


def _automatic_torso(spec: SharedSpec) -> str:
    sides = [min(each.shape[:2]) for each in spec.inputs if each.kind == "image"]
    if not sides:
        return "mlp"
    return "nature" if min(sides) >= 36 else "shallow" if min(sides) >= 20 else "small"


def fill_in(config: Config, kind: str, spec: SharedSpec) -> Config:
    """Gives a value to each setting that the run uses and that has none."""
    defaults, is_free = (
        presets.COMMON | presets.BY_KIND[kind],
        config.environments_per_actor is None,
    )
    for key in (config.agent, f"{config.agent} {kind}", f"{config.agent} {config.level_name}"):
        defaults |= presets.BY_AGENT.get(key, {})
    defaults |= presets.BY_REPLAY.get(config.replay, {})
    cycles = defaults.pop("cycles", 2)
    environments = defaults.pop("environments", None)
    torso = defaults.pop("torso", _automatic_torso(spec))
    if config.torso in (None, "auto"):
        config = config.changed(torso=torso)
    defaults = _with_torso(defaults, config, spec)
    defaults |= presets.BY_PART.get(f"{config.agent} {kind} {config.torso}", {})
    defaults = _with_schedule(defaults, config, cycles)
    is_of_a_list = config.level_name in ("sequential", "simultaneous") or config.shared_tasks
    if is_of_a_list:
        defaults |= presets.FOR_A_LIST_BY_AGENT.get(f"{config.agent} {kind}", {})
    config = config.with_defaults(defaults)

    later = dict(presets.OPTIMIZERS[config.optimizer])
    later |= presets.BY_PART.get(f"{config.agent} {kind} {config.optimizer}", {})
    if kind_of_spaces(spec) == "images":
        later |= presets.FOR_IMAGES
    if any(map(is_normalizable, spec.inputs)):
        later |= presets.FOR_VECTORS
    if spec.actions.kind == "continuous":
        later |= presets.FOR_GAUSSIANS
    if config.optimizer == "muon" and spec.has_wide_ends:
        later |= presets.FOR_MUON_ON_WIDE_ENDS
    if environments is not None:
        actors = 1
        if config.agent == "impala":
            # MinAtar's steps are cheap beside the calls that carry them, so it wants few actors.
            cores = startup.usable_cores() // (2 if kind == "minatar" else 1)
            actors = config.num_actors or max(1, min(cores, 8))
        elif config.level_name == "simultaneous":
            environments += -environments % math.lcm(len(config.tasks), config.minibatches or 1)
        # Hosts share them too: more environments for one batch would mean a longer policy lag.
        each = -(-environments // (actors * this_host(config).of))
        later |= {"num_actors": actors, "environments_per_actor": each}
    config = config.with_defaults(later)
    if is_free and config.level_name == "sequential":
        fitting = max(min(config.frames_per_task) // frames_in_a_turn(config, 1), 1)
        fitting = max(fitting - fitting % (config.minibatches or 1), config.minibatches or 1)
        return config.changed(environments_per_actor=min(config.environments_per_actor, fitting))
    return _with_even_shares(config) if is_free and config.agent == "impala" else config


def _with_torso(defaults: dict[str, Any], config: Config, spec: SharedSpec) -> dict[str, Any]:
    """Leaves out the settings that would shape nothing, as beside a user's own torso."""
    has_second_torso = spec.has_vectors_beside_images(config.agent)
    if has_second_torso:
        defaults = defaults | {"vector_hidden_size": config.hidden_size or defaults["hidden_size"]}
    if config.torso in presets.BY_TORSO:
        return defaults | presets.BY_TORSO[config.torso]
    return defaults | {"hidden_size": None} | ({} if has_second_torso else {"layer_norm": None})


def frames_in_a_turn(config: Config, environments: int) -> int:
    """An actor changes its task only between turns, so a shorter phase could be skipped."""
    return environments * config.unroll_length * config.num_action_repeats * this_host(config).of


def _with_even_shares(config: Config) -> Config:
    """Tasks that are played at once need equal numbers of environments, unless each has many."""
    actors, each, tasks = config.num_actors, config.environments_per_actor, len(config.tasks)
    if actors * each >= _MANY * tasks:
        return config
    step = tasks // math.gcd(actors, tasks)
    return config.changed(environments_per_actor=-(-each // step) * step)


def defaults_of(name: str) -> dict[str, Any]:
    """Returns a setting's defaults by the case that each is for. "" is every other case."""
    usual = presets.COMMON | presets.FOR_IMAGES | presets.FOR_VECTORS | presets.FOR_GAUSSIANS
    usual |= presets.FOR_MUON_ON_WIDE_ENDS
    tables = {"": usual | presets.FOR_ONE_TASK | {"torso": "auto"}} | presets.BY_KIND
    tables |= presets.BY_AGENT | presets.OPTIMIZERS | presets.BY_REPLAY | presets.BY_TORSO
    tables |= presets.BY_PART
    tables["a list of tasks"] = presets.FOR_A_LIST
    tables |= {f"{case}, on a list": own for case, own in presets.FOR_A_LIST_BY_AGENT.items()}
    names = (name, "environments") if name == "environments_per_actor" else (name,)
    found = {case: own[x] for case, own in tables.items() for x in names if own.get(x) is not None}
    return {
        case: value
        for case, value in found.items()
        if case.partition(" ")[0] not in set(AGENTS) - set(FIELDS[name].metadata["agents"])
    }


def _with_schedule(defaults: dict[str, Any], config: Config, cycles: int) -> dict[str, Any]:
    if config.level_name not in ("sequential", "simultaneous"):
        unevaluated = {"evaluations_per_phase": 0} if config.level_name == "dmlab30" else {}
        return defaults | presets.FOR_ONE_TASK | unevaluated
    # Both kinds of list share one preset, since each is the other's control.
    lengths = config.frames_per_task or (defaults["frames_per_task"],)
    if len(lengths) not in (1, len(config.tasks)):
        raise ConfigError(
            f"--frames_per_task has {len(lengths)} numbers for {len(config.tasks)} tasks; "
            "give one number, or one for each task."
        )
    cycle = sum(lengths) * len(config.tasks) // len(lengths)
    return defaults | {
        "total_environment_frames": cycles * cycle + lengths[0] * bool(config.probe_task),
        **presets.FOR_A_LIST,
        "probe_after_phases": len(config.tasks) if config.probe_task else None,
    }
