import contextlib
from pathlib import Path

import numpy as np
import pytest

from scalable_agent_v2 import load_results
from scalable_agent_v2.report import estimates, measures
from scalable_agent_v2.report.curves import Curve, Point
from scalable_agent_v2.report.numbers import significant
from scalable_agent_v2.settings.schedules import Schedule
from scalable_agent_v2.storage.folder import RunFolder
from scalable_agent_v2.storage.log import RunLog
from scalable_agent_v2.structs import Episode
from tests.helpers import golden
from tests.report.logs import write_run


def history(frames, means, task="b", total=None, error=0.0, episodes=20, update_frames=4):
    schedule = Schedule(("a", "b"), (10, 10), total or frames[-1], update_frames=update_frames)
    points = [Point(*each, error, episodes) for each in zip(frames, means, strict=True)]
    return measures.History(Curve(points), schedule, task)


def test_measures_and_errors_of_a_curve_worked_out_by_hand():
    own = history([0, 10, 20, 30, 40, 50], [2, 4, 12, 7, 10, 9], error=0.1)
    assert own.curve.gain == 10
    found = measures.measure(own, 10).found
    area = (3 + 8 + 9.5 + 8.5 + 9.5) / 5
    assert found["cumulative_return"] == pytest.approx((area, 0.1 * 4.5**0.5 / 5))
    assert found["forgetting"] == pytest.approx(((5 + 1) / 2 / 10, 0.2 / 2 / 10))
    assert found["zero_shot_transfer"] == pytest.approx((0.2, 0.02**0.5 / 10))
    assert measures.learned_return(own).value == (12 + 10) / 2
    separate = history([0, 20], [2, 18]).curve  # Its mean over the first ten frames is 6.
    areas = measures.transfer_areas(own, separate, 2, 10)
    assert measures.forward_transfer(areas, [areas]).value == pytest.approx(0.2 / 0.6)


def test_forward_transfer_is_the_ratio_of_the_seeds_means():
    seeds = [measures.Areas(measures.Measured(0.7), measures.Measured(x)) for x in (0.85, 0.55)]
    parts = [measures.forward_transfer(each, seeds).value for each in seeds]
    assert parts == pytest.approx([-0.5, 0.5])  # A mean of ratios would be -0.33.


def test_the_training_return_counts_each_episode_by_its_frames_however_the_log_groups_them():
    episodes = [Episode("a", 10.0, 10, 0)] * 9 + [Episode("a", 400.0, 410, 0)]
    for name, groups in {"one": [episodes], "two": [episodes[:2], episodes[2:]]}.items():
        (folder := RunFolder(Path(name))).path.mkdir()
        with contextlib.closing(RunLog(folder, 0, lambda row: None)) as log:
            rows = [log.training(1, 1, {}, each, {}) for each in groups]
        assert measures.training_returns(rows)["a"].value == pytest.approx(0.18 * 10 + 0.82 * 400)


def test_the_last_task_counts_as_not_forgotten_and_pairs_are_measured_on_held_out_twins():
    curves = {"procgen/ninja": [0, 8, 4, 2], "b": [1, 2, 10, 5], "c": [0, 1, -2, 4]}
    curves["procgen/ninja_test"] = [0, 5, 4, 1]
    settings = {"tasks": list(curves)[:3], "evaluation_tasks": ["procgen/ninja_test"]}
    write_run(Path("run"), curves, **settings)
    assert load_results("run").forgetting[:3].tolist() == pytest.approx([6 / 8, 5 / 9, 0])
    pairs = load_results("run", "pairs")
    found = zip(pairs.evaluated_on, pairs.trained_on, pairs.measure, pairs.value, strict=True)
    assert list(found) == [
        ("procgen/ninja_test", "b", "isolated_forgetting", 1 / 5),
        ("procgen/ninja_test", "c", "isolated_forgetting", 3 / 5),
        ("b", "procgen/ninja", "isolated_transfer", 1 / 10),
        ("b", "c", "isolated_forgetting", 5 / 10),
        ("c", "procgen/ninja", "isolated_transfer", 1 / 4),
        ("c", "b", "isolated_transfer", -3 / 4),
    ]


