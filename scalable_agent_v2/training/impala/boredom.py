"""Exploration for sparse rewards: lasting noise on the logits, where no reward has come."""

import numpy as np

PATIENCE = 100  # Steps without a reward before the noise starts, and its mean duration.


class Boredom:
    """A random offset to the logits that lasts, so that it goes where dithering does not.

    The offset is part of the behaviour policy that an unroll stores, so V-trace corrects for it.
    """

    def __init__(self, noise: float, shape: tuple[int, int], unroll_length: int) -> None:
        self._noise, self._unroll_length = noise, unroll_length
        self._offsets = np.zeros(shape, np.float32)
        self._idle_steps = np.zeros(shape[0], np.int64)

    def offsets(self, random: np.random.Generator) -> np.ndarray:
        """Returns [environments, logits] for the next unroll."""
        changes = random.random(len(self._offsets)) < self._unroll_length / PATIENCE
        self._offsets[changes] = random.normal(0, self._noise, self._offsets[changes].shape)
        return self._offsets * (self._idle_steps >= PATIENCE)[:, None]

    def observe(self, was_rewarded: np.ndarray) -> None:
        self._idle_steps = np.where(was_rewarded, 0, self._idle_steps + self._unroll_length)
