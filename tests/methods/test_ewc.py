import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.pinned import LENGTH, ROWS, fixed_learner


def flat(tensors):
    return np.concatenate([np.ravel(each) for each in tensors])


def held(learner, free=("value_encoder/", "baseline_head/")):
    """1 for each entry of the policy's weights, and 0 for the critic's."""
    named = learner.policy.named_weights.items()
    return flat(np.full(x.shape, not name.startswith(free)) for name, x in named)


def exact_fisher(network, batch):
    """Σ π(a|s) (∇ log π(a|s))² over every step and action, with a gradient for each."""
    with tf.GradientTape() as tape:
        log_probs = tf.reshape(tf.nn.log_softmax(network.predict(batch).policy), [-1])
    scores = tape.jacobian(log_probs, network.weights, unconnected_gradients="zero")
    return flat(np.tensordot(np.exp(log_probs), np.square(score), 1) for score in scores)


def test_the_importances_are_the_fisher_diagonal_of_the_last_updates_of_a_phase():
    learner, batch, clock = fixed_learner(method="ewc(decay=0.5)", hidden_size=3)
    (ewc,) = learner.hooks.methods
    learner.policy.weights[-4].assign(4 * learner.policy.weights[-4])  # Far from uniform.
    for total in (*ewc.fisher_sums, ewc.observed):
        total.assign(0 * total)

    @tf.function
    def observe(draw, left):
        drawn = batch._replace(seeds=batch.seeds + [1000 * draw, 0])
        ewc.after_update(ewc.statistics(drawn, None, clock._replace(updates_left=left)), clock)

    observe(tf.constant(0), tf.constant(101))
    assert not flat(ewc.fisher_sums).any()
    for draw in range(3000):
        observe(tf.constant(draw), tf.constant(100))
    fisher, older = exact_fisher(learner.policy, batch), flat(ewc.importances)
    assert_allclose(flat(ewc.fisher_sums) / 3000, fisher, rtol=0.12)
    ewc.end_phase(clock)
    floored = np.maximum(fisher / (LENGTH * ROWS), 1e-5)
    assert (floored == 1e-5).any()
    assert_allclose(flat(ewc.importances) - 0.5 * older, floored, 0.12, 1e-6)
    assert not flat(ewc.fisher_sums).any()
    assert (flat(ewc.anchors) == flat(learner.policy.weights)).all()


def test_the_penalty_and_its_gradient():
    with_ewc, batch, clock = fixed_learner(method="ewc(cost=3)")
    plain, *_ = fixed_learner(method="none")
    (ewc,) = with_ewc.hooks.methods
    distance = held(with_ewc) * (flat(with_ewc.policy.weights) - flat(ewc.anchors))
    gradients, terms, _ = with_ewc.gradients(batch, clock)
    expected = LENGTH * ROWS * 3 * flat(ewc.importances) @ distance**2
    assert float(terms["ewc_loss"]) == pytest.approx(expected, rel=1e-4)
    added = flat(gradients) - flat(plain.gradients(batch, clock)[0])
    assert_allclose(added / (LENGTH * ROWS), 6 * flat(ewc.importances) * distance, atol=1e-5)
