"""Finds from random play the units in which the network sees observations and rewards."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from scalable_agent_v2.environments.spaces import Input, Leaf, SharedSpec, TaskSpec

RANDOM_STEPS = 2048  # That the first statistics come from.
MAX_NUMBERS = 2**16  # Of one input. Larger ones stay as they are, since config.json holds these.
MOST_MEAN, LEAST_STD, MOST_STD = 3.0, 0.02, 5.0  # Within these, a number is left as it is.
LINEAR_DEVIATIONS = 10.0  # Beyond these, the network's input grows as a logarithm.
# A task's number is in other units if, once standardised, its deviation lies outside this range.
_SAME_UNITS = 0.01, 30.0
# The deviation that it is then given. Neither is 1, so the network can still tell the tasks apart.
_STD_IF_SMALLER, _STD_IF_LARGER = 0.2, 2.0
_USUAL_REWARD = 3.0


def is_normalizable(each: Input) -> bool:
    """Bytes and bits have a known scale."""
    return each.kind == "vector" and each.dtype == "float32" and each.shape[0] <= MAX_NUMBERS


def with_statistics(
    spec: SharedSpec,
    samples: Sequence[np.ndarray | None],
    *,
    of_all: bool = False,
    running: bool = True,
) -> SharedSpec:
    """Takes [N, size] samples of each input that is normalised. `of_all` spares no number."""

    def measured(each: Input, values: np.ndarray | None) -> Input:
        if values is None:
            return each
        mean, std, is_constant = _moments(values)
        # Standardising these as well made DQN's final policies worse on CartPole and Acrobot.
        is_fine = (np.abs(mean) <= MOST_MEAN) & (std >= LEAST_STD) & (std <= MOST_STD)
        is_fine &= not of_all
        mean, std = np.where(is_fine, 0, mean), np.where(is_fine, 1, std)
        # A number that stood still may move in a later task. Its own size is then the best unit.
        std = np.where(is_constant, np.maximum(np.abs(mean), each.scale), std)
        if is_constant.all():  # At inputs of zero, a new ReLU network has no gradient.
            mean = np.zeros_like(mean)
        standardized = tuple((~is_fine & ~is_constant).tolist()) if running else ()
        return dataclasses.replace(
            each, mean=tuple(mean.tolist()), std=tuple(std.tolist()), standardized=standardized
        )

    return dataclasses.replace(spec, inputs=tuple(map(measured, spec.inputs, samples)))


def with_observation_units(
    task: TaskSpec, spec: SharedSpec, samples: Sequence[np.ndarray | None]
) -> TaskSpec:
    """Converts the task's numbers that the spec's statistics would shrink or blow up."""
    return dataclasses.replace(
        task, leaves=tuple(map(_converted, task.leaves, spec.observed, samples))
    )


def with_reward_units(task: TaskSpec, spec: SharedSpec, largest_reward: float) -> TaskSpec:
    """Scales large rewards down by a power of ten. Unlike clipping, that keeps the best policy.

    An image's torso also serves the value, whose loss would drown the policy's far sooner.
    """
    if largest_reward <= _USUAL_REWARD * (10 if "image" in spec.kinds else 100):
        return task
    scale = 10.0 ** -math.ceil(math.log10(largest_reward / _USUAL_REWARD))
    return dataclasses.replace(task, reward_scale=task.reward_scale * scale)


def _converted(leaf: Leaf, shared: Input, values: np.ndarray | None) -> Leaf:
    if values is None or not shared.mean:
        return leaf
    size = leaf.input.shape[0]
    mean, std, is_constant = _moments(values[:, :size])
    if is_constant.all():
        return leaf
    seen_mean, seen_std = np.array(shared.mean[:size]), np.array(shared.std[:size])
    ratio = np.where(is_constant, 1.0, std / seen_std)
    wanted = np.select(
        [ratio < _SAME_UNITS[0], ratio > _SAME_UNITS[1]], [_STD_IF_SMALLER, _STD_IF_LARGER], ratio
    )
    factors = wanted / ratio
    # A number that stands still may be all that tells two tasks apart. It goes with the others.
    factors[is_constant] = np.exp(np.median(np.log(factors[~is_constant])))
    factors = np.array([float(f"{factor:.0e}") for factor in factors])
    # An offset that would hide a number's movement is shortened, and still shows.
    offset = (factors * mean - seen_mean) / seen_std
    shortened = np.sign(offset) * np.log10(1 + np.abs(offset))
    is_far = (np.abs(offset) > LINEAR_DEVIATIONS) & ~is_constant
    shifts = np.where(is_far, (shortened - offset) * seen_std, 0.0)
    if (factors == 1).all() and not shifts.any():
        return leaf
    return dataclasses.replace(leaf, factors=tuple(factors.tolist()), shifts=tuple(shifts.tolist()))


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each number's mean and deviation, and whether it stood still."""
    mean, std = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
    return mean, std, std <= 1e-7 * np.abs(mean) + 1e-12
