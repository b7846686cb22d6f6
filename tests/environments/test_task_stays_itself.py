"""Under default settings, the task that is learned and reported is the one that the user wrote."""

import contextlib
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy.special import softmax

from scalable_agent_v2 import Config, export_policy, load_policy
from scalable_agent_v2.environments.batches import make_batch
from scalable_agent_v2.environments.spaces import Input
from scalable_agent_v2.environments.tasks import EnvironmentOptions, find_task
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.learning.learner import Learner
from scalable_agent_v2.networks.statistics import ObservationStatistics
from scalable_agent_v2.resolve.plans import make_plan, resolve
from scalable_agent_v2.storage import migrations
from tests.helpers import final_return, rows, run, weights, world

slow = pytest.mark.slow


def pitfall(name):
    return f"tests.pitfalls:{name}"


@pytest.mark.parametrize(
    "arguments, best", [("", 10), pytest.param("sure=2000,prize=10000", 5000, marks=slow)]
)
def test_an_image_task_is_learned_from_its_own_rewards(arguments, best, capsys):
    settings = {"level_name": pitfall(f"Jackpot({arguments})"), "test_num_episodes": 1000}
    assert final_return(None, 20_000, **settings) == pytest.approx(best, rel=0.12)
    assert ("its rewards are multiplied by" in capsys.readouterr().out) == (best > 30)


def test_each_task_gets_the_reward_scale_that_it_still_needs():
    def scales(*tasks, **settings):
        plan = make_plan(Config(tasks=tasks, **settings))
        assert plan.config.reward_clipping == "none"
        return [task.reward_scale for task in plan.spec.tasks.values()]

    large, small = pitfall("Jackpot(prize=900)"), pitfall("Jackpot(prize=2)")
    assert scales(large, small) == [0.001, 1]
    assert scales(large, reward_scale=0.001) == scales(large, rescale_tasks=False) == [1]
    assert scales(world("Signpost(pay=200)"), world("Signpost(pay=2e6)")) == [1, 1e-5]
    assert scales("minatar/seaquest") == [1]


@pytest.mark.parametrize(
    "units", ["unit=0.001", *(pytest.param(x, marks=slow) for x in ("unit=1e5", "zero=5000"))]
)
def test_a_second_task_in_other_units_is_learned_and_exported(units, capsys):
    tasks = {"a": pitfall("Cue"), "b": pitfall(f"Cue(shift=1,tag=1.0,{units})")}
    results = run(None, 80_000, tasks=tasks, frames_per_task=40_000, deterministic=True)
    assert results["a"]["final_return"] > 0.6 and results["b"]["final_return"] > 0.85
    assert "Task b: its numbers are in other units" in capsys.readouterr().out
    seen, _ = make_batch(find_task(tasks["b"]), EnvironmentOptions(), 1).environments[0].reset()
    (policy := load_policy("run", "b")).act(seen)
    export_policy("run")
    exported = (model := tf.saved_model.load("run/export")).tasks["b"](seen[None])
    assert_allclose(exported["parameters"][0], policy.parameters, atol=1e-4, err_msg=str(model))


def test_an_offset_of_a_few_deviations_stays_and_a_far_one_still_shows():
    tasks = [pitfall(f"Cue(zero={x})") for x in (0, 3, 1000, 100_000)]
    first, near, far, farther = (
        x.leaves[0] for x in make_plan(Config(tasks=tasks)).spec.tasks.values()
    )
    assert not first.factors and not near.factors
    assert [1000 + far.shifts[0], 100_000 + farther.shifts[0]] == pytest.approx([3, 5], abs=0.4)


def test_running_statistics_are_those_of_all_that_was_seen_and_spare_ordinary_numbers():
    first = {"mean": (1.0, 0.0, 0.0), "std": (0.1, 1.0, 1.0), "standardized": (True, False, False)}
    statistics = ObservationStatistics([Input("vector", (3,), "float32", **first)])
    random = np.random.default_rng(0)
    seen = random.normal([4, 1, 0], [3, 2, 50], (40, 64, 32, 3)).astype(np.float32)
    counts = random.random((40, 64, 32)) < 0.8
    for values, counted in zip(seen, counts, strict=True):
        statistics.update(statistics.sums([values], counted), 1.0)
        statistics.update(statistics.sums([1000 * values], counted), 0.0)
    every = np.concatenate([np.tile([[0.9, 0, 0], [1.1, 0, 0]], (1024, 1)), seen[counts]])
    mean, std = every.mean(axis=0), every.std(axis=0)
    expected = [(7 - mean[0] + 2 * 0.1) / std[0], 7, 7 / (std[2] / 5)]
    assert_allclose(statistics.standardize(0, tf.fill([3], 7.0)), expected, rtol=1e-4)


