"""Environments as people really write them: each works, or gets a message in its author's terms."""

import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from flags.main import exit_status
from scalable_agent_v2 import Config, load_policy
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve.plans import make_plan, resolve
from scalable_agent_v2.storage.folder import RunFolder
from tests import habits, more_habits
from tests.helpers import ROOT, final_return, rows, run, weights

A2C = {"agent": "a2c", "environments_per_actor": 4, "test_num_episodes": 8}


def task(name):
    module = "habits" if hasattr(habits, name.partition("(")[0]) else "more_habits"
    return f"tests.{module}:{name}"


def exported():
    assert exit_status(["--mode=export", "--logdir=run"]) == 0
    return tf.saved_model.load("run/export")


@pytest.mark.parametrize(
    "name, settings",
    [
        ("Prices", {"agent": "impala", "learning_rate": 0.01, "unroll_length": 4}),
        ("Microvolts", {"agent": "a2c", "learning_rate": 0.01}),
        ("Prices", {"agent": "dqn", "total_environment_frames": 3000, "n_step": 1}),
    ],
)
def test_numbers_of_any_size_are_learned_and_the_policy_keeps_their_statistics(name, settings):
    settings = dict(settings)
    frames = settings.pop("total_environment_frames", 12_000)
    assert final_return(None, frames, level_name=task(name), **settings) > 9.3
    environment, policy = getattr(habits, name, more_habits.Microvolts)(), load_policy("run")
    policy.act(observation := environment.reset(seed=0)[0])
    assert policy.parameters.argmax() == environment.bit
    model = exported()
    result = model.act(tf.nest.map_structure(lambda x: x[None], observation))
    np.testing.assert_allclose(result["parameters"][0], policy.parameters, atol=1e-4)


def test_without_normalising_prices_stay_at_chance():
    settings = {"learning_rate": 0.01, "unroll_length": 4, "normalize_observations": False}
    assert final_return(None, 12_000, level_name=task("Prices"), **settings) < 6


def test_statistics_are_the_first_phases_and_never_change():
    def statistics(plan):
        return np.array([plan.spec.inputs[0].mean, plan.spec.inputs[0].std])

    tasks = [task("Prices"), task("Cue")]
    plan = make_plan(Config(tasks=tasks, logdir="run"))
    np.testing.assert_allclose(statistics(plan), [[125, 1e5], [25, 1e5]], rtol=0.02)
    plan.folder.path.mkdir()
    plan.write_config()
    later = Config(logdir="run"), Config(tasks=tasks[::-1], init_from="run", seed=2)
    assert all((statistics(make_plan(config)) == statistics(plan)).all() for config in later)


def test_numbers_of_an_ordinary_size_keep_their_scale():
    (own,) = make_plan(Config(level_name=task("Cue"))).spec.inputs
    assert (own.mean, own.std) == ((0, 0.5), (1, 1))  # The second stands still.


def test_a_stored_run_and_one_that_starts_from_it_stay_unnormalised():
    stored = str(ROOT / "tests/stored_runs/format1/a2c")
    old = RunFolder(Path(stored)).read_config()
    new = Config(
        agent="a2c", level_name=old.level_name, hidden_size=old.hidden_size, init_from=stored
    )
    for plan in map(make_plan, (Config(logdir=stored), new)):
        assert plan.config.normalize_observations is False and not plan.spec.inputs[0].mean


@pytest.mark.parametrize(
    "name, advice",
    [
        ("normalized_observation", "NormalizeObservation.*--normalize_observations"),
        ("normalized_below_a_time_limit", "NormalizeObservation.*--normalize_observations"),
        ("FractionsAsBytes", r"type uint8, which cannot hold the value 0\.[19] of a float32"),
        ("LargeAsBytes", "type uint8, which cannot hold the value 300"),
        ("TwoRewards", r"step\(\) must return one number as its reward"),
        ("FourValues", r"step.* must return \(observation, reward, terminated, truncated, info\)"),
        ("four_values_behind_a_wrapper", r"returned \(ndarray, float, bool, dict\)"),
        ("BareReset", r"reset.* must return \(observation, info\), and returned one ndarray"),
        ("ResetWithoutSeed", "its reset takes no seed"),
        ("Heavy(gravty=1..2)", r"no argument or attribute 'gravty'. Did you mean gravity\?"),
    ],
)
def test_the_validation_explains_a_mistake(name, advice):
    with pytest.raises(ConfigError, match=advice) as caught:
        resolve(Config(level_name=task(name)))
    assert "scalable_agent_v2" not in str(caught.value)


