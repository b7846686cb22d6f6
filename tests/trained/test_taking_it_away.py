"""Own networks, test mode, video, `load_policy` and export."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from flags.main import exit_status
from scalable_agent_v2 import Config, load_policy
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.machine import ceiling
from tests import worlds
from tests.helpers import ROOT, finished, run, weights, world

UNTRAINED = {"evaluations_per_phase": 0, "head_scale": 1, "num_actors": 1, "unroll_length": 2}
UNTRAINED |= {"environments_per_actor": 2, "batch_size": 2}


def exported(logdir="run"):
    assert exit_status(["--mode=export", f"--logdir={logdir}", "--export_path=model"]) == 0
    return tf.saved_model.load("model")


def as_batch(observation):
    return tf.nest.map_structure(lambda x: tf.constant(np.array(x)[None]), observation)


def test_an_exported_lstm_has_its_runs_distribution_on_every_kind_of_space():
    tasks = world("EverySpace"), world("EverySpace(side=9)")
    run(None, 8, tasks=tasks, core="lstm", width=8, height=7, **UNTRAINED)
    model, policy, environment = exported(), load_policy("run", tasks[1]), worlds.EverySpace(9)
    for seed in range(4):
        observation, _ = environment.reset(seed=seed)
        policy.reset()
        assert environment.action_space.contains(policy.act(observation))
        result = model.tasks[tasks[1]](
            as_batch(observation), tf.zeros(1), tf.constant([True]), model.initial_state(1)
        )
        np.testing.assert_allclose(result["parameters"][0], policy.parameters, atol=1e-5)
        assert environment.action_space.contains(result["action"].numpy()[0])
    first = policy.parameters
    policy.act(observation, reward=1)
    assert not np.allclose(first, policy.parameters)  # It remembers.
    with pytest.raises(ConfigError, match="different spaces"):
        load_policy("run")


@pytest.mark.parametrize("agent", ["dqn", "td3"])
def test_other_agents_export_their_own_actions(agent):
    stored = ROOT / "tests/stored_runs/format1" / agent
    observation = (worlds.Aim if agent == "td3" else worlds.Match)().reset(seed=0)[0]
    model = exported(stored)
    action = model.act(observation[None])["action"][0]
    np.testing.assert_allclose(action, load_policy(stored).act(observation), rtol=1e-5)


@pytest.mark.parametrize("torso", ["WithSonnet", "WithKeras"])
def test_an_own_torso_is_trained_copied_saved_and_exported(torso):
    settings = UNTRAINED | {"torso": f"tests.torsos:{torso}", "value_torso": "shared"}
    run("Match", 4, "first", **settings | {"learning_rate": 0})
    run("Match", 40, init_from="first", seed=2, target_update_period=3, **settings)
    before, after = weights("first"), weights()
    (name,) = (x for x in after if x.startswith("policy") and after[x].shape == (5, 17))
    assert 0 < np.abs(after[name] - before[name]).max() < 0.05  # From those weights, and moved.
    np.testing.assert_array_equal(after[name.replace("policy", "target")], after[name])
    observation, policy, model = np.float32([1, 0, 0, 0, 1]), load_policy("run"), exported()
    policy.act(observation)
    np.testing.assert_allclose(
        model.act(observation[None])["parameters"][0], policy.parameters, atol=1e-6
    )
    if torso == "WithSonnet":
        program = (
            "import sys; sys.modules.update(sonnet=None, scalable_agent_v2=None);"
            "sys.modules.update(tensorflow_probability=None);"
            "import tensorflow as tf; model = tf.saved_model.load('model');"
            "assert 0 <= model.act(tf.ones((1, 5)))['action'] < 4"
        )
        subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_test_mode_finds_the_run_prints_an_interval_and_records(capsys):
    run(None, 8, None, level_name="minatar/breakout", **UNTRAINED)
    assert exit_status(["--mode=test", "--test_num_episodes=9", "--video"]) == 0
    *_, header, _, row, video = capsys.readouterr().out.splitlines()
    assert "95% interval" in header and row.split()[-1] == "9"
    with Image.open(Path(video.removeprefix("Video: "))) as picture:
        assert picture.n_frames > 3 and picture.size == (320, 320)


@pytest.mark.slow
def test_the_benchmark_accounts_for_the_time(capsys, monkeypatch):
    monkeypatch.setattr("scalable_agent_v2.machine.ceiling._SECONDS_FOR_A_PART", 0.1)
    assert (
        exit_status(["--mode=benchmark", "--level_name=sequential", "--benchmark_seconds=1"]) == 0
    )
    output = capsys.readouterr().out
    assert "of the ceiling" in output and "Try: " in output and not list(Path().iterdir())


@pytest.mark.parametrize("method, rows_learned", [("clear", 1), ("anchor(replay_ratio=0.75)", 4)])
def test_the_ceiling_counts_the_rows_that_a_method_adds(monkeypatch, method, rows_learned):
    monkeypatch.setattr(ceiling, "_environment_cost", lambda _: 1.0)
    monkeypatch.setattr(ceiling, "_network_costs_in_a_new_process", lambda _: (2.0, 5.0))
    monkeypatch.setattr(ceiling, "_training_loop", lambda *_: (1.0, 1.0, 1.0))
    found = ceiling.benchmark(Config(level_name="minatar/breakout", method=method), seconds=1)
    assert found["ceiling"] == pytest.approx(found["cores"] / (1 + 2 + 5 * rows_learned))


@pytest.mark.slow
def test_a_crash_while_the_network_is_timed_is_explained():
    flags = "--mode=benchmark", "--level_name=CartPole-v1", "--torso=tests.torsos:Crashing"
    assert "times the network died" in finished(*flags, status=1)
