"""Chooses a run's methods, and checks that they fit its other settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.methods import Method, Replay, loading
from scalable_agent_v2.methods.protocol import has_hook, name_of, values_of
from scalable_agent_v2.resolve.agents import agent_class
from scalable_agent_v2.resolve.names import trained_tasks
from scalable_agent_v2.settings.calls import Call
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.settings.method_text import NONE, read_methods, write_methods


class Choice(NamedTuple):
    name: str
    kind: type[Method]
    settings: dict[str, Any]


def with_methods(config: Config, preset: str = "") -> tuple[Config, tuple[Method, ...]]:
    """Returns the config with every setting of its `method` filled in, and all methods that run.

    `preset` has defaults for some methods' settings, written as --method takes them.
    """
    is_sequence = config.level_name == "sequential"
    default = agent_class(config.agent).method_on_sequences if is_sequence else NONE
    choices = choose(config.method or default, config.method_classes)
    defaults = {call.name: call.arguments for call in read_methods(preset.strip() or NONE)}
    for name, _, settings in choices:
        given = {key.lower() for key in settings}
        settings |= {key: x for key, x in defaults.get(name, {}).items() if key not in given}
    unroll = config.unroll_length * config.num_action_repeats
    text, methods = instantiate(choices, max(config.total_environment_frames // 2, unroll))
    methods = tuple(loading.with_companions(methods))
    loading.check_combination(methods)
    for method in methods:
        _check_method(method, config, unroll)
    return _with_modules(config.changed(method=text), methods), methods


def with_replay_setting(text: str, **settings: Any) -> str:
    """Returns the text of --method with these settings for the one of its methods that replays."""
    choices = choose(text, {})
    if not (replaying := [each for each in choices if issubclass(each.kind, Replay)]):
        raise ConfigError(f"--method={text} has no replay. Give one that has, such as clear.")
    if taken := settings.keys() & {key.lower() for key in replaying[0].settings}:
        raise ConfigError(
            f"The study's conditions differ in {taken.pop()}; leave that setting out."
        )
    replaying[0].settings.update(settings)
    return write_methods(Call(each.name, each.settings) for each in choices)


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


def _with_modules(config: Config, methods: tuple[Method, ...]) -> Config:
    """A network has modules only while a method uses them."""
    if not (needed := max((method.num_modules for method in methods), default=0)):
        return config.changed(num_modules=None)
    if config.task_aware == "masks":
        raise ConfigError("A network has modules or --task_aware=masks. Leave out one method.")
    if config.level_name in ("simultaneous", "dmlab30"):
        raise ConfigError(
            f"One module is trained at a time, and {config.level_name} plays all tasks at once. "
            "Choose --level_name=sequential, or another --method."
        )
    tasks = len(trained_tasks(config))  # A few more, since a task may take a module too many.
    return config.with_defaults({"num_modules": needed if tasks <= needed else min(tasks + 2, 256)})


def _check_method(method: Method, config: Config, unroll_frames: int) -> None:
    name, agent = name_of(type(method)), agent_class(config.agent)
    is_former_agem = config.former_rules and name == "agem"  # It needed no boundaries.
    if method.told != "nothing" and config.level_name != "sequential" and not is_former_agem:
        raise ConfigError(
            f"Method {name} is told the {method.told}, so it needs --level_name=sequential."
        )
    if method.task_aware and config.task_aware not in (method.task_aware, "masks"):
        raise ConfigError(f"Method {name} needs a run with --task_aware={method.task_aware}.")
    if method.needs_recent_data and not agent.has_recent_data:
        raise ConfigError(
            f"Method {name} judges by what has just been played, and --agent={config.agent} learns "
            "from a buffer. Choose another --agent or --method."
        )
    if isinstance(method, Replay) and method.replay_ratio and not agent.learns_from_old_data:
        raise ConfigError(
            f"Method {name} replays unrolls, and --agent={config.agent} learns from fresh ones "
            "alone. Choose another --agent, or a method without replay."
        )
    if has_hook(method, "extend_policy") and loading.extension_of(method).explores():
        if method.told != "task" or not method.task_aware:
            raise ConfigError(
                f'Method {name} explores with other heads, so it must declare `told = "task"` and '
                '`task_aware = "heads"`.'
            )
        if not agent.learns_from_old_data:
            raise ConfigError(
                f"Method {name} lets other tasks' heads play, and --agent={config.agent} learns "
                "from its own policy's data alone. Choose another --agent or --method."
            )
    if isinstance(method, Replay) and (method.replay_capacity_frames or 0) < unroll_frames:
        raise ConfigError(
            f"Method {name}: replay_capacity_frames={method.replay_capacity_frames} holds nothing; "
            f"give at least {unroll_frames}."
        )
