"""The buffer of real transitions that an off-policy agent learns from, as --replay chooses it."""

from typing import Any

import numpy as np

from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.replay.replay import Replay
from scalable_agent_v2.replay.retention import RandomSample, Ring, entries_of
from scalable_agent_v2.replay.sampling import Prioritized, Proportional, Ranked, Sampler, Uniform
from scalable_agent_v2.replay.table import Table
from scalable_agent_v2.replay.transitions import Origins, Sample, Transition
from scalable_agent_v2.settings.parts import BufferSettings


class Buffer(Replay):
    def __init__(self, settings: BufferSettings, spec: SharedSpec) -> None:
        kind, capacity, exponent = settings.replay, settings.capacity, settings.priority_exponent
        sampler: Sampler = Uniform()
        if kind == "proportional":
            sampler = Proportional(capacity, exponent)
        elif kind in ("rank", "greedy"):
            sampler = Ranked(capacity, exponent if kind == "rank" else None)
        self._table, self._first_beta = Table(spec, capacity), settings.importance_exponent
        self._offered = 0
        retention = RandomSample() if kind == "reservoir" else Ring()
        super().__init__(capacity, self._table, retention, sampler)

    def add(self, new: Transition, origins: Origins, random: np.random.Generator) -> None:
        numbers = self._offered + np.arange(len(new.r_t))
        self._offered += len(numbers)
        self.store(entries_of(numbers, 0.0, origins.tasks), new, random)

    def sample(
        self, shape: tuple[int, int], random: np.random.Generator, progress: float
    ) -> Sample:
        slots, odds = self.draw(shape, random)
        beta = self._first_beta and self._first_beta + (1 - self._first_beta) * progress
        weights = odds**-beta
        weights /= weights.max(axis=1, keepdims=True)
        return Sample(self.read(slots), weights.astype(np.float32), slots)

    def learned(self, slots: np.ndarray, errors: np.ndarray) -> None:
        if isinstance(self.sampler, Prioritized):
            self.sampler.update(slots, errors)

    def num_bytes(self) -> int:
        return self._table.num_bytes(len(self)) + 8 * len(self) * isinstance(
            self.sampler, Prioritized
        )

    def state(self) -> dict[str, Any]:
        state = self._table.state(len(self))
        state |= {"tasks": self.entries["task"], "offered": self._offered}
        if isinstance(sampler := self.sampler, Prioritized):
            state |= {"priorities": sampler.priorities[: len(self)], "highest": sampler.highest}
        return state

    def load(self, state: dict[str, Any]) -> None:
        self._table.load(state)
        self._size, self._offered = len(state["tasks"]), int(state["offered"])
        self.entries["task"] = state["tasks"]
        if isinstance(self.sampler, Prioritized):
            self.sampler.highest = float(state["highest"])
            self.sampler.set(np.arange(len(self)), state["priorities"])
