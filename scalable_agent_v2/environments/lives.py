"""Tells a lost life from the end of a game, under a wrapper that ends an episode at each life."""

import copy
from typing import Any

import gymnasium

from scalable_agent_v2.environments.wrappers import Environment, layers_of

GOES_ON = "scalable_agent_v2/goes_on"  # In `info`: the episode has ended, but the game has not.


def with_whole_games(environment: Environment) -> Environment:
    """Gymnasium's own wrappers pass every reset on, so they need no watching."""
    *wrappers, _ = layers_of(environment)
    if all(type(each).__module__.startswith("gymnasium.") for each in wrappers):
        return environment
    return _WholeGames(environment)


class _Watcher:
    """Takes the place of two methods of the game. As a wrapper it would hide the attributes."""

    def __init__(self, game: Any) -> None:
        self._game, self.resets, self.is_over = game, 0, False
        game.reset, game.step = self._reset, self._step

    def _reset(self, *arguments: Any, **options: Any) -> Any:
        self.resets += 1
        return type(self._game).reset(self._game, *arguments, **options)

    def _step(self, *arguments: Any, **options: Any) -> Any:
        result = type(self._game).step(self._game, *arguments, **options)
        self.is_over = any(result[2:-1])
        return result


class _WholeGames(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The game goes on if the reset that follows a wrapper's ending never reaches it."""

    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        self._watcher = _Watcher(environment.unwrapped)
        self._next_start: Any = None

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated and not truncated and not self._watcher.is_over:
            observation, info = copy.deepcopy(observation), dict(info)  # A reset may reuse them.
            resets, self._next_start = self._watcher.resets, self.env.reset()
            info[GOES_ON] = self._watcher.resets == resets
        return observation, reward, terminated, truncated, info

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        start, self._next_start = self._next_start, None
        if seed is None:
            return start or self.env.reset(options=options)
        # A seed asks for a new game, so the reset goes past any wrapper that swallows it.
        resets = self._watcher.resets
        for layer in layers_of(self.env):
            start = layer.reset(seed=seed, options=options)
            if self._watcher.resets > resets:
                return start if layer is self.env else self.env.reset()
        return start
