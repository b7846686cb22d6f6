"""A replay has three parts: where items are stored, which are kept, and which are drawn.

part       IMPALA's and every method's   the buffer of DQN and TD3
storage    `UnrollFile`                  `Table`
retention  `HighestKeys`                 `Ring` or `RandomSample`
sampler    `Uniform` or `Proportional`   those, or `Ranked`
"""

from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from scalable_agent_v2.replay.retention import ENTRY, Retention
from scalable_agent_v2.replay.sampling import Draws, Prioritized, Sampler


class Storage(Protocol):
    def write(self, slots: np.ndarray, entries: np.ndarray, items: Any) -> None: ...

    def read(self, slots: np.ndarray, entries: np.ndarray) -> Any: ...


class Replay:
    """Items lie in slots. A nest of arrays, each with a row for each item, holds several items."""

    def __init__(
        self, capacity: int, storage: Storage, retention: Retention, sampler: Sampler
    ) -> None:
        self._storage, self._retention, self.sampler = storage, retention, sampler
        self._entries, self._size = np.zeros(capacity, ENTRY), 0  # It takes memory as it fills.

    def __len__(self) -> int:
        return self._size

    @property
    def entries(self) -> np.ndarray:
        """The number, the key and the task of the item in each slot that is in use."""
        return self._entries[: self._size]

    def store(
        self, entries: np.ndarray, items: Any, random: np.random.Generator, priorities: Any = None
    ) -> None:
        slots, is_kept = self._admit(entries, random)
        if priorities is not None and isinstance(self.sampler, Prioritized):
            self.sampler.update(slots, priorities[is_kept])
        kept = tf.nest.map_structure(lambda field: field[is_kept], items)
        self._storage.write(slots, entries[is_kept], kept)

    def draw(self, shape: tuple[int, int], random: np.random.Generator) -> Draws:
        """`shape` is the number of batches, and their size."""
        return self.sampler.draw(self._size, shape, random)

    def read(self, slots: np.ndarray) -> Any:
        return self._storage.read(slots, self._entries[slots])

    def task_shares(self, num_tasks: int) -> list[float]:
        counts = np.bincount(self.entries["task"], minlength=num_tasks)[:num_tasks]
        return list((counts / max(self._size, 1)).round(4).tolist())

    def _admit(self, entries: np.ndarray, random: Any) -> tuple[np.ndarray, np.ndarray]:
        """Returns the slots that were filled, and which of the entries went into them."""
        slots = self._retention.slots_for(entries, self._entries, self._size, random)
        slots = slots[is_kept := slots >= 0]
        self._entries[slots] = entries[is_kept]
        self._size = max(self._size, int(slots.max(initial=-1)) + 1)
        self.sampler.add(slots)
        return slots, is_kept