@pytest.mark.parametrize("name, repeats", [("normalized_reward", 1), ("clipped_reward", 2)])
def test_returns_are_raw_below_a_wrapper_that_shapes_what_is_learned(name, repeats):
    settings = {"num_action_repeats": repeats, "reward_scale": 1, "discounting": 0, **A2C}
    assert final_return(None, 200, level_name=task(name), **settings) == 1000
    assert rows("training")[0]["episode_returns"].get(task(name), 1000) == 1000
    assert rows("training")[-1]["baseline_loss"] < 100  # Raw rewards would make it 2,500 or more.


@pytest.mark.parametrize("name", ["ArrayReward", "ArraysEverywhere", "SmoothPixels"])
def test_harmless_types_are_taken(name):
    assert 0 < final_return(None, 100, level_name=task(name), **A2C) <= 10


@pytest.mark.parametrize("name", ["GlobalRandom", "RandomWhenMade"])
def test_the_seed_also_fixes_the_global_generators(name):
    for logdir in "12":
        run(None, 200, logdir, level_name=task(name), evaluations_per_phase=0, **A2C)
    np.testing.assert_equal(weights("1"), weights("2"))


@pytest.mark.parametrize(
    "names, settings",
    [
        (["Masked"], {"method": "anchor", "boredom_noise": 50, "unroll_length": 20}),
        (["MaskInInfo", "MaskInInfo(actions=3)"], {"agent": "dqn", "warmup_frames": 100}),
        (["MaskInParts"], A2C),
        (["MaskInParts"], {"agent": "ppo", "unroll_length": 4, "epochs": 2}),
    ],
)
def test_no_illegal_move_is_made(names, settings):
    """These tasks raise at one."""
    phases = {"frames_per_task": 300} if len(names) > 1 else {}
    run(
        None,
        8000 if "method" in settings else 600,
        tasks=list(map(task, names)),
        **phases,
        **settings,
    )
    assert np.isfinite(rows("training")[-1]["total_loss"])
    name = names[-1].partition("(")[0]
    environment = getattr(habits, name, None) or getattr(more_habits, name)
    environment = environment(3) if len(names) > 1 else environment()
    policy, model = load_policy("run", task(names[-1])), exported()
    for seed in range(20):
        observation, info = environment.reset(seed=seed)
        masks = [np.hstack(mask)[None].astype(bool) for mask in info.values()]
        batch = tf.nest.map_structure(lambda x: x[None], observation)
        environment.pay(model.tasks[task(names[-1])](batch, *masks)["action"].numpy()[0])
        environment.pay(policy.act(observation, info=info))
    if info:
        with pytest.raises(ConfigError, match="info=info"):
            policy.act(observation)


def test_the_losses_see_only_legal_actions():
    from tests.pinned import fixed_learner

    learner, batch, clock = fixed_learner(Config(level_name=task("Masked"), method="anchor"))
    state, steps, acted = batch.unrolls
    legal = tf.ones_like(steps.observation[-1]) * [1, 1, 0, 0]
    steps = steps._replace(observation=(*steps.observation[:-1], legal))
    acted = acted._replace(policy=tf.where(legal[:-1] > 0, acted.policy, -1e9))
    batch = batch._replace(unrolls=type(batch.unrolls)(state, steps, acted))
    gradients, terms, _ = learner.gradients(batch, clock)
    bias = dict(zip(learner.policy.named_weights, gradients, strict=True))[
        "policy_head/linear/bias"
    ]
    assert bias.numpy()[:2].all() and not bias.numpy()[2:].any()
    assert abs(terms["total_loss"]) < 100 and terms["policy_cloning_loss"] > 0
    assert np.max(
        learner.losses(batch, learner.policy.unroll(batch.unrolls))[1]["entropy"]
    ) < np.log(2)


