"""Prioritized sampling (Schaul et al. 2015). Each draw and update costs O(log capacity)."""

import itertools
import math

import numpy as np
from sortedcontainers import SortedList

Draws = tuple[np.ndarray, np.ndarray]  # Slots, and the chance that each had.


class Proportional:
    """P ∝ priority^α, from a sum tree. Sums are made anew from their parts, so none drifts."""

    def __init__(self, capacity: int, exponent: float) -> None:
        self.values, self._exponent = np.zeros(capacity), exponent
        self._depth = (capacity - 1).bit_length()
        self._tree = np.zeros(2 << self._depth)  # Node n has the children 2n and 2n + 1.

    def set(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        self.values[slots] = priorities
        nodes = slots + (1 << self._depth)
        self._tree[nodes] = self.values[slots] ** self._exponent
        for _ in range(self._depth):
            nodes //= 2
            self._tree[nodes] = self._tree[2 * nodes] + self._tree[2 * nodes + 1]

    def draw(self, shape: tuple[int, int], random: np.random.Generator) -> Draws:
        mass, nodes = _stratified(shape, random) * self._tree[1], np.ones(shape, int)
        for _ in range(self._depth):
            left = self._tree[2 * nodes]
            goes_right = (mass >= left) & (self._tree[2 * nodes + 1] > 0)  # Despite any rounding.
            mass -= left * goes_right
            nodes = 2 * nodes + goes_right
        return nodes - (1 << self._depth), self._tree[nodes] / self._tree[1]


class Ranked:
    """P ∝ 1/rank^α. Without an exponent it is greedy: it takes the highest priorities in turn."""

    def __init__(self, capacity: int, exponent: float | None) -> None:
        self.values, self._exponent = np.zeros(capacity), exponent
        self._order = SortedList()  # Of (-priority, slot).
        self._chances = np.arange(1.0, capacity + 1) ** -(exponent or 0.0)
        self._sums = self._chances.cumsum()

    def set(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        for slot, priority in zip(slots.tolist(), priorities.tolist(), strict=True):
            self._order.discard((-self.values.item(slot), slot))
            self._order.add((-priority, slot))
            self.values[slot] = priority

    def draw(self, shape: tuple[int, int], random: np.random.Generator) -> Draws:
        if self._exponent is None:
            first = itertools.islice(self._order, math.prod(shape))
            return np.resize([slot for _, slot in first], shape), np.ones(shape)
        total = self._sums[len(self._order) - 1]
        ranks = np.searchsorted(self._sums, _stratified(shape, random) * total)
        slots = [self._order[rank][1] for rank in ranks.ravel().tolist()]
        return np.reshape(slots, shape), self._chances[ranks] / total


def _stratified(shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """Each batch has one uniform number from each equal part of [0, 1)."""
    return (np.arange(shape[1]) + random.random(shape)) / shape[1]
