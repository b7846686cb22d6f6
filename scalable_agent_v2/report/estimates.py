"""Statistics across seeds, as Agarwal et al. (2021) advise, with 95% intervals.

Their percentile bootstrap is far too narrow for a few seeds, and a run's tasks are not independent.
So these intervals are Student's, and a seed is one observation however many tasks it has.
docs/reports.md gives their coverage in simulation.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, stats

_UPPER = 0.975


class Estimate(NamedTuple):
    iqm: float  # The interquartile mean. Below four seeds it is the plain mean.
    low: float  # Of its interval, or NaN.
    high: float
    mean: float
    seeds: int


class Interval(NamedTuple):
    value: Any
    low: Any  # NaN if a task has one seed, or if the seeds show no spread.
    high: Any


def interquartile_mean(values: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.asarray(stats.trim_mean(values, 0.25, axis=axis))


def by_task_and_seed(tasks: Sequence[Mapping[int, Any]]) -> np.ndarray:
    """Takes each task's values by seed. Returns [..., tasks, seeds], with NaN where one lacks."""
    seeds = sorted({seed for own in tasks for seed in own})
    absent = np.nan * np.asarray(next(iter(tasks[0].values())), float)
    table = np.array([[own.get(seed, absent) for seed in seeds] for own in tasks], float)
    return np.moveaxis(table, (0, 1), (-2, -1))


def estimate_each(samples: Sequence[Sequence[float]]) -> list[Estimate]:
    """Samples of one size are taken together, which is far quicker than one by one."""
    found: dict[int, Estimate] = {}
    by_size = sorted(range(len(samples)), key=lambda place: len(samples[place]))
    for seeds, group in itertools.groupby(by_size, lambda place: len(samples[place])):
        places = list(group)
        values = np.array([samples[place] for place in places], float)
        rows = np.stack([*pooled_iqm(values[:, None]), values.mean(axis=-1)], axis=1).tolist()
        for place, (iqm, low, high, mean) in zip(places, rows, strict=True):
            found[place] = Estimate(iqm, low, high, mean, seeds)
    return [found[place] for place in range(len(samples))]


def mean_over_tasks(values: np.ndarray) -> Interval:
    """Takes [..., tasks, seeds], as `by_task_and_seed` returns it."""
    return _around(np.nanmean(values, axis=-1).mean(axis=-1), _half_width(values))


def pooled_iqm(values: np.ndarray) -> Interval:
    """The interquartile mean of all runs of all tasks, for [..., tasks, seeds].

    Its interval is the wider of the mean's and of the trimmed mean's, which rests on the
    winsorized values. Each alone falls short for some shapes of distribution.
    """
    count = int(_seeds_of_each_task(values).sum())
    ordered = np.sort(values.reshape(*values.shape[:-2], -1), axis=-1)[..., :count]  # NaN is last.
    trimmed = count // 4
    low, high = (ordered[..., place, None, None] for place in (trimmed, count - 1 - trimmed))
    of_trimmed = _half_width(np.clip(values, low, high), kept=1 - 2 * trimmed / count)
    return _around(interquartile_mean(ordered), np.maximum(_half_width(values), of_trimmed))


def probability_of_improvement(ours: np.ndarray, theirs: np.ndarray) -> Interval:
    """That a run of ours beats one of theirs on a task drawn at random. A tie counts half.

    Each is [tasks, seeds]. The interval holds every probability within 1.96 of its own standard
    errors from the estimate, as Wilson's does, so it has a width even if one side wins every pair.
    It is as wide as for a single task, since a run that is good at one task may be good at all.
    """
    signs = np.sign(ours[:, :, None] - theirs[:, None, :])
    found = float(0.5 + np.nanmean(signs, axis=(1, 2)).mean() / 2)
    m, n = (int(_seeds_of_each_task(each).min()) for each in (ours, theirs))
    if min(m, n) < 2:
        return Interval(found, math.nan, math.nan)
    z_squared = stats.norm.ppf(_UPPER) ** 2

    def excess(p: float) -> float:
        """The variance is that of the Mann-Whitney statistic for exponential distributions."""
        shared = ((m + n) / 2 - 1) * ((1 - p) / (2 - p) + p / (1 + p))
        distance = max(abs(p - found) - 0.5 / (m * n), 0)  # The estimate moves in whole pairs.
        return float(distance**2 - z_squared * p * (1 - p) * (1 + shared) / (m * n))

    inside = min(max(found, 1e-9), 1 - 1e-9)
    low, high = (optimize.brentq(excess, x, inside) if excess(x) > 0 else x for x in (0.0, 1.0))
    return Interval(found, low, high)


def _seeds_of_each_task(values: np.ndarray) -> np.ndarray:
    first = values.reshape(-1, *values.shape[-2:])[0]  # The leading axes lack the same seeds.
    return np.asarray((~np.isnan(first)).sum(axis=-1))


def _half_width(values: np.ndarray, kept: float = 1.0) -> np.ndarray:
    """Of Student's interval for the mean over tasks, or for a mean that keeps a share of values."""
    seeds = _seeds_of_each_task(values)
    if (fewest := int(seeds.min())) < 2:
        return np.full(values.shape[:-2], np.nan)
    deviations = (values - np.nanmean(values, axis=-1, keepdims=True)) / seeds[:, None]
    by_seed = np.nansum(deviations, axis=-2) / len(seeds)  # How far each moves the mean.
    effective = max(round(fewest * kept), 2)
    variance = np.square(by_seed).sum(axis=-1) * effective / (effective - 1) / kept**2
    return np.asarray(stats.t.ppf(_UPPER, effective - 1) * np.sqrt(variance))


def _around(value: np.ndarray, half_width: np.ndarray) -> Interval:
    """Seeds that all agree do not show that the next one would, so they get no interval."""
    half_width = np.where(half_width > 1e-12 * np.abs(value), half_width, np.nan)
    return Interval(value, value - half_width, value + half_width)