def largest_input(logdir, height):
    stored = weights(logdir)
    mean, std = (stored[f"policy/statistics/running/0/{x}"][0] for x in ("mean", "std"))
    return (height - mean) / std


@pytest.mark.parametrize(
    "agent, task, top",
    [
        ("ppo", "Climb", 40),
        pytest.param("dqn", "Climb(unit=0.001,continuous=False)", 0.04, marks=slow),
        pytest.param("impala", "Climb(unit=100)", 4000, marks=slow),
    ],
)
def test_the_statistics_fit_what_a_trained_policy_sees(agent, task, top):
    # No action here has a later effect. At PPO's discount for MuJoCo, the policy stalls near 43.
    horizon = {"discounting": 0.9} if agent == "ppo" else {}
    assert final_return(None, 50_000, level_name=pitfall(task), agent=agent, **horizon) > 60
    (first,) = json.loads(Path("run/config.json").read_text())["spec"]["inputs"]
    assert (top - first["mean"][0]) / first["std"][0] > 20 and largest_input("run", top) < 5


@pytest.mark.slow
def test_the_statistics_stand_still_once_there_is_an_old_task():
    settings = {"agent": "a2c", "tasks": [pitfall("Climb(unit=100)"), pitfall("Climb(unit=900)")]}
    run(None, 1024, frames_per_task=1024, **settings)
    after_first = largest_input("run", 4000)
    assert weights()["policy/statistics/running/0/count"] > 3000
    run(None, 2048, frames_per_task=1024, **settings)
    run(None, 2048, "child", frames_per_task=1024, init_from="run", **settings)
    assert largest_input("run", 4000) == largest_input("child", 4000) == after_first


def test_a_methods_copy_of_the_network_has_the_same_statistics():
    plan = make_plan(Config(level_name=pitfall("Climb(unit=100)"), method="clear,teacher"))
    learner = Learner(plan.agent, plan.make_policy(), plan.methods, plan.learner)
    learner.update(learner.policy.blank_batch(8, 4), 0.0)
    (copy,), own = learner.view.copied_statistics, learner.policy.network.statistics
    assert copy.running["0"].count.numpy() == own.running["0"].count.numpy() == 2048 + 32


def test_an_action_that_a_task_lacks_is_never_taken_and_no_other_is_doubled():
    tasks = {"two": world("Signpost(actions=2)"), "three": world("Signpost(actions=3)")}
    settings = {"agent": "a2c", "learning_rate": 0, "head_scale": 0, "test_num_episodes": 2000}
    results = run(None, 512, tasks=tasks, frames_per_task=256, **settings)
    assert [x["final_return"] for x in results.values()] == pytest.approx([1 / 2, 1 / 3], abs=0.04)
    export_policy("run")
    model = tf.saved_model.load("run/export")
    logits = model.tasks["two"](np.float32([[0, 1]]))["parameters"][0]
    assert_allclose(softmax(logits), [0.5, 0.5, 0], atol=1e-4)


def test_each_part_of_an_action_is_masked():
    tasks = {"few": pitfall("Dials(counts=[2])"), "many": pitfall("Dials(counts=[3,2])")}
    run(None, 512, tasks=tasks, frames_per_task=256, agent="a2c")
    (policy := load_policy("run", "few")).act(0)
    assert (policy.parameters > -1e8).tolist() == [True, True, False, True, False]


@pytest.mark.parametrize(
    "name", ["one_instance", "one_instance_in_new_wrappers", "vector_of_one_instance"]
)
def test_a_factory_that_returns_one_object_is_refused(name):
    with pytest.raises(ConfigError, match="same environment each time"):
        resolve(Config(level_name=pitfall(name)))


