"""Tries a task's first reset and step, and explains mistakes in its author's terms."""

import contextlib
import dataclasses
import inspect
from typing import Any

import gymnasium
import numpy as np

from scalable_agent_v2.environments import drift, encoding, spaces
from scalable_agent_v2.environments.batches import MASK, Batch, make_batch
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task, reward_scale_of
from scalable_agent_v2.environments.wrappers import layers_of
from scalable_agent_v2.errors import ConfigError

_RESET = "reset(self, *, seed=None, options=None) must return (observation, info)"
_STEP = "step(self, action) must return (observation, reward, terminated, truncated, info)"
_ONE_OBJECT = (
    "Its factory returns the same environment each time, so all copies would play one game. "
    "Create the environment inside the factory."
)


def validate(task: Task, options: EnvironmentOptions) -> tuple[spaces.TaskSpec, str | None]:
    """Returns the task's spec, and any fault that refuses a new run but not a stored one."""
    with contextlib.closing(make_batch(task, options, 1)) as batch:
        spec = spaces.describe(batch.observation_space, batch.action_space)
        spec = dataclasses.replace(
            spec,
            definition=task.definition,
            reward_scale=reward_scale_of(task.definition or task.name),
            attributes=drift.attributes_set(batch.environments[0]) if batch.environments else (),
        )
        # The other engines are known to work, and some take seconds to reset.
        if task.family not in ("gym", "envpool"):
            getattr(task.adapter, "validate", lambda *_: None)(task, options, batch)
            return spec, None
        try:
            spec = _play(batch, spec)
        except Exception:
            _explain_interface(batch.environments[0])
            raise
        if task.family == "gym":
            with contextlib.closing(make_batch(task, options, 2)) as second:
                if _share_an_object([*batch.environments, *second.environments]):
                    return spec, _ONE_OBJECT
        return spec, _misleading_wrapper(batch.environments[0])


def _share_an_object(environments: list[Any]) -> bool:
    games = [x.unwrapped for each in environments for x in getattr(each.unwrapped, "envs", [each])]
    return len({id(getattr(game, "py_environment", game)) for game in games}) < len(games)


def _play(batch: Batch, own: spaces.TaskSpec) -> spaces.TaskSpec:
    observations = batch.reset([0])
    if own.actions.kind != "continuous":
        in_observation = isinstance(batch.observation_space, gymnasium.spaces.Dict)
        if in_observation and MASK in batch.observation_space.spaces:
            own = dataclasses.replace(own, mask="observation")
        elif batch.masks[0] is not None:
            own = dataclasses.replace(own, mask="info")
    spec = spaces.share({"": own}, None, None)
    inputs = encoding.empty_inputs(spec, 1)
    encoding.encode_observations(spec, "", observations, inputs, batch.masks)
    action = np.zeros((1, *spec.actions.shape), spec.actions.dtype)
    if own.mask:
        parts = np.split(inputs[-1][0], np.cumsum(spec.actions.counts)[:-1])
        action.flat[:] = [part.argmax() for part in parts]
    steps = batch.step(encoding.ActionDecoder(own.actions)(action), [1])
    if not own.mask and own.actions.kind != "continuous" and batch.masks[0] is not None:
        raise ConfigError(f"step() puts {MASK} into info, so reset() must too.")
    encoding.encode_observations(spec, "", steps.observations, inputs, batch.masks, steps.is_last)
    return own


def _explain_interface(environment: Any) -> None:
    """Raises if the innermost environment is not Gymnasium's kind. Its wrappers obscure that."""
    if not isinstance(environment, gymnasium.Env) or hasattr(environment, "num_envs"):
        return
    inner = environment.unwrapped
    try:
        inspect.signature(inner.reset).bind(seed=0)
    except TypeError:
        raise ConfigError(f"its reset takes no seed. {_RESET}.") from None
    first: Any = NotImplemented
    stepped: Any = NotImplemented
    with contextlib.suppress(Exception):  # Then the fault is its own, and the caller reports it.
        first = inner.reset(seed=0)
        stepped = inner.step(inner.action_space.sample())
    if first is not NotImplemented and not _is_result(first, 2):
        raise ConfigError(f"{_RESET}, and returned {_outline(first)}.") from None
    if stepped is not NotImplemented and not _is_result(stepped, 5):
        advice = " Gym's `done` is now terminated, or truncated at a time limit."
        advice = advice if isinstance(stepped, tuple) and len(stepped) == 4 else ""
        raise ConfigError(f"{_STEP}, and returned {_outline(stepped)}.{advice}") from None


def _is_result(result: Any, length: int) -> bool:
    is_sequence = isinstance(result, tuple | list) and len(result) == length
    return is_sequence and isinstance(result[-1], dict | None)


def _outline(result: Any) -> str:
    if isinstance(result, tuple):
        return f"({', '.join(type(part).__name__ for part in result)})"
    return "nothing" if result is None else f"one {type(result).__name__}"


def _misleading_wrapper(environment: Any) -> str | None:
    for layer in layers_of(environment):
        names = {kind.__name__ for kind in type(layer).__mro__}
        if "NormalizeObservation" in names and getattr(layer, "update_running_mean", True):
            return (
                "It has the wrapper NormalizeObservation. Each copy keeps statistics of its own, "
                "so evaluation and a saved policy would see other numbers than training. Remove "
                "it: --normalize_observations does this inside the policy."
            )
        if names & {"NormalizeReward", "ClipReward"} and hasattr(environment, "num_envs"):
            return (
                f"Its vector environment has the wrapper {type(layer).__name__}, so returns would "
                "not be raw. Remove it, and give --reward_scale or --reward_clipping."
            )
    return None
