"""Rules for which items a replay draws: uniformly, or by priority (Schaul et al. 2015)."""

import itertools
import math

import numpy as np
from sortedcontainers import SortedList

PRIORITY_FLOOR = 1e-6  # Schaul's ε: no item loses its chance for good.
Draws = tuple[np.ndarray, np.ndarray]  # Slots, and each one's chance over a uniform draw's.


class Uniform:
    def add(self, slots: np.ndarray) -> None:
        """It keeps nothing about an item."""

    def draw(self, size: int, shape: tuple[int, int], random: np.random.Generator) -> Draws:
        return random.integers(size, size=shape), np.ones(shape)


class Prioritized:
    """An item without a priority gets the highest so far. A draw costs O(log capacity)."""

    def __init__(self, capacity: int) -> None:
        self.priorities, self.highest = np.zeros(capacity), 1.0

    def add(self, slots: np.ndarray) -> None:
        self.set(slots, np.full(len(slots), self.highest))

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        priorities = np.abs(errors.ravel().astype(float)) + PRIORITY_FLOOR
        self.highest = priorities.max(initial=self.highest)
        self.set(slots.ravel(), priorities)

    def set(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        raise NotImplementedError

    def draw(self, size: int, shape: tuple[int, int], random: np.random.Generator) -> Draws:
        raise NotImplementedError


Sampler = Uniform | Prioritized


class Proportional(Prioritized):
    """P ∝ priority^α, from a sum tree. Sums are made anew from their parts, so none drifts."""

    def __init__(self, capacity: int, exponent: float) -> None:
        super().__init__(capacity)
        self._exponent, self._depth = exponent, (capacity - 1).bit_length()
        self._tree = np.zeros(2 << self._depth)  # Node n has the children 2n and 2n + 1.

    def set(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        self.priorities[slots] = priorities
        nodes = slots + (1 << self._depth)
        self._tree[nodes] = self.priorities[slots] ** self._exponent
        for _ in range(self._depth):
            nodes //= 2
            self._tree[nodes] = self._tree[2 * nodes] + self._tree[2 * nodes + 1]

    def draw(self, size: int, shape: tuple[int, int], random: np.random.Generator) -> Draws:
        mass, nodes = _stratified(shape, random) * self._tree[1], np.ones(shape, int)
        for _ in range(self._depth):
            left = self._tree[2 * nodes]
            goes_right = (mass >= left) & (self._tree[2 * nodes + 1] > 0)  # Despite any rounding.
            mass -= left * goes_right
            nodes = 2 * nodes + goes_right
        return nodes - (1 << self._depth), size * self._tree[nodes] / self._tree[1]


class Ranked(Prioritized):
    """P ∝ 1/rank^α. Without an exponent it is greedy: it takes the highest priorities in turn."""

    def __init__(self, capacity: int, exponent: float | None) -> None:
        super().__init__(capacity)
        self._exponent, self._order = exponent, SortedList()  # Of (-priority, slot).
        self._chances = np.arange(1.0, capacity + 1) ** -(exponent or 0.0)
        self._sums = self._chances.cumsum()

    def set(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        for slot, priority in zip(slots.tolist(), priorities.tolist(), strict=True):
            self._order.discard((-self.priorities.item(slot), slot))
            self._order.add((-priority, slot))
            self.priorities[slot] = priority

    def draw(self, size: int, shape: tuple[int, int], random: np.random.Generator) -> Draws:
        if self._exponent is None:
            first = itertools.islice(self._order, math.prod(shape))
            return np.resize([slot for _, slot in first], shape), np.ones(shape)
        total = self._sums[size - 1]
        ranks = np.searchsorted(self._sums, _stratified(shape, random) * total)
        slots = [self._order[rank][1] for rank in ranks.ravel().tolist()]
        return np.reshape(slots, shape), size * self._chances[ranks] / total


def _stratified(shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """Each batch has one uniform number from each equal part of [0, 1)."""
    return (np.arange(shape[1]) + random.random(shape)) / shape[1]
