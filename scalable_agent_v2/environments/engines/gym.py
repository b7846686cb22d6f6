"""Any Gymnasium environment or vector environment, by id or by factory."""

import importlib
import inspect
import sys
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import SyncVectorEnv

from scalable_agent_v2.environments.lives import with_whole_games
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.wrappers import repeat_actions, with_raw_rewards
from scalable_agent_v2.errors import ConfigError

_OF_GYMNASIUM = ("max_episode_steps", "render_mode")  # `gymnasium.make` takes them itself.


def make(task: Task, options: EnvironmentOptions, render: bool = False, size: int = 1) -> Any:
    """A vector environment gets `size` copies if it takes `num_envs`."""
    if factory := _factory_of(task):
        sized = {"num_envs": size} if "num_envs" in inspect.signature(factory).parameters else {}
        environment = factory(**sized | dict(task.kwargs))
    else:
        kwargs = {"render_mode": "rgb_array", **task.kwargs} if render else task.kwargs
        if (registered := _registration_of(task)).entry_point is None:
            environment = gymnasium.make_vec(registered, **{"num_envs": size, **kwargs})
        else:
            environment = gymnasium.make(registered, disable_env_checker=True, **kwargs)
    if isinstance(environment, gymnasium.vector.VectorEnv):
        if options.num_action_repeats > 1:
            raise ConfigError("a vector environment cannot repeat actions; --num_action_repeats=1.")
        if isinstance(inner := environment.unwrapped, SyncVectorEnv) and not options.former_rules:
            inner.envs[:] = map(with_whole_games, inner.envs)
        return environment
    if "tf_agents" in sys.modules and not isinstance(environment, gymnasium.Env):
        from scalable_agent_v2.environments.engines.tf_agents import FromPyEnvironment

        environment = FromPyEnvironment(environment)
    if not isinstance(environment, gymnasium.Env):
        hint = f" Name it gymnax/{task.level}." if hasattr(environment, "default_params") else ""
        raise TypeError(f"Got a {type(environment).__name__}, which is not a gymnasium.Env.{hint}")
    environment = environment if options.former_rules else with_whole_games(environment)
    return repeat_actions(with_raw_rewards(environment), options.num_action_repeats)


def parameters_of(task: Task) -> dict[str, inspect.Parameter]:
    """Returns the arguments that the task's maker takes."""
    if factory := _factory_of(task):
        return dict(inspect.signature(factory).parameters)
    maker = (registered := _registration_of(task)).entry_point or registered.vector_entry_point
    maker = load_env_creator(maker) if isinstance(maker, str) else maker
    extra = {x: inspect.Parameter(x, inspect.Parameter.KEYWORD_ONLY) for x in _OF_GYMNASIUM}
    return extra | dict(inspect.signature(maker).parameters)


def _factory_of(task: Task) -> Any:
    module, _, name = task.level.rpartition(":")
    if task.factory is not None or not module:
        return task.factory
    factory = getattr(importlib.import_module(module), name, None)
    return factory if callable(factory) else None


def _registration_of(task: Task) -> Any:
    """Its module has been imported by now. An id without a version means the latest."""
    name = task.level.rpartition(":")[2]
    if task.registration is None and name not in gymnasium.registry:
        versions = [x for x in gymnasium.registry.values() if x.id.rpartition("-v")[0] == name]
        if versions:
            return max(versions, key=lambda each: each.version or 0)
    return task.registration or gymnasium.spec(name)
