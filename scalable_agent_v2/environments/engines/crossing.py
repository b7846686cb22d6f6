"""MiniGrid's crossings, with a fixed layout and three actions (Ben-Iwhiwhu et al. 2023)."""

from typing import Any

import gymnasium
import numpy as np
from minigrid.core.constants import OBJECT_TO_IDX
from minigrid.envs import CrossingEnv

from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.wrappers import Environment, binary_planes, repeat_actions
from scalable_agent_v2.errors import ConfigError

# In these levels, a cell's colour and state follow from what it holds.
_PLANES = np.array([OBJECT_TO_IDX[name] for name in ("unseen", "empty", "wall", "lava", "goal")])


def make(task: Task, options: EnvironmentOptions, render: bool = False) -> Environment:
    """`layout` is the seed from which MiniGrid draws the walls or the lava, and their gaps."""
    settings = gymnasium.spec(f"MiniGrid-{task.level}-v0").kwargs | dict(task.kwargs)
    layout = settings.pop("layout", 0)
    if type(layout) is not int or layout < 0:
        raise ConfigError("give layout a whole number from 0 on.")
    crossing = _FixedCrossing(layout, render_mode="rgb_array", **settings)
    return repeat_actions(crossing, options.num_action_repeats)


class _FixedCrossing(CrossingEnv):
    def __init__(self, layout: int, **settings: Any) -> None:
        super().__init__(**settings)
        self._layout = layout
        self._views: dict[tuple[int, ...], np.ndarray] = {}
        side = self.agent_view_size
        self.observation_space = binary_planes(side, side, len(_PLANES))
        self.action_space = gymnasium.spaces.Discrete(3)  # Turn left, turn right, go forward.

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return super().reset(seed=self._layout)

    def step(self, action: Any) -> Any:
        result: tuple[Any, ...] = super().step(action)
        return *result[:4], {"success": result[1] > 0}

    def gen_obs(self) -> np.ndarray:
        """Nothing but the agent moves, so each view is worked out once. That is most of a step."""
        pose = (*self.agent_pos, self.agent_dir)
        if pose not in self._views:
            self._views[pose] = super().gen_obs()["image"][..., :1] == _PLANES
        return self._views[pose].copy()
