"""What goes around a Gymnasium environment, and what must be known of the user's own wrappers."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

BONUS = "scalable_agent_v2/bonus"  # In `info`: learned from, but no part of a reported return.
Environment = gymnasium.Env[Any, Any]
_Wrapper = gymnasium.Wrapper[Any, Any, Any, Any]
_FOR_LEARNING = (wrappers.NormalizeReward, wrappers.ClipReward)


def binary_planes(*shape: int) -> gymnasium.spaces.Box:
    boolean: Any = np.bool_  # Every Gymnasium takes it, but the annotations of 1.2 leave it out.
    return gymnasium.spaces.Box(0, 1, shape, boolean)


def as_reward(reward: Any) -> float:
    if np.size(reward) != 1 or reward is None:
        raise ValueError(f"step() must return one number as its reward, and returned {reward!r}.")
    return float(np.ravel(reward)[0])


def layers_of(environment: Any) -> Iterator[Any]:
    """Yields the wrappers from the outside in, and then the environment, or one of a vector's."""
    yield environment
    if isinstance(environment, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield from layers_of(environment.env)
    elif isinstance(environment, gymnasium.vector.SyncVectorEnv):
        yield from layers_of(environment.envs[0])


def seed_spaces(environment: Any, seed: int) -> None:
    """Each space has a generator of its own, which the seed of `reset` does not reach."""
    held = (
        value
        for layer in layers_of(environment)
        for value in (layer.action_space, layer.observation_space, *vars(layer).values())
    )
    spaces = {id(each): each for each in held if isinstance(each, gymnasium.Space)}
    for number, space in enumerate(spaces.values(), start=1):
        space.seed(number * 2**32 + seed)  # With `seed` itself, it would repeat the game's draws.


def with_raw_rewards(environment: Environment) -> Environment:
    """Rewards that a wrapper normalises or clips are learned from; those below it are reported."""
    shaping = [layer for layer in layers_of(environment) if isinstance(layer, _FOR_LEARNING)]
    if not shaping:
        return environment
    shaping[-1].env = recorder = _RecordReward(shaping[-1].env)
    return _RawReward(environment, recorder)


def repeat_actions(environment: Environment, times: int) -> Environment:
    return environment if times == 1 else _RepeatActions(environment, times)


class _RecordReward(_Wrapper):
    total = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.total += as_reward(result[1])
        return result


class _RawReward(_Wrapper):
    def __init__(self, environment: Environment, recorder: _RecordReward) -> None:
        super().__init__(environment)
        self._recorder = recorder

    def step(self, action: Any) -> Any:
        self._recorder.total = 0.0
        observation, shaped, terminated, truncated, info = self.env.step(action)
        raw = self._recorder.total
        return observation, raw, terminated, truncated, {**info, BONUS: as_reward(shaped) - raw}


class _RepeatActions(_Wrapper):
    def __init__(self, environment: Environment, times: int) -> None:
        super().__init__(environment)
        self._times = times

    def step(self, action: Any) -> Any:
        total, said = 0.0, dict[str, Any]()
        for _ in range(self._times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward if type(reward) is float else as_reward(reward)
            if info:
                kept = {"success": True} if said.get("success") else {}
                if BONUS in info:
                    kept[BONUS] = said.get(BONUS, 0.0) + info[BONUS]
                said = said | info | kept
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, said
