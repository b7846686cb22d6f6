"""Chooses a run's methods, from --method or from the flags that are older than it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.methods import Anchor, Method, Modules, Replay, Teacher, loading
from scalable_agent_v2.methods.protocol import name_of, values_of
from scalable_agent_v2.settings.calls import Call
from scalable_agent_v2.settings.config import Config, as_typed
from scalable_agent_v2.settings.method_text import (
    NONE,
    PART_OF_FLAG,
    flag_of,
    method_names,
    method_of,
    read_methods,
    write_methods,
)

_COST_OF_CLONING_A_TEACHER = 0.03


class Choice(NamedTuple):
    name: str
    kind: type[Method]
    settings: dict[str, Any]

    def setting_of(self, flag: str) -> str | None:
        names = (field.name for field in dataclasses.fields(self.kind))  # type: ignore[arg-type]
        return next((name for name in names if flag_of(self.name, name) == flag), None)


def with_methods(config: Config, kind: str) -> tuple[Config, tuple[Method, ...]]:
    """Returns the config with a whole `method` in place of the older flags, and all that run."""
    flags = config.method_flags()
    if config.agent not in ("impala", "a2c", "ppo") and config.method not in (None, NONE):
        raise ConfigError(
            f"--agent={config.agent} takes no --method, which is for impala, ppo and a2c. "
            "Its memory is chosen by --replay."
        )
    if is_left_to_modules(config, kind):
        choices = choose(name_of(Modules), {})
    elif config.method is None:
        choices = choose(method_of(older_defaults(config, kind) | flags), {})
        _refuse_flags_without_effect(flags, choices)
    else:
        choices = with_flags(choose(config.method, config.method_classes), flags)
    unroll = config.unroll_length * config.num_action_repeats
    text, methods = instantiate(choices, max(config.total_environment_frames // 2, unroll))
    methods = tuple(loading.with_companions(methods))
    loading.refuse_misfits(methods)
    for method in methods:
        _refuse_misfit(method, config, unroll)
    return _with_modules(config.changed(method=text, **dict.fromkeys(flags)), methods), methods


def with_needed_network(config: Config) -> Config:
    """Makes the network task-aware if a method needs that, and no flag says otherwise."""
    choices = choose(config.method, config.method_classes) if config.method else []
    needed = {each.kind.task_aware for each in choices}
    chosen = next((name for name in ("masks", "heads") if name in needed), None)
    return config.with_defaults({"task_aware": chosen})


def choose(text: str, known: Mapping[str, type]) -> list[Choice]:
    """Finds each class, and puts those that it needs in front."""
    choices = [
        Choice(*loading.find_class(x.name, known), {**x.arguments}) for x in read_methods(text)
    ]
    waiting = list(choices)
    while waiting:
        for kind in loading.needs_of(waiting.pop().kind):
            if not any(issubclass(each.kind, kind) for each in choices):
                choices.insert(0, Choice(name_of(kind), kind, {}))
                waiting.append(choices[0])
    return choices


def with_flags(choices: list[Choice], flags: Mapping[str, Any]) -> list[Choice]:
    """Each flag sets its own value. A 0 may also say that what was not chosen is off."""
    for flag, value in flags.items():
        owners = [(each, name) for each in choices if (name := each.setting_of(flag))]
        if value and not owners:
            owner = PART_OF_FLAG.get(flag, "ewc" if flag == "ewc_decay" else "clear")
            chosen = method_names(write_methods(Call(each.name, {}) for each in choices))
            raise ConfigError(
                f"--{flag}={as_typed(value)} would have no effect: --method={chosen} has no such "
                f"setting. Leave the flag out, or add {owner} to --method."
            )
        for choice, name in owners:
            choice.settings[name] = value
    return choices


def instantiate(
    choices: list[Choice], capacity_frames: int | None
) -> tuple[str, tuple[Method, ...]]:
    """Also returns their text, with every setting filled in."""
    methods = tuple(loading.instantiate(each.kind, each.settings) for each in choices)
    for method in methods:
        if isinstance(method, Replay) and method.replay_capacity_frames is None:
            method.replay_capacity_frames = capacity_frames
    calls = (Call(x.name, values_of(method)) for x, method in zip(choices, methods, strict=True))
    return write_methods(calls), methods


def older_defaults(config: Config, kind: str) -> dict[str, Any]:
    """Returns what the older flags stand at without --method, which also decides the default."""
    is_sequence = config.level_name == "sequential" and config.agent == "impala"
    flags: dict[str, Any] = {"replay_ratio": Replay.replay_ratio if is_sequence else 0.0}
    if is_left_to_anchor(config, kind):
        return flags | {name: x for name, x in values_of(Anchor()).items() if x is not None}
    flags["teacher_tau"] = Teacher.tau if kind == "minatar" else 0.0
    if (flags | config.method_flags())["teacher_tau"]:
        flags["policy_cloning_cost"] = _COST_OF_CLONING_A_TEACHER
    return flags


def is_left_to_anchor(config: Config, kind: str) -> bool:
    """Flags that say how the policy is cloned mean CLEAR."""
    return (
        (kind, config.level_name, config.agent) == ("minatar", "sequential", "impala")
        and config.replay_ratio not in (0, 1)
        and (config.method, config.teacher_tau, config.policy_cloning_cost) == (None, None, None)
    )


def is_left_to_modules(config: Config, kind: str) -> bool:
    """A flag of Anchor's still means Anchor. So does a torso that modules may not fit."""
    fits = ":" not in config.torso and config.task_aware != "masks"
    return is_left_to_anchor(config, kind) and not config.method_flags() and fits


def _with_modules(config: Config, methods: tuple[Method, ...]) -> Config:
    """A network has modules only while a method tends them."""
    if not (needed := max((method.num_modules for method in methods), default=0)):
        return config.changed(num_modules=None)
    if config.task_aware == "masks":
        raise ConfigError("A network has modules or --task_aware=masks. Leave out one method.")
    if config.level_name in ("simultaneous", "dmlab30"):
        raise ConfigError(
            f"One module is trained at a time, and {config.level_name} plays all tasks at once. "
            "Choose --level_name=sequential, or another --method."
        )
    return config.with_defaults({"num_modules": needed})


def _refuse_flags_without_effect(flags: Mapping[str, Any], choices: list[Choice]) -> None:
    for flag, value in flags.items():
        if value and not any(each.setting_of(flag) for each in choices):
            needed = "--ewc_cost" if flag == "ewc_decay" else "--replay_ratio"
            raise ConfigError(f"--{flag} would have no effect. It needs {needed} above 0.")


def _refuse_misfit(method: Method, config: Config, unroll_frames: int) -> None:
    name = name_of(type(method))
    if method.told != "nothing" and config.level_name != "sequential":
        raise ConfigError(
            f"Method {name} is told the {method.told}, so it needs --level_name=sequential."
        )
    if method.task_aware and config.task_aware not in (method.task_aware, "masks"):
        raise ConfigError(f"Method {name} needs a run with --task_aware={method.task_aware}.")
    if isinstance(method, Replay) and config.agent != "impala":
        raise ConfigError(
            f"Method {name} replays unrolls, and --agent={config.agent} learns from fresh ones "
            "alone. Choose --agent=impala, or a method without replay."
        )
    if isinstance(method, Replay) and (method.replay_capacity_frames or 0) < unroll_frames:
        raise ConfigError(
            f"--replay_capacity_frames={method.replay_capacity_frames} holds nothing; "
            f"give at least {unroll_frames}."
        )