@pytest.mark.parametrize(
    "name",
    ["RandomOpponent", "opponents"]
    + [f"RandomOpponent(draws_from={x})" for x in ("observation_space", "moves")],
)
def test_the_seed_fixes_what_an_environment_samples_from_its_spaces(name):
    def draws(*seeds):
        batch = make_batch(find_task(pitfall(name)), EnvironmentOptions(), 2)
        with contextlib.closing(batch):
            return [*map(int, batch.reset(seeds))]

    assert draws(1, 2) == draws(1, 2) != draws(3, 4)
    assert len({*draws(1, 2)}) == 2


def test_a_game_is_reported_whole_and_learned_life_by_life():
    tasks = [pitfall(x) for x in ("lives", "lives_in_a_vector", "one_life")]
    run(None, 3072, tasks=tasks, frames_per_task=1024, agent="a2c")
    assert {(x["task"], x["mean_return"]) for x in rows("evaluation")} == {
        *zip(tasks, (12, 12, 4), strict=True)
    }
    batch = make_batch(find_task(tasks[0]), EnvironmentOptions(), 1)
    for _ in range(2):  # The second reset comes in mid-game.
        batch.reset([1])
        assert [batch.step([0], [9]).terminated[0] for _ in range(5)] == [0, 0, 0, 1, 0]


@pytest.mark.parametrize("extension", [{}, {"logdir": "branch", "branch_from": "run"}])
def test_a_longer_run_leaves_the_drift_where_it_was(extension):
    settings = {"agent": "a2c", "level_name": world("Signpost(actions=1,pay=0.0..10.0)")}
    run(None, 1024, evaluations_per_phase=2, **settings)
    run(None, 4096, evaluations_per_phase=8, **settings, **extension)
    found = [row["mean_return"] for row in rows("evaluation", extension.get("logdir", "run"))]
    assert found[:3] == [0, 5, 10] and {*found[3:]} == {10}


def test_a_stored_run_keeps_the_length_of_its_drift():
    stored = {"agent": "a2c", "torso": "mlp", "hidden_size": 64, "total_environment_frames": 900}
    for task, length in (("CartPole-v1(gravity=1e-05..20,a=1)", 900), ("m:T(a='..')", None)):
        upgraded = migrations.from_format2(stored | {"tasks": [task]}, ["vector"])
        assert upgraded.get("drift_frames") == length and upgraded["former_rules"]


def game_of(task, frame=0, **options):
    batch = make_batch(find_task(task), EnvironmentOptions(drift_frames=100, **options), 1)
    batch.frame = frame
    batch.reset([0])
    return batch.environments[0].unwrapped


def test_what_a_control_task_derives_from_an_attribute_follows_it():
    assert game_of("CartPole-v1(length=1.0)").polemass_length == 0.1
    assert game_of("CartPole-v1(length=1.0)", former_rules=True).polemass_length == 0.05
    drifted = game_of("CartPole-v1(masspole=0.0..2.0)", frame=50)
    assert (drifted.total_mass, drifted.polemass_length) == (2, 0.5)
    assert game_of("CartPole-v1(length=1.0,polemass_length=7)").polemass_length == 7
    assert game_of("Pendulum-v1(max_torque=5)").action_space == gymnasium.spaces.Box(-5, 5, (1,))


def test_the_run_says_which_attributes_of_another_task_were_set():
    tasks = "CartPole-v1(length=1.0)", pitfall("Cart(length=1.0)")
    spec = resolve(Config(tasks=tasks)).spec
    assert [task.attributes for task in spec.tasks.values()] == [(), ("length",)]


def test_with_an_lstm_the_value_has_memory_too():
    plan = resolve(Config(level_name="CartPole-v1", core="lstm"))
    policy = plan.make_policy()
    step = tf.nest.map_structure(lambda x: x[0], policy.blank_batch(1, 2).unrolls.env_outputs)
    blank = policy.initial_state(2)
    values = [policy.infer(step, state)[1] for state in (blank, [x + 1 for x in blank])]
    assert np.all(values[0] != values[1])
    with pytest.raises(ConfigError, match="without the memory"):
        resolve(Config(level_name="Pendulum-v1", agent="ppo", core="lstm", value_torso="separate"))
