"""The intervals across seeds: against SciPy, and their coverage in simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from scalable_agent_v2.report import estimates

SHAPES = {
    "normal": lambda random, size: random.normal(size=size),
    "uniform": lambda random, size: random.random(size),
    "skewed": lambda random, size: random.lognormal(0, 0.5, size),
    # As on Breakout, where one run in five stays on a plateau.
    "plateau": lambda random, size: np.where(
        random.random(size) < 0.2, random.normal(6, 0.5, size), random.normal(14, 2, size)
    ),
}
each_size = pytest.mark.parametrize("seeds", [2, 3, 5, 10])


def coverage(interval, truth):
    return np.mean((interval.low <= truth) & (truth <= interval.high))


def test_they_are_students_and_yuens():
    values = np.array([1.0, 2, 4, 8, 30])
    mean = estimates.mean_over_tasks(values[None])
    assert_allclose(mean[1:], stats.ttest_1samp(values, 0).confidence_interval())
    values = np.array([1.0, 2, 5, 8, 9])
    yuen = stats.ttest_ind(values, np.zeros(5), equal_var=False, trim=0.25).confidence_interval()
    iqm = estimates.pooled_iqm(values[None])
    assert iqm.value == 5 and iqm[1:] == pytest.approx(tuple(yuen))


def test_tasks_that_move_together_are_worth_one_and_a_missing_seed_is_left_out():
    values = np.array([1.0, 2, 6])
    assert_allclose(*(estimates.mean_over_tasks(np.tile(values, [n, 1])) for n in (1, 7)))
    table = estimates.by_task_and_seed([{11: 1, 12: 2, 13: 6}, {11: 10, 13: 20}])
    assert estimates.mean_over_tasks(table).value == (3 + 15) / 2
    assert estimates.pooled_iqm(table).value == (2 + 6 + 10) / 3


def test_one_seed_and_seeds_that_agree_have_no_interval_and_a_clean_sweep_has_a_wide_one():
    for values in ([[3.0]], [[0.1, 0.1, 0.1]], [[0.0, 0.0]]):
        assert np.isnan(estimates.pooled_iqm(np.array(values)).low)
    value, low, high = estimates.probability_of_improvement(np.ones((3, 2)), np.zeros((3, 2)))
    assert (value, high) == (1, 1) and low < 0.5


@each_size
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("tasks, shared", [(1, 0), (3, 0), (3, 1)])
def test_the_means_cover(seeds, shape, tasks, shared):
    """`shared` is the weight of what a run's tasks have in common."""
    random, draw = np.random.default_rng(0), SHAPES[shape]
    values = (1 - shared) * draw(random, (4000, tasks, seeds))
    values += shared * draw(random, (4000, 1, seeds))
    assert coverage(estimates.mean_over_tasks(values), values.mean()) > 0.88
    trimmed = stats.trim_mean(values, (tasks * seeds // 4) / (tasks * seeds), axis=None)
    assert coverage(estimates.pooled_iqm(values), trimmed) > (0.88 if seeds < 5 else 0.93)


@each_size
@pytest.mark.parametrize("lead", [0, 1, 3])
def test_the_probability_of_improvement_covers(seeds, lead):
    ours, theirs = np.random.default_rng(0).normal(size=(2, 300, 1, seeds))
    found = np.transpose(list(map(estimates.probability_of_improvement, ours + lead, theirs)))
    assert coverage(estimates.Interval(*found), stats.norm.cdf(lead / 2**0.5)) > 0.92
