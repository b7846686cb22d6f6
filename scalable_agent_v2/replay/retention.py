"""Rules for which items a full replay keeps."""

import array
import heapq
from typing import Any, Protocol

import numpy as np

# An item's number counts those that were offered before it.
ENTRY = np.dtype([("number", "int64"), ("key", "float64"), ("task", "int16")])
_HEAP_SIZE, _SAMPLE_SIZE = 8192, 65_536


def entries_of(numbers: np.ndarray, keys: Any, tasks: Any) -> np.ndarray:
    entries = np.empty(len(numbers), ENTRY)
    entries["number"], entries["key"], entries["task"] = numbers, keys, tasks
    return entries


class Retention(Protocol):
    def slots_for(self, new: np.ndarray, held: np.ndarray, size: int, random: Any) -> np.ndarray:
        """Returns a slot for each new entry, or -1. The first `size` of `held` are in use."""


class Ring:
    """Keeps the latest items."""

    def slots_for(self, new: np.ndarray, held: np.ndarray, size: int, random: Any) -> np.ndarray:
        return np.asarray(new["number"] % len(held))


class RandomSample:
    """Keeps a uniform sample of all items, by Vitter's algorithm R."""

    def slots_for(self, new: np.ndarray, held: np.ndarray, size: int, random: Any) -> np.ndarray:
        numbers = new["number"]
        slots = np.where(numbers < len(held), numbers, random.integers(numbers + 1))
        return np.where(slots < len(held), slots, -1)


class HighestKeys:
    """Of equal keys it keeps the older. With random keys, it keeps a uniform sample."""

    def __init__(self) -> None:
        # The numbers of the items that have left, and of the items that took their places.
        self.evicted, self.evicted_by = array.array("q"), array.array("q")
        self._lowest: list[tuple[float, int, int]] = []  # A heap of (key, -number, slot),
        self._heap_bound = 0.0  # for the keys up to this one.

    def slots_for(self, new: np.ndarray, held: np.ndarray, size: int, random: Any) -> np.ndarray:
        slots, free = np.full(len(new), -1), min(len(held) - size, len(new))
        slots[:free], held[size : size + free] = np.arange(size, size + free), new[:free]
        for place, entry in enumerate(new[free:].tolist(), start=free):
            number, key, _ = entry
            self._lowest = self._lowest or self._find_lowest(held)
            if key > self._lowest[0][0]:
                _, minus_number, slot = heapq.heappop(self._lowest)
                if key <= self._heap_bound:
                    heapq.heappush(self._lowest, (key, -number, slot))
                self.evicted.append(-minus_number)
                self.evicted_by.append(number)
                slots[place], held[slot] = slot, entry
        return slots

    def _find_lowest(self, held: np.ndarray) -> list[tuple[float, int, int]]:
        """A sample of the keys bounds about `_HEAP_SIZE` of them, so that not all are copied."""
        keys = held["key"]
        sample = keys[:: max(len(keys) // _SAMPLE_SIZE, 1)]
        self._heap_bound = float(np.quantile(sample, min(_HEAP_SIZE / len(keys), 1)))
        slots = np.flatnonzero(keys <= self._heap_bound)
        columns = keys[slots], -held["number"][slots], slots
        return sorted(zip(*(column.tolist() for column in columns), strict=True))