def test_a_phases_end_is_the_evaluation_that_was_made_there():
    own = history([0, 12, 23, 31, 43], [0, 0, 8, 2, 8], total=40)
    assert measures.forgetting(own, 8).value == 6 / 8  # Not 5.8 - 2.75, read off the lines.


@pytest.mark.parametrize(
    "own, reason",
    [
        (history([0, 10, 20, 30], [5, 5, 5, 3]), "not learned"),
        (history([0, 10, 20], [0, 0, 8]), "never left"),
        (history([0, 10, 20, 30], [0, 0, 8, 2], task="c"), "never trained"),
        (history([0, 10, 25, 30], [0, 0, 8, 2]), "no evaluation at frame 20"),
        (history([0, 10, 20], [0, 0, 8], total=30), "no evaluation at frame 30"),
        (history([10, 20, 30], [0, 8, 2]), "no evaluation at frame 0"),
        (history([0, 32], [0, 8], total=30, update_frames=50), "no evaluation at frame 20"),
        (history([0, 10, 20, 30], [0, 0, 60, 22], episodes=1, error=None), "single episode"),
    ],
)
def test_a_forgetting_that_was_not_measured_is_absent_with_its_reason(own, reason):
    assert reason in measures.measure(own, 8).absent["forgetting"]


@pytest.mark.parametrize("episodes, pay", [(16, 1), (100, 1e6), (2, 1e-6)])
def test_one_lucky_episode_is_no_learning(episodes, pay):
    own = history([0, 10, 20, 30], [0, 0, 0, 0], episodes=episodes)
    own.curve.points[2] = Point(20, pay / episodes, pay / episodes, episodes)
    assert own.curve.gain == 0 and "not learned" in measures.measure(own, 1).absent["forgetting"]


def test_noise_alone_seldom_counts_as_learning():
    random = np.random.default_rng(0)

    def has_forgetting(shift):
        returns = random.normal([[0], [0], [shift], [0]], 1, (4, 10))
        own = history([0, 10, 20, 30], [0] * 4)
        means, errors = returns.mean(1), returns.std(1, ddof=1) / 10**0.5
        own.curve.points[:] = map(Point, (0, 10, 20, 30), means, errors, [10] * 4)
        return "forgetting" in measures.measure(own, own.curve.gain).found

    assert sum(has_forgetting(0) for _ in range(500)) <= 10
    assert sum(has_forgetting(3) for _ in range(100)) >= 98


def test_the_interquartile_mean_and_its_interval():
    many, two, one = estimates.estimate_each([[-100, 1, 2, 3, 4, 5, 6, 1000], [1, 3], [1]])
    assert (many.iqm, many.seeds) == (3.5, 8) and many.low < 3.5 < many.high
    assert two[:3] == pytest.approx((2, 2 - 12.7062, 2 + 12.7062), abs=1e-4) and np.isnan(one.low)


def test_averages_and_the_probability_of_improvement_agree_with_rliable():
    theirs = golden("rliable")
    ours, other = (np.transpose(theirs[name]) for name in ("scores", "other_scores"))
    found = {
        "mean": estimates.mean_over_tasks(ours),
        "iqm": estimates.pooled_iqm(ours),
        "probability_of_improvement": estimates.probability_of_improvement(ours, other),
    }
    for name, interval in found.items():
        assert interval.value == pytest.approx(theirs[name][0], abs=1e-9)


@pytest.mark.parametrize(
    "value, text",
    [(0, "0.00"), (1e-6, "1e-06"), (0.01234, "0.0123"), (0.5, "0.50"), (-12.34, "-12.3")]
    + [(459.4, "459"), (123456.7, "123457"), (3e12, "3e+12")],
)
def test_a_return_keeps_its_significant_digits(value, text):
    assert significant(value) == text
