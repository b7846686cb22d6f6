"""The built-in studies. Each turns the flags given beside it into named conditions."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from scalable_agent_v2.config import Config
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.planning import resolve
from scalable_agent_v2.report.collect import SEPARATE, SIMULTANEOUS

Flags = dict[str, Any]


class Condition(NamedTuple):
    name: str  # Conditions that share one are reported as one.
    flags: Flags  # None takes away a flag that was given for the whole study.


class Study(NamedTuple):
    shared: Flags
    conditions: Callable[[Config], list[Condition]]  # Takes `shared` with the given flags on top.


def named(conditions: dict[str, Flags]) -> Callable[[Config], list[Condition]]:
    return lambda _: list(itertools.starmap(Condition, conditions.items()))


def _forgetting(base: Config) -> list[Condition]:
    run = resolve(base).config
    tasks = list(dict.fromkeys(run.tasks))
    frames = max(run.total_environment_frames // len(tasks), 1)
    phases = max(round(frames / run.frames_per_task[0]), 1)
    alone = {
        **dict.fromkeys(("tasks", "frames_per_task", "evaluation_tasks", "replay_ratio")),
        "total_environment_frames": frames,
        "learning_rate_schedule": run.learning_rate_schedule,
        "evaluations_per_phase": run.evaluations_per_phase * phases,
    }
    return [
        *(Condition(SEPARATE, {**alone, "level_name": task}) for task in tasks),
        Condition(SIMULTANEOUS, {"level_name": "simultaneous", "replay_ratio": 0}),
        Condition("sequential", {"replay_ratio": 0}),
        Condition("CLEAR", {}),
        Condition("CLEAR without cloning", {"policy_cloning_cost": 0, "value_cloning_cost": 0}),
    ]


def _capacity(base: Config) -> list[Condition]:
    run = resolve(base).config
    least = run.unroll_length * run.num_action_repeats
    return [
        Condition(
            f"1/{divisor} of the run",
            {"replay_capacity_frames": max(run.total_environment_frames // divisor, least)},
        )
        for divisor in (2, 20, 200)
    ]


def _probe(base: Config) -> list[Condition]:
    run = resolve(base).config
    if not base.probe_task and not all(task.startswith("minatar/") for task in run.tasks):
        raise ConfigError("With these tasks, the probe study needs --probe_task.")
    probe, count = base.probe_task or "minatar/asterix", len(run.tasks)
    places = {"early": 1, "middle": count, "late": 2 * count - 1}
    return [Condition(x, {"probe_task": probe, "probe_after_phases": n}) for x, n in places.items()]


def _orders(base: Config) -> list[Condition]:
    tasks = resolve(base).config.tasks
    if len(tasks) > 5:
        raise ConfigError(f"{len(tasks)} tasks have too many orders; give at most five.")
    return [
        Condition(" > ".join(task.rpartition("/")[2] for task in order), {"tasks": order})
        for order in itertools.permutations(tasks)
    ]


_SEQUENCE: Flags = {"level_name": "sequential"}
STUDIES = {
    "forgetting": Study(_SEQUENCE, _forgetting),
    "ratios": Study(
        _SEQUENCE, named({f"{100 - x}-{x}": {"replay_ratio": x / 100} for x in (0, 25, 50, 100)})
    ),
    "capacity": Study(_SEQUENCE, _capacity),
    "probe": Study(_SEQUENCE, _probe),
    "methods": Study(
        _SEQUENCE,
        named(
            {
                "CLEAR": {},
                "CLEAR with a slow target": {"target_tau": 0.05},
                "online EWC": {"replay_ratio": 0, "ewc_cost": 1.0},
            }
        ),
    ),
    "orders": Study(_SEQUENCE, _orders),
}
