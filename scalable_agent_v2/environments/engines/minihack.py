"""MiniHack (Samvelyan et al. 2021): the 9×9 cells around the agent, as one-hot planes."""

import importlib
import warnings
from typing import Any

import gymnasium
import numpy as np

from scalable_agent_v2.environments.scratch import use_scratch_folder
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.wrappers import binary_planes, repeat_actions
from scalable_agent_v2.errors import ConfigError, suggest

use_scratch_folder()
with warnings.catch_warnings(action="ignore"):  # It imports pkg_resources.
    importlib.import_module("minihack")

# A plane for each of these symbols, one for any letter (a monster), and one for all else.
_SYMBOLS, _COLOURS = " .#|-+<>@^}`()", 16
_PLANE_OF_SYMBOL = np.full(256, len(_SYMBOLS) + 1)
_PLANE_OF_SYMBOL[[code for code in range(128) if chr(code).isalpha()]] = len(_SYMBOLS)
_PLANE_OF_SYMBOL[[0, *map(ord, _SYMBOLS)]] = [0, *range(len(_SYMBOLS))]
_PLANES = np.eye(len(_SYMBOLS) + 2 + _COLOURS, dtype=bool)
# KeyRoom and CorridorBattle insist on characters of their own.
_OF_CORA: dict[str, Any] = {"penalty_step": -0.001, "character": "mon-hum-neu-mal"}


def make(task: Task, options: EnvironmentOptions, render: bool = False) -> gymnasium.Env[Any, Any]:
    ids = {i.lower(): i for i in gymnasium.registry if i.startswith("MiniHack-")}
    if (level := ids.get(f"minihack-{task.level.lower()}-v0")) is None:
        raise ConfigError(f"MiniHack has no such level. {suggest(task.level, ids.values())}")
    keys = ("chars_crop", "colors_crop", *["pixel_crop"] * render)
    settings = ({} if options.former_rules else _OF_CORA) | dict(task.kwargs)
    game = gymnasium.make(level, observation_keys=keys, disable_env_checker=True, **settings)
    return repeat_actions(_AsPlanes(game, options.former_rules), options.num_action_repeats)


class _AsPlanes(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The engine gives no frame at an episode's end, so a time limit shows the one before."""

    def __init__(self, game: Any, timeout_ends: bool) -> None:
        super().__init__(game)
        self._timeout_ends = timeout_ends
        view_size = game.observation_space["chars_crop"].shape
        self.observation_space = binary_planes(*view_size, len(_PLANES))
        self._game, self._random = game.unwrapped, np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        core, display = self._random.integers(2**62, size=2).tolist()
        self._game.seed(core, display, reseed=False)  # NetHack ignores Gymnasium's seed.
        return self._planes(self.env.reset()[0]), {}

    def step(self, action: int) -> Any:
        seen, reward, terminated, truncated, info = self.env.step(action)
        success = info["end_status"] == self._game.StepStatus.TASK_SUCCESSFUL
        if info["end_status"] == self._game.StepStatus.ABORTED and not self._timeout_ends:
            return self._shown, reward, False, True, {"success": False}
        return self._planes(seen), reward, terminated or truncated, False, {"success": success}

    def render(self) -> Any:
        return self._seen["pixel_crop"]

    def _planes(self, seen: dict[str, np.ndarray]) -> np.ndarray:
        self._seen = seen
        colours = len(_SYMBOLS) + 2 + seen["colors_crop"] % _COLOURS
        self._shown: np.ndarray = _PLANES[_PLANE_OF_SYMBOL[seen["chars_crop"]]] | _PLANES[colours]
        return self._shown
