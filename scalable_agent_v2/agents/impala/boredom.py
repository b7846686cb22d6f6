"""Exploration for sparse rewards: an environment that has not paid for long gets a whim."""

import numpy as np

PATIENCE = 100  # Steps without a reward before a whim, and the mean length of one.


class Boredom:
    """A whim is a random offset to the logits that lasts, so it goes where dithering does not.

    The offset is part of the behaviour policy that an unroll stores, so V-trace corrects for it.
    """

    def __init__(self, noise: float, shape: tuple[int, int], unroll_length: int) -> None:
        self._noise, self._unroll_length = noise, unroll_length
        self._whims = np.zeros(shape, np.float32)
        self._unpaid_steps = np.zeros(shape[0], np.int64)

    def offsets(self, random: np.random.Generator) -> np.ndarray:
        """Returns [environments, logits] for the next unroll."""
        changes = random.random(len(self._whims)) < self._unroll_length / PATIENCE
        self._whims[changes] = random.normal(0, self._noise, self._whims[changes].shape)
        return self._whims * (self._unpaid_steps >= PATIENCE)[:, None]

    def observe(self, was_paid: np.ndarray) -> None:
        self._unpaid_steps = np.where(was_paid, 0, self._unpaid_steps + self._unroll_length)
