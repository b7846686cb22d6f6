import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy import linalg

from scalable_agent_v2.networks import optimizers
from tests.helpers import golden


def by_name(*variables):
    return {f"{place}": variable for place, variable in enumerate(variables)}


@pytest.mark.parametrize("shape", [(200, 24), (24, 200), (16, 64)])
def test_orthogonalizing_keeps_the_singular_vectors_and_evens_their_values(shape):
    random, rank = np.random.default_rng(0), min(shape)
    left, _, right = linalg.svd(random.normal(size=shape), full_matrices=False)
    matrix = left * np.geomspace(300, 3, rank) @ right
    result = optimizers.orthogonalized(tf.constant(matrix, tf.float32)).numpy()
    inner = left.T @ result @ right.T
    assert_allclose(left * inner.diagonal() @ right, result, atol=5e-3)
    assert inner.diagonal().min() > 0.6 and inner.diagonal().max() < 1.3
    assert not optimizers.orthogonalized(tf.zeros(shape)).numpy().any()


def test_muon_follows_its_formula_and_leaves_narrow_variables_to_adam():
    def by_svd(matrix):
        left, values, right = linalg.svd(matrix / linalg.norm(matrix), full_matrices=False)
        for _ in range(5):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        return left * values @ right

    random, shapes = np.random.default_rng(0), [(3, 3, 4, 16), (16,), (32, 6)]
    kernel, *narrow = start = [random.normal(size=shape).astype(np.float32) for shape in shapes]
    ours, adams = list(map(tf.Variable, start)), list(map(tf.Variable, narrow))
    muon, adam = (
        optimizers.Muon(by_name(*ours), epsilon=1e-7, step=0.35, weight_decay=0.025),
        optimizers.Adam(by_name(*adams), epsilon=1e-7),
    )
    momentum = 0
    for _ in range(4):
        gradients = [random.normal(size=shape).astype(np.float32) for shape in shapes]
        muon.apply(list(map(tf.constant, gradients)), 0.1)
        adam.apply(gradients[1:], 0.1)
        momentum = 0.95 * momentum + gradients[0]
        direction = by_svd((gradients[0] + 0.95 * momentum).reshape(36, 16)).reshape(shapes[0])
        kernel = kernel * (1 - 0.1 * 0.025) - 0.1 * 0.35 * 6 * direction
    for variable, expected in zip(ours, [kernel, *adams], strict=True):
        assert_allclose(variable, expected, atol=1e-4)


@pytest.mark.parametrize("case", golden("rmsprop")["cases"], ids=lambda case: case["name"])
def test_rmsprop_matches_the_original(case):
    settings, variable = dict(case["config"]), tf.Variable(case["initial"]["variable"])
    rate, after = settings.pop("learning_rate"), case["after_step"]
    optimizer = optimizers.RMSProp(by_name(variable), **settings)
    for step, gradient in enumerate(case["gradients"]):
        optimizer.apply([tf.constant(gradient)], rate)
        for name, slot in zip(
            ("variable", "rms", "momentum"), (variable, *optimizer.state.values()), strict=True
        ):
            assert_allclose(slot, after[name][step], rtol=1e-5, atol=1e-9)


def test_adam_follows_the_paper():
    variable, expected, mean, square = tf.Variable([1.0, -2.0]), np.array([1.0, -2.0]), 0, 0
    optimizer = optimizers.Adam(by_name(variable), epsilon=1e-12)
    for t, gradient in enumerate(np.random.default_rng(0).normal(size=(6, 2)), start=1):
        optimizer.apply([tf.constant(gradient, tf.float32)], 0.1)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        expected -= 0.1 * mean / (1 - 0.9**t) / np.sqrt(square / (1 - 0.999**t))
    assert_allclose(variable, expected, rtol=2e-5, atol=2e-5)


def test_clipping_takes_the_norm_of_all_gradients_and_stops_at_nan():
    clipped, norm = optimizers.checked_and_clipped([tf.constant([3.0]), tf.constant([4.0])], 0.5)
    assert_allclose([*np.ravel(clipped), norm], [0.3, 0.4, 5], rtol=2e-5)
    with pytest.raises(tf.errors.InvalidArgumentError, match=optimizers.NOT_FINITE):
        optimizers.checked_and_clipped([tf.constant([np.nan])], 0)


@pytest.mark.parametrize("where", [None, np.array([True, False])])
def test_an_entry_that_was_reset_moves_as_under_a_new_adam_and_the_others_go_on(where):
    def adam(*variables):
        return optimizers.Adam(by_name(*variables), epsilon=1e-12, resets_parts=True)

    (ours, other, never, new), random = (tf.Variable([0.0, 0.0]) for _ in range(4)), np.random
    partly, unreset = adam(ours, other), adam(never)
    gradients = tf.constant(random.default_rng(0).normal(1, 1, (320, 2)), tf.float32)
    for gradient in gradients[:300]:
        partly.apply([gradient] * 2, 0.01)
        unreset.apply([gradient], 0.01)
    partly.reset([ours], where)
    new.assign(ours)
    fresh = adam(new)
    for gradient in gradients[300:]:
        partly.apply([gradient] * 2, 0.01)
        unreset.apply([gradient], 0.01)
        fresh.apply([gradient], 0.01)
    assert_allclose(ours, np.where(True if where is None else where, new, never), atol=1e-4)
    assert_allclose(other, never, atol=1e-4)
