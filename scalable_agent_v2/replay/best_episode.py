"""Ludjen's (2021) optimal buffer: the best episode so far, which the GAN goes on seeing."""

import collections
from typing import Any

import numpy as np

from scalable_agent_v2.replay.transitions import Origins
from scalable_agent_v2.settings.parts import BufferSettings

MAX_STEPS = 10_000  # Of a longer episode, the last are kept.


class BestEpisode:
    def __init__(self, settings: BufferSettings, state_width: int, row_width: int) -> None:
        self._settings, self._state_width = settings, state_width
        self.rows, self._score = np.zeros((0, row_width), np.float32), -np.inf
        self._running: dict[int, collections.deque[np.ndarray]] = collections.defaultdict(
            lambda: collections.deque(maxlen=MAX_STEPS)
        )

    def watch(self, rows: np.ndarray, origins: Origins) -> None:
        if self._settings.best_episode == "none":
            return
        for row, environment, ends in zip(
            rows, origins.environments, origins.ends_episode, strict=True
        ):
            self._running[environment].append(row)
            if ends:
                episode = np.array(self._running.pop(environment))
                if (score := self._judge(episode)) > self._score:
                    self.rows, self._score = episode, score

    def state(self) -> dict[str, Any]:
        return {"best_rows": self.rows, "best_score": self._score}

    def load(self, state: dict[str, Any]) -> None:
        self.rows, self._score = state["best_rows"], float(state["best_score"])

    def _judge(self, episode: np.ndarray) -> float:
        if self._settings.best_episode == "goal":
            last_state = episode[-1, self._state_width :][: len(self._settings.goal)]
            return -float(np.linalg.norm(last_state - self._settings.goal))
        total = float(episode[:, 2 * self._state_width].sum())
        ranges = np.reshape(self._settings.best_episode_returns or (-np.inf, np.inf), (-1, 2))
        return total if any(low <= total <= high for low, high in ranges) else -np.inf
