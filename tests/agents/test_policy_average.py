"""--policy_average: its arithmetic, and that everything outside training plays it."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from scalable_agent_v2 import Config, load_policy
from scalable_agent_v2.learning.policy_average import PolicyAverage
from scalable_agent_v2.trained.test_mode import evaluate_run
from tests.helpers import PAIR, rows, run, weights
from tests.pinned import fixed_learner
from tests.trained.test_taking_it_away import exported

SMALL = {"num_actors": 1, "environments_per_actor": 4, "batch_size": 4, "unroll_length": 4}
SMALL |= {"deterministic": True, "learning_rate": 0.02, "hidden_size": 8}
CUE = np.float32([1, 0, 0, 0, 0])


def group(saved, name):
    return {x.partition("/")[2]: own for x, own in saved.items() if x.startswith(f"{name}/")}


def logits(logdir, **options):
    policy = load_policy(logdir, PAIR[0], **options)
    policy.act(CUE)
    return policy.parameters


def test_it_forgets_the_untrained_weights_and_then_follows_at_its_rate():
    weight, count = tf.Variable(1000.0), tf.Variable(7.0, trainable=False)
    average = PolicyAverage({"weight": weight, "count": count}, rate=0.25)
    assert list(average.state["average"]) == ["weight"]
    update, expected = tf.function(average.update), 0.0
    for earlier, value in enumerate(np.random.default_rng(0).normal(size=50)):
        weight.assign(value)
        update()
        expected += (0.25 if earlier >= 30 else 10 / (10 + earlier)) * (value - expected)
        assert_allclose(average.state["average"]["weight"], expected, atol=1e-4)


def test_it_changes_nothing_in_training_and_all_else_plays_it():
    settings = SMALL | {"normalize_observations": False, "test_num_episodes": 4000}
    for logdir, rate in (("plain", 0), ("run", 0.01)):
        run("Match", 320, logdir, policy_average=rate, **settings)
    plain, saved = weights("plain"), weights()
    np.testing.assert_equal(group(saved, "policy"), group(plain, "policy"))
    assert not group(plain, "average")

    average, x = group(saved, "average"), CUE
    for layer in (f"encoder/vector_torso/{i}" for i in (0, 1)):
        x = np.tanh(x @ average[f"{layer}/kernel"] + average[f"{layer}/bias"])
    expected = x @ average["policy_head/linear/kernel"] + average["policy_head/linear/bias"]
    assert not np.allclose(logits("plain"), expected, atol=0.01)
    assert_allclose(logits("run"), expected, atol=1e-5)
    model = exported()
    assert_allclose(model.act(CUE[None])["parameters"][0], expected, atol=1e-5)

    # A run that begins from this one and learns nothing has the average as its only weights.
    frozen = settings | {"learning_rate": 0, "policy_average": 0}
    run("Match", 320, "copy", init_from="run", **frozen)
    np.testing.assert_equal(group(weights("copy"), "policy"), average)
    last = {x: rows("evaluation", x)[-1]["mean_return"] for x in ("run", "copy", "plain")}
    assert last["run"] == last["copy"] != last["plain"]
    tested = {logdir: evaluate_run(Config(logdir=logdir)) for logdir in last}
    assert tested["run"] == tested["copy"] != tested["plain"]


@pytest.mark.slow
def test_a_kept_policy_is_the_average_and_a_branch_goes_on_with_both_sets_of_weights():
    settings = SMALL | {"tasks": PAIR, "frames_per_task": 320, "method": "none"}
    for keep in ("policy", "state"):
        run(None, 640, keep, keep=keep, policy_average=0.01, **settings)
    assert_array_equal(*(logits(x, checkpoint="phase:1") for x in ("policy", "state")))
    run(None, 656, "branch", branch_from="state", learning_rate=0)
    before, after = weights("state"), weights("branch")
    np.testing.assert_equal(group(after, "policy"), group(before, "policy"))
    assert after["average_updates/count"] == before["average_updates/count"] + 1


@pytest.mark.parametrize("agent, task", [("dqn", "Match"), ("td3", "Aim"), ("ppo", "Match")])
@pytest.mark.slow
def test_every_agent_keeps_one(agent, task):
    settings = {"warmup_frames": 100} if agent != "ppo" else {"epochs": 2}
    run(task, 300, agent=agent, policy_average=0.01, evaluations_per_phase=0, **settings)
    policy, average = (group(weights(), name) for name in ("policy", "average"))
    policy = {name: x for name, x in policy.items() if "statistics/" not in name}
    assert policy.keys() == average.keys() and weights()["average_updates/count"] > 10
    assert all(0 < np.abs(policy[name] - average[name]).max() < 0.1 for name in policy)


@pytest.mark.parametrize("rate", [0, 0.5])
def test_modules_are_stored_at_the_learners_rate(rate):
    learner, batch, clock = fixed_learner(method="modules", policy_average=rate)
    learner.hooks.state["method/modules"]["updates"].assign(100)
    stored = learner.policy.named_variables["modules/weights/baseline_head/bias"]
    learner.update(batch, 0.0, clock)
    own = learner.policy.named_weights["baseline_head/bias"]
    assert_allclose(stored[0], (rate or 1) * own.numpy())
    assert "average" not in learner.state
