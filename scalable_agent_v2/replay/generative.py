"""Generative replay: the agent learns from generated transitions alone."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.replay.best_episode import BestEpisode
from scalable_agent_v2.replay.gan import Gan
from scalable_agent_v2.replay.mixture import Mixture
from scalable_agent_v2.replay.transitions import Origins, Sample, Transition
from scalable_agent_v2.settings.parts import BufferSettings

FIT_PERIOD = 256  # Real transitions between fits, if the buffer holds that many.


class Generator(Protocol):
    """Models rows of real numbers whose last columns are whole: a discrete action, and done."""

    def fit(self, rows: np.ndarray, random: np.random.Generator) -> None: ...

    def generate(self, count: int, random: np.random.Generator) -> np.ndarray: ...

    def state(self) -> dict[str, Any]: ...

    def load(self, state: dict[str, Any]) -> None: ...


class RowLayout(NamedTuple):
    """A transition as one row: state, next state, reward, action, done."""

    spec: SharedSpec
    discounting: float

    @property
    def state_width(self) -> int:
        return sum(each.shape[0] for each in self.spec.inputs)

    @property
    def width(self) -> int:
        return 2 * self.state_width + self.spec.actions.size + 2

    @property
    def whole_columns(self) -> int:
        return 1 if self.spec.actions.kind == "continuous" else 2

    def rows(self, transitions: Transition) -> np.ndarray:
        s_tm1, a_tm1, r_t, discount_t, s_t = transitions
        return np.column_stack([*s_tm1, *s_t, r_t, a_tm1, discount_t == 0]).astype(np.float32)

    def transitions(self, rows: np.ndarray) -> Transition:
        inputs, actions = self.spec.inputs, self.spec.actions
        ends = np.cumsum([*(each.shape[0] for each in inputs * 2), 1, actions.size])
        *states, reward, action, done = np.split(rows.astype(np.float32), ends, axis=-1)
        states = [_as(x, each.dtype) for x, each in zip(states, inputs * 2, strict=True)]
        action = _as(action, actions.dtype).reshape(*rows.shape[:-1], *actions.shape)
        discount = np.float32(self.discounting) * (done[..., 0] < 0.5)
        s_tm1, s_t = tuple(states[: len(inputs)]), tuple(states[len(inputs) :])
        return Transition(s_tm1, action, reward[..., 0], discount, s_t)


def _as(values: np.ndarray, dtype: str) -> np.ndarray:
    return values if dtype == "float32" else np.rint(values).astype(dtype)


class GenerativeReplay:
    def __init__(self, settings: BufferSettings, spec: SharedSpec) -> None:
        self._is_gan, self._layout = settings.replay == "gan", RowLayout(spec, settings.discounting)
        self._capacity = settings.capacity
        self._recent = np.zeros((0, self._layout.width), np.float32)
        self._unfitted = self._fitted = 0
        self._best = BestEpisode(settings, self._layout.state_width, self._layout.width)
        self.generator: Generator
        if self._is_gan:
            self.generator = Gan(self._layout.width, sees_whole=settings.gan_data == "whole")
        else:
            self.generator = Mixture(self._layout.width, self._layout.whole_columns)

    def __len__(self) -> int:
        return self._fitted

    def add(self, new: Transition, origins: Origins, random: np.random.Generator) -> None:
        rows, period = self._layout.rows(new), min(FIT_PERIOD, self._capacity)
        self._best.watch(rows, origins)
        while len(rows):
            some, rows = np.split(rows, [period - self._unfitted])
            self._recent = np.concatenate([self._recent, some])[-self._capacity :]
            self._unfitted += len(some)
            if self._unfitted == period:
                # The mixture keeps what it has seen, so it must see each transition once.
                shown = self._recent if self._is_gan else self._recent[-period:]
                self.generator.fit(np.concatenate([shown, self._best.rows]), random)
                self._unfitted, self._fitted = 0, self._fitted + period

    def sample(
        self, shape: tuple[int, int], random: np.random.Generator, progress: float
    ) -> Sample:
        rows = self.generator.generate(math.prod(shape), random).reshape(*shape, -1)
        return Sample(self._layout.transitions(rows), np.ones(shape, np.float32), np.zeros(shape))

    def learned(self, slots: np.ndarray, errors: np.ndarray) -> None:
        """Generated transitions are used once, so they have no priorities."""

    def task_shares(self, num_tasks: int) -> list[float]:
        return []

    def num_bytes(self) -> int:
        return sum(np.asarray(part).nbytes for part in self.state().values())

    def examples(self) -> dict[str, np.ndarray]:
        generated = self.generator.generate(1000, np.random.default_rng(0))
        return {"real": self._recent[-1000:], "generated": generated}

    def state(self) -> dict[str, Any]:
        own = {"recent": self._recent, "counts": np.array([self._unfitted, self._fitted])}
        return own | self._best.state() | self.generator.state()

    def load(self, state: dict[str, Any]) -> None:
        self._recent, (self._unfitted, self._fitted) = state["recent"], state["counts"].tolist()
        self._best.load(state)
        self.generator.load(state)
