"""A method's own trainable variables are trained, saved and counted with the network's."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from scalable_agent_v2 import Method
from tests.helpers import ROOT, rows, run, weights
from tests.pinned import fixed_learner

HEAD = "examples.auxiliary_head:PredictReward"


class Targets(Method):
    """One loss on a trainable variable, a frozen one, and a copy of the network."""

    def build(self, learner):
        self.trained = tf.Variable(np.ones((16, 16), np.float32))  # Wide enough for Muon.
        self.frozen = tf.Variable(1.0, trainable=False)
        self.unused, self.count = tf.Variable(np.ones((16, 16), np.float32)), tf.Variable(0)
        self.copy = learner.copy_network()

    def penalty(self):
        variables = self.trained, self.frozen, *self.copy.weights
        return {"sum": tf.add_n([tf.reduce_sum(each) for each in variables])}


@pytest.mark.parametrize("settings", [{"optimizer": "muon"}, {"agent": "a2c"}, {"agent": "ppo"}])
def test_only_a_trainable_variable_with_a_gradient_moves(settings):
    learner, batch, clock = fixed_learner(method=Targets(), **settings)
    state = learner.hooks.state["method/targets"]
    before = {name: variable.numpy() for name, variable in state.items()}
    learner.update(batch, 0.25, clock)
    # Adam's first step is the learning rate, against the gradient's sign.
    assert_allclose(state["trained"], before.pop("trained") - 0.25, rtol=1e-3)
    np.testing.assert_equal({name: state[name].numpy() for name in before}, before)


def test_the_examples_head_learns_the_reward_and_is_counted_and_resumed():
    settings = {"learning_rate": 0.01, "unroll_length": 4, "evaluations_per_phase": 0}
    settings |= {"agent": "a2c", "learning_rate_schedule": "constant"}
    run("Count", 128, "none", **settings)
    for frames in (4000, 8000):
        run("Count", frames, method=f"{HEAD}(cost=1)", **settings)
    errors = [row["reward_prediction"] for row in rows("training")]
    assert errors[0] > 0.5 and errors[-1] < 0.02
    saved = weights()
    assert saved["optimizer_of_method/predict_reward/count"] == saved["optimizer/count"]
    ours, plain = (json.loads(Path(x, "summary.json").read_text()) for x in ("run", "none"))
    assert ours["parameters"] == plain["parameters"] + 64 + 1


def test_a_stored_method_that_gains_a_trained_variable_goes_on(monkeypatch):
    """Format 2 saved such a variable, and no optimizer for it."""
    shutil.copytree(ROOT / "tests/stored_runs/format2/modules", "run")
    make = tf.Variable

    class Trainable:
        def __getattr__(self, name):
            if name == "Variable":
                return lambda *value, **options: make(*value, **options | {"trainable": True})
            return getattr(tf, name)

    monkeypatch.setattr("scalable_agent_v2.methods.modules.tf", Trainable())
    counts = weights()["policy/modules/counts"]
    run(frames=801)
    assert weights()["optimizer_of_method/modules/count"] == 1
    assert_array_equal(weights()["policy/modules/counts"] > 0, counts > 0)
