"""MinAtar's five games (Young and Tian 2019), each with all six actions."""

import colorsys
import logging
from typing import Any
from unittest import mock

import gymnasium
import numpy as np

from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.wrappers import binary_planes, repeat_actions
from scalable_agent_v2.lazy import hidden_modules

# MinAtar imports pyplot and seaborn for a window that we never open: seconds, in every worker.
with hidden_modules("matplotlib"), mock.patch.object(logging, "warning"):
    import minatar

    from scalable_agent_v2.environments.engines import minatar_speedups  # noqa: F401


def make(task: Task, options: EnvironmentOptions, render: bool = False) -> gymnasium.Env[Any, Any]:
    return repeat_actions(MinAtar(task.level, **task.kwargs), options.num_action_repeats)


class MinAtar(gymnasium.Env[np.ndarray, Any]):
    """It calls the game itself, since MinAtar's wrapper would add a third to a step of Breakout.

    So the sticky actions are here, with the wrapper's random numbers: a seed plays the same game.
    """

    def __init__(self, game: str, **kwargs: Any) -> None:
        self._game = minatar.Environment(game, **kwargs)
        self.observation_space = binary_planes(*self._game.state_shape())
        self.action_space = gymnasium.spaces.Discrete(self._game.num_actions())
        self._act, self._state = self._game.env.act, self._game.env.state
        self._stickiness, self._action = self._game.sticky_action_prob, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._game.seed(seed)
        self._game.reset()
        self._draw = self._game.random.random_sample
        return self._state(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._draw() >= self._stickiness:
            self._action = action
        reward, terminated = self._act(self._action)
        return self._state(), reward, terminated, False, {}

    def render(self) -> Any:
        channels = self._game.n_channels
        hues = [colorsys.hsv_to_rgb(index / channels, 0.6, 255) for index in range(channels)]
        topmost = (self._game.state() * np.arange(1, channels + 1)).max(axis=-1)
        return np.array([(0, 0, 0), *hues], np.uint8)[topmost]
