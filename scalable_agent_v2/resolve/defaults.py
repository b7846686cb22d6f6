"""Fills in a run's settings from the presets. A setting that is given always wins."""

import functools
import math
from typing import Any

from scalable_agent_v2.backend import startup
from scalable_agent_v2.cluster.layout import this_host
from scalable_agent_v2.environments.normalization import is_normalizable
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.environments.tasks import Task
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve import presets
from scalable_agent_v2.resolve.agents import agent_class, taken_by
from scalable_agent_v2.settings.config import LISTS_OF_TASKS, Config

_MANY = 8  # With as many environments a task, one more or less hardly matters.


def episodes(config: Config, task: Task) -> dict[str, int]:
    """Returns how many of a task an evaluation plays, on each occasion."""
    keys, table = (f"{task.family}/{task.level}".lower(), task.suite, "other"), presets.episodes()
    ordinary, boundary, last = next(table[key] for key in keys if key in table)
    given = config.evaluation_episodes or 0
    last = config.test_num_episodes or max(last, given)
    return {"ordinary": given or ordinary, "boundary": given or boundary, "last": last}


def kind_of_spaces(spec: SharedSpec) -> str:
    """Names the kind of tasks that belong to no one suite."""
    if "image" in spec.kinds:
        return "images"
    return "continuous" if spec.actions.kind == "continuous" else "discrete"


def fill_in(config: Config, kind: str, spec: SharedSpec) -> Config:
    """Gives a value to each setting that the run uses and that has none."""
    agent, has = agent_class(config.agent), _features(config, spec)
    kinds = [kind, kind_of_spaces(spec)] if kind == "shifted" else [kind]  # Any task can be.
    lookup = functools.partial(
        presets.defaults_for, agent, kind=kinds, level=[config.level_name], has=has
    )
    first = lookup()  # The other defaults depend on these three.
    torso = first.get("torso", _automatic_torso(spec))
    config = config.changed(torso=torso) if config.torso in (None, "auto") else config
    parts = {name: [getattr(config, name) or first.get(name)] for name in ("optimizer", "replay")}
    defaults = lookup(torso=[config.torso], **parts)
    if (config.core or defaults["core"]) == "lstm":
        defaults["value_torso"] = "shared"  # So that the value has the memory too.
    if agent.has_mlp_beside_torso(spec):
        defaults["vector_hidden_size"] = config.hidden_size or lookup(torso=["mlp"])["hidden_size"]
    elif ":" in config.torso:
        del defaults["layer_norm"]  # It would shape nothing.
    environments, is_free = defaults.pop("environments", None), not config.environments_per_actor
    defaults.pop("method_settings", None)
    defaults |= _length_of_run(config, defaults["frames_per_task"], defaults.pop("cycles"))
    config = config.with_defaults(taken_by(agent, defaults))
    if environments is not None:
        config = _with_environments(config, environments, kind)
    if is_free and config.level_name == "sequential":
        fitting = max(min(config.frames_per_task) // frames_in_a_turn(config, 1), 1)
        step = environments_for_minibatches(config)
        fitting = max(fitting - fitting % step, step)
        return config.changed(environments_per_actor=min(config.environments_per_actor, fitting))
    return _with_even_shares(config) if is_free and agent.has_actors else config


def frames_in_a_turn(config: Config, environments: int) -> int:
    """An actor changes its task only between turns, so a shorter phase could be skipped."""
    hosts = this_host(config.strategy).of
    return environments * config.unroll_length * config.num_action_repeats * hosts


def environments_for_minibatches(config: Config) -> int:
    """Returns the fewest environments whose round can be cut into equal minibatches."""
    minibatches = config.minibatches or 1
    shuffles_steps = getattr(agent_class(config.agent), "shuffles_steps", False)
    rows_of_each = config.unroll_length if shuffles_steps and config.core != "lstm" else 1
    return minibatches // math.gcd(minibatches, rows_of_each)


def _features(config: Config, spec: SharedSpec) -> list[str]:
    found = {
        "images": "image" in spec.kinds,
        "float_vectors": any(map(is_normalizable, spec.inputs)),
        "continuous_actions": spec.actions.kind == "continuous",
        "wide_ends": spec.has_wide_ends,
        "other_tasks": config.level_name in LISTS_OF_TASKS or config.shared_tasks,
    }
    return [name for name, holds in found.items() if holds]


def _automatic_torso(spec: SharedSpec) -> str:
    sides = [min(each.shape[:2]) for each in spec.inputs if each.kind == "image"]
    if not sides:
        return "mlp"
    return "nature" if min(sides) >= 36 else "shallow" if min(sides) >= 20 else "small"


def _with_environments(config: Config, environments: int, kind: str) -> Config:
    """Shares them among the actors."""
    actors = 1
    if agent_class(config.agent).has_actors:
        # MinAtar's steps are cheap beside the calls that carry them, so it wants few actors.
        cores = startup.usable_cores() // (2 if kind == "minatar" else 1)
        config = config.with_defaults({"num_actors": max(1, min(cores, 8))})
        actors = config.num_actors
    else:
        at_once = len(config.tasks) if config.level_name == "simultaneous" else 1
        environments += -environments % math.lcm(at_once, environments_for_minibatches(config))
    # Hosts share them too: more environments for one batch would mean a longer policy lag.
    each = -(-environments // (actors * this_host(config.strategy).of))
    return config.with_defaults({"environments_per_actor": each})


def _with_even_shares(config: Config) -> Config:
    """Tasks that are played at once need equal numbers of environments, unless each has many."""
    actors, each, tasks = config.num_actors, config.environments_per_actor, len(config.tasks)
    if actors * each >= _MANY * tasks:
        return config
    step = tasks // math.gcd(actors, tasks)
    return config.changed(environments_per_actor=-(-each // step) * step)


def _length_of_run(config: Config, usual_phase: int, cycles: int) -> dict[str, Any]:
    """A sequence and simultaneous training have one length, since each is the other's control."""
    if config.level_name not in LISTS_OF_TASKS:
        return {"frames_per_task": None}
    lengths = config.frames_per_task or (usual_phase,)
    if len(lengths) not in (1, len(config.tasks)):
        raise ConfigError(
            f"--frames_per_task has {len(lengths)} numbers for {len(config.tasks)} tasks; "
            "give one number, or one for each task."
        )
    cycle = sum(lengths) * len(config.tasks) // len(lengths)
    return {
        "total_environment_frames": cycles * cycle + lengths[0] * bool(config.probe_task),
        "probe_after_phases": len(config.tasks) if config.probe_task else None,
    }
