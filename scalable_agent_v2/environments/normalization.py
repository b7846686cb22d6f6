"""Gives a spec the statistics by which the network standardises its vector inputs."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from scalable_agent_v2.environments.spaces import Input, SharedSpec

MAX_NUMBERS = 2**16  # Of one input. Larger ones stay as they are, since config.json holds these.
MOST_MEAN, LEAST_STD, MOST_STD = 3.0, 0.02, 5.0  # Within these, a number is left as it is.


def is_normalizable(each: Input) -> bool:
    """Bytes and bits have a known scale."""
    return each.kind == "vector" and each.dtype == "float32" and each.shape[0] <= MAX_NUMBERS


def with_statistics(
    spec: SharedSpec, samples: Sequence[np.ndarray | None], *, of_all: bool = False
) -> SharedSpec:
    """Takes [N, size] samples of each input that is normalised. `of_all` spares no number."""

    def measured(each: Input, values: np.ndarray | None) -> Input:
        if values is None:
            return each
        mean, std = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
        # Standardising these as well made DQN's final policies worse on CartPole and Acrobot.
        is_fine = (np.abs(mean) <= MOST_MEAN) & (std >= LEAST_STD) & (std <= MOST_STD)
        is_fine &= not of_all
        mean, std = np.where(is_fine, 0, mean), np.where(is_fine, 1, std)
        # A number that stood still may move in a later task. Its own size is then the best unit.
        is_constant = std <= 1e-7 * np.abs(mean) + 1e-12
        std = np.where(is_constant, np.maximum(np.abs(mean), each.scale), std)
        if is_constant.all():  # At inputs of zero, a new ReLU network has no gradient.
            mean = np.zeros_like(mean)
        return dataclasses.replace(each, mean=tuple(mean.tolist()), std=tuple(std.tolist()))

    return dataclasses.replace(spec, inputs=tuple(map(measured, spec.inputs, samples)))
