"""Atari through ale-py's vector environment: 84×84 grey frames, four in a stack, raw rewards."""

from collections.abc import Sequence
from typing import Any

import ale_py
import numpy as np
from ale_py import roms
from ale_py.vector_env import AtariVectorEnv

from scalable_agent_v2.environments.batches import Batch, RawSteps
from scalable_agent_v2.environments.lives import GOES_ON
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.errors import ConfigError, suggest

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


class OwnBatch(Batch):
    """An ending is shown with its last frame, and the step after it starts the next episode."""

    def __init__(self, task: Task, options: EnvironmentOptions, size: int, render: bool) -> None:
        if task.level not in (games := roms.get_all_rom_ids()):
            names = [f"atari/{game}" for game in games]
            raise ConfigError(f"ale-py has no such game. {suggest(task.name, names)}")
        settings: dict[str, Any] = {
            "num_threads": 1,  # Actors already run side by side.
            "frameskip": options.num_action_repeats,
            "maxpool": options.num_action_repeats > 1,
            "img_width": options.width or 84,
            "img_height": options.height or 84,
            "full_action_space": options.shares_network,
            "reward_clipping": False,
        }
        settings |= task.kwargs
        # ale-py's own would hide where a game ends, and returns would be those of single lives.
        self._ends_with_life = not options.former_rules and settings.pop("episodic_life", False)
        self._games = AtariVectorEnv(task.level, size, **settings)
        self.observation_space = self._games.single_observation_space
        self.action_space = self._games.single_action_space
        self.environments, self.size = [self._games], size
        self._frames = self._ended = np.zeros(size, bool)

    def reset(self, seeds: Sequence[int]) -> Sequence[Any]:
        self._frames, info = self._games.reset(seed=np.array(seeds))
        self._ended, self._lives = np.zeros(len(seeds), bool), info["lives"]
        return self._frames  # type: ignore[return-value]

    def step(self, actions: Sequence[Any], episodes_left: Sequence[float]) -> RawSteps:
        self._frames, rewards, terminated, truncated, info = self._games.step(np.array(actions))
        is_first, self._ended = self._ended, terminated | truncated
        steps = RawSteps(self._frames, rewards, terminated, is_first, self._ended)
        if not self._ends_with_life:
            return steps
        before, self._lives = self._lives, info["lives"]
        has_died = (self._lives < before) & (self._lives > 0) & ~(is_first | self._ended)
        infos = {row: {GOES_ON: True} for row in np.flatnonzero(has_died).tolist()}
        ended, is_first = terminated | has_died, is_first | has_died
        return steps._replace(terminated=ended, is_first=is_first, infos=infos)

    def render(self) -> np.ndarray:
        newest = self._frames[0, -1]
        return newest if newest.ndim == 3 else np.stack([newest] * 3, axis=-1)