def test_success_and_named_numbers_reach_the_log_the_summary_and_the_report(capsys, caplog):
    tasks = {"ever": task("Succeeds"), "at the end": task("Succeeds(key=is_success)")}
    settings = A2C | {"evaluation_episodes": 128, "test_num_episodes": 128, "frames_per_task": 320}
    summary = run(None, 640, tasks=tasks, info_keys="distance,speed", **settings)
    finals = [(own["final_success"], own["final_info/distance"]) for own in summary.values()]
    assert finals == [(0.25, 2), (0, 2)] and rows("evaluation")[0]["success_rate"] == 0.25
    assert any(
        x.get("episode_infos", {}).get("ever", {}).get("success_rate") for x in rows("training")
    )
    assert "has no 'speed'" in caplog.text
    assert exit_status(["--mode=report", "--logdir=run"]) == 0
    assert ",ever,final_success,0.25," in Path("run/results.csv").read_text()
    assert Path("run/figures/success.pdf").exists()
    assert exit_status(["--mode=test", "--logdir=run"]) == 0
    assert "success rate" in capsys.readouterr().out
    assert exit_status(["--mode=test", "--logdir=run", "--info_keys=note"]) == 1
    assert "info['note'] must be one number" in capsys.readouterr().err


@pytest.mark.parametrize("agent", ["impala", "a2c"])
def test_tasks_drift_with_the_runs_clock_in_training_and_in_evaluation(agent):
    tasks = {"told": task("Clocked"), "heavy": task("Heavy(gravity=10..20,mass=1..3,floors=1..5)")}
    settings = {"environments_per_actor": 8, "unroll_length": 5, "evaluations_per_phase": 2}
    settings |= {"batch_size": 8, "num_actors": 1} if agent == "impala" else {}
    settings |= {
        "info_keys": ["weight", "floors"],
        "test_num_episodes": 2,
        "evaluation_episodes": 2,
    }
    run(
        None,
        1600,
        level_name="simultaneous",
        tasks=tasks,
        agent=agent,
        frames_per_task=800,
        **settings,
    )
    told, heavy = ([x for x in rows("evaluation") if x["task"] == name] for name in tasks)
    assert [row["mean_return"] for row in told] == [0, 400, 800, 1200, 1600]
    seen = [(row["mean_return"], row["info/weight"], row["info/floors"]) for row in heavy]
    assert seen == [(10, 2, 1), (12.5, 3, 2), (15, 4, 3), (17.5, 5, 4), (20, 6, 5)]
    last = rows("training")[-1]["episode_returns"]
    assert 1100 < last["told"] < 1600 and 16.8 < last["heavy"] < 20


@pytest.mark.parametrize("name", ["vector", "vector_of_three", "native_vector"])
@pytest.mark.slow
def test_a_vector_environment_is_a_task(name):
    settings = {"environments_per_actor": 8, "learning_rate": 0.01, "unroll_length": 4}
    result = final_return(None, 6000, level_name=task(name), agent="a2c", **settings)
    assert result == 5 if name == "native_vector" else result > 8


@pytest.mark.parametrize("entry_point", [habits.Constant, "__main__:Mine"])
def test_an_id_that_the_script_has_registered_is_a_task(entry_point, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Mine", habits.Constant, raising=False)
    registered = gymnasium.envs.registration.EnvSpec("Mine-v0", entry_point, max_episode_steps=3)
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", registered)
    assert final_return(None, 40, level_name="Mine-v0", **A2C) == 300


@pytest.mark.slow
def test_short_names_are_stored_and_a_study_file_can_give_them(capsys):
    light, heavy = "CartPole-v1(gravity=5)", "CartPole-v1(gravity=30,length=0.1)"
    flags = [f"--tasks= light = cartpole-v1( gravity=5 ),heavy={heavy},Light", "--agent=a2c"]
    flags += ["--frames_per_task=256", "--evaluations_per_phase=1", "--test_num_episodes=2"]
    assert exit_status([*flags, "--logdir=run", "--total_environment_frames=256"]) == 0
    stored = json.loads(Path("run/config.json").read_text())
    assert stored["tasks"] == ["light", "heavy", "light"]
    assert stored["task_names"] == [f"heavy={heavy}", f"light={light}"]
    assert exit_status(["--mode=test", "--logdir=run"]) == 0
    assert load_policy("run", "heavy").act(np.zeros(4)) in (0, 1)
    assert exit_status([flags[0].replace("=5", "=6"), "--logdir=run"]) == 2
    Path("mine.toml").write_text(
        f'tasks = {{light = "{light}", heavy = "{heavy}"}}\n[one]\nlevel_name = "sequential"\n'
    )
    assert exit_status(["--study=mine.toml", "--dry_run"]) == 0
    assert exit_status(["--study=forgetting", flags[0], "--dry_run", "--seeds=1"]) == 0
    assert "impala-heavy-11" in capsys.readouterr().out
    for wrong in ("a=CartPole-v1,a=Acrobot-v1", "minatar=CartPole-v1"):
        assert exit_status([f"--tasks={wrong}"]) == 2
