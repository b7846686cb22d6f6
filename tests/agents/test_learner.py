"""The learner's own terms, against the original agent's values."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from scalable_agent_v2 import Config
from scalable_agent_v2.structs import ActorOutput, AgentOutput, Batch, Predictions, StepOutput
from tests.helpers import golden, run, weights, world
from tests.pinned import LENGTH, ROWS, fixed_learner


@pytest.mark.parametrize("case", golden("losses")["cases"], ids=lambda case: case["name"])
def test_the_learners_losses_and_their_gradients_match_the_original(case):
    settings = golden("losses")["config"] | {"reward_clipping": case["reward_clipping"]}
    learner, *_ = fixed_learner(method="none", reward_scale=1, **settings)
    given = {name: tf.constant(value) for name, value in case["inputs"].items()}
    names = "target_policy_logits", "values", "bootstrap_value"
    logits, values, bootstrap = sources = [given[name] for name in names]

    def after_a_first_step(field):
        return tf.concat([tf.zeros_like(field[:1]), field], axis=0)

    ended = after_a_first_step(tf.cast(given["done"], tf.bool))
    steps = StepOutput(after_a_first_step(given["rewards"]), ended, ended, tf.zeros_like(ended), ())
    acted = AgentOutput(given["actions"], given["behaviour_policy_logits"], None)
    with tf.GradientTape() as tape:
        tape.watch(sources)
        predicted = tf.concat([logits, logits[:1] * 0], 0), tf.concat([values, bootstrap[None]], 0)
        batch = Batch(ActorOutput((), steps, acted), None, None, None)
        terms, _ = learner.losses(batch, Predictions(*predicted, predicted[1]))
        total = tf.reduce_sum(list(terms.values()))
    expected, close = case["outputs"], {"rtol": 2e-5, "atol": 2e-5}
    assert_allclose(total, expected["total_loss"], **close)
    for name, term in terms.items():
        cost = settings.get(name.replace("loss", "cost"), 1)
        assert_allclose(tf.reduce_sum(term) / cost, expected[name], **close)
    gradients = tape.gradient(total, sources, unconnected_gradients="zero")
    for name, gradient in zip(names, gradients, strict=True):
        assert_allclose(gradient, expected[f"grad_{name}"], **close)


def test_relative_losses_weigh_the_policy_and_the_value_and_nothing_else():
    (plain, batch, _), (relative, *_) = (fixed_learner(relative_losses=x) for x in (False, True))
    predicted = plain.policy.unroll(batch.unrolls)
    for value, weight in [(0.25, 1.6), (3, 0.5), (-9, 0.2)]:
        constant = predicted._replace(baseline=0 * predicted.baseline + value)
        for name, loss in plain.losses(batch, constant)[0].items():
            factor = weight if name in ("policy_gradient_loss", "baseline_loss") else 1
            assert np.any(loss)
            assert_allclose(relative.losses(batch, constant)[0][name], factor * loss, rtol=1e-5)


def test_a_torsos_regularizers_are_a_term_of_the_loss():
    torso = {"torso": "tests.torsos:Regularized", "value_torso": "shared"}
    learner, batch, clock = fixed_learner(Config(level_name=world("Match"), **torso))
    features, samples = learner.policy.predict(batch).features.numpy(), LENGTH * ROWS
    kernel = learner.policy.named_weights["encoder/vector_torso/torso/kernel"]
    expected = samples * 0.5 * (np.square(kernel).sum() + np.square(features).sum(-1).mean())
    assert_allclose(learner.gradients(batch, clock)[1]["regularization_loss"], expected, rtol=1e-5)


@pytest.mark.parametrize("agent", ["impala", "a2c", "dqn", "td3"])
def test_every_agent_trains_on_a_regularizer(agent):
    settings = {"warmup_frames": 0} if agent in ("dqn", "td3") else {"unroll_length": 1}
    settings |= {"agent": agent, "learning_rate": 0.03, "evaluations_per_phase": 0}
    run("Aim" if agent == "td3" else "Match", 1600, torso="tests.torsos:HeldDown", **settings)
    kernels = [
        x
        for name, x in weights().items()
        if name.endswith("torso/kernel") and name.startswith(("policy", "critics"))
    ]
    assert kernels and all(np.abs(kernel).max() < 0.1 for kernel in kernels)  # They start at 0.5.
