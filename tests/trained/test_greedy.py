"""--evaluation_policy, wherever a policy is played."""

import numpy as np
import pytest
import tensorflow as tf

from flags.main import exit_status
from scalable_agent_v2 import Config, export_policy, load_policy
from scalable_agent_v2.errors import ConfigError
from tests import worlds
from tests.helpers import ROOT, rows, run
from tests.trained.test_taking_it_away import UNTRAINED

STORED = ROOT / "tests/stored_runs"
CUES = np.c_[np.eye(4), np.zeros(4)].astype(np.float32)


def test_a_greedy_run_is_evaluated_tested_exported_and_reported_so(capsys):
    settings = UNTRAINED | {"evaluations_per_phase": 1, "test_num_episodes": 400, "head_scale": 0.1}
    run("Clockwork", 40, evaluation_policy="greedy", learning_rate=0.01, **settings)
    greedy, sampling = load_policy("run"), load_policy("run", evaluation_policy="sample")
    actions = [greedy.act(cue) for cue in CUES]
    assert actions[-1] == greedy.parameters.argmax()
    assert len({sampling.act(CUES[0]) for _ in range(40)}) == 4
    model = tf.saved_model.load(export_policy("run"))
    assert model.act(np.tile(CUES, [9, 1]))["action"].numpy().tolist() == actions * 9

    def tested(*flags):
        capsys.readouterr()
        assert exit_status(["--mode=test", "--logdir=run", *flags]) == 0
        return capsys.readouterr().out

    assert "=greedy" in tested() and "=sample" in tested("--evaluation_policy=sample")
    assert exit_status(["--mode=report", "--logdir=run"]) == 0
    assert " greedy" in capsys.readouterr().out
    with pytest.raises(ConfigError, match="the run has greedy"):
        run(frames=80, evaluation_policy="sample")


@pytest.mark.slow
def test_evaluation_earns_what_the_likeliest_actions_do():
    settings = UNTRAINED | {"evaluations_per_phase": 1, "test_num_episodes": 200}
    tasks = {"first cue": FirstCue}
    run(None, 4, tasks=tasks, evaluation_policy="greedy", **settings | {"head_scale": 0.01})
    assert rows("evaluation")[-1]["mean_return"] == (load_policy("run").act(CUES[0]) == 0)


class FirstCue(worlds.Match):
    """It always shows one cue, so sampling from an untrained policy would earn about 0.25."""

    def reset(self, *, seed=None, options=None):
        self.cue = 0
        return CUES[0], {}


def test_a_gaussians_greedy_action_is_its_mean_and_dqn_cannot_sample():
    policy = load_policy(STORED / "format2/ppo", evaluation_policy="Greedy")
    action = policy.act(np.float32([1, 0, 0.5]))
    np.testing.assert_allclose(action, 2 * policy.parameters[:1], rtol=1e-5)  # Its bounds are ±2.
    with pytest.raises(ConfigError, match="no distribution to sample"):
        load_policy(STORED / "format1/dqn", evaluation_policy="sample")


def test_modules_on_tasks_that_python_makes_are_exported_from_python():
    tasks = {"a": worlds.Match, "b": lambda: worlds.Match(variant=1)}
    run(None, 64, tasks=tasks, frames_per_task=32, method="modules", **UNTRAINED)
    with pytest.raises(ConfigError, match="in the Config again"):
        export_policy("run")
    model = tf.saved_model.load(export_policy(Config(logdir="run", tasks=tasks), "model"))
    (policy := load_policy("run", "a")).act(CUES[0])
    np.testing.assert_allclose(model.tasks["a"](CUES)["parameters"][0], policy.parameters, 1e-4)
