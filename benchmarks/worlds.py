"""Environments whose cost is known."""

import time
from typing import Any

import gymnasium
import numpy as np


class FreeFrames(gymnasium.Env):
    """Shows one frame for 1,000 steps. A step may burn Python's time, or sleep."""

    action_space = gymnasium.spaces.Discrete(9)

    def __init__(self, shape: tuple = (72, 96, 3), burn: float = 0, sleep: float = 0) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        self._frame, self._burn, self._sleep = self.observation_space.sample(), burn, sleep

    def reset(self, **_: Any) -> tuple:
        self._steps = 0
        return self._frame, {}

    def step(self, action: int) -> tuple:
        end = time.process_time() + self._burn
        while time.process_time() < end:
            pass
        if self._sleep:
            time.sleep(self._sleep)
        self._steps += 1
        return self._frame, 0.0, self._steps == 1000, False, {}
