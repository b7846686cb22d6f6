import numpy as np
import pytest
import tensorflow as tf
from scipy import linalg

from scalable_agent_v2 import Config
from scalable_agent_v2.methods.loading import BUILT_IN
from scalable_agent_v2.networks import optimizers
from tests.accelerators.rounding import rounding
from tests.agents.test_learning import IMPALA
from tests.cluster.one_update import TOGETHER
from tests.helpers import final_return, rows
from tests.pinned import fixed_learner

# Of an update's change to the weights and to the methods' state, relative to float32's. Adam's
# first step is the gradient's sign, so each tiny part that changes its sign counts in full.
LIMITS = {"TF32": 0.1, "bfloat16": 0.3}
GAMES = Config(tasks=["minatar/breakout", "minatar/asterix"])


def test_the_emulation_rounds_both_passes():
    x = tf.constant([[1 + 2**-9 + 2**-12]])

    def product_and_gradient():
        product = x @ (one := tf.ones([1, 1]))
        return product, tf.gradients(product, one)[0]

    with rounding() as choose:
        traced = tf.function(product_and_gradient)
        for precision, expected in (
            ("TF32", 1 + 2**-9),
            ("bfloat16", 1),
            ("float32", float(x[0, 0])),
        ):
            choose(precision)
            assert np.ravel(traced()).tolist() == [expected] * 2


@pytest.mark.parametrize("precision", LIMITS)
def test_muons_step_stays_short_on_a_momentum_of_few_directions(precision):
    random = np.random.default_rng(0)
    left, _, right = linalg.svd(random.normal(size=(1024, 128)), full_matrices=False)
    momentum = tf.constant(left * np.geomspace(1, 1e-6, 128) @ right, tf.float32)
    with rounding(precision):
        step = tf.function(optimizers.orthogonalized)(momentum)
        narrow = optimizers.orthogonalized(momentum, "bfloat16")
    for each in (step, narrow, optimizers.orthogonalized(momentum)):  # The last is a CPU's.
        assert 1 < linalg.norm(each.numpy(), 2) < 1.3


@pytest.mark.parametrize(
    "optimizer, method",
    [("muon", TOGETHER), ("adam", "clear"), ("rmsprop", "none")]
    + [pytest.param("muon", name, marks=pytest.mark.slow) for name in BUILT_IN],
)
def test_an_update_stays_near_float32(optimizer, method):
    learner, batch, clock = fixed_learner(GAMES, optimizer=optimizer, method=method)
    if method == "progress_and_compress":  # In a phase's last update it would swap its columns.
        clock = clock._replace(updates_left=np.int64(50))
    groups = learner.state | {"policy": learner.policy.named_variables}
    start = [(x, x.numpy()) for group in groups.values() for x in group.values()]
    changes = {}
    with rounding() as choose:
        update = tf.function(learner.update, autograph=False)
        for precision in ("float32", *LIMITS):
            choose(precision)
            for variable, value in start:
                variable.assign(value)
            before = {name: flat(group) for name, group in groups.items()}
            update(batch, 0.003, clock)
            changes[precision] = {
                name: flat(group) - before[name] for name, group in groups.items()
            }
    for precision, limit in LIMITS.items():
        errors = {
            name: linalg.norm(changes[precision][name] - exact) / linalg.norm(exact)
            for name, exact in changes["float32"].items()
            if exact.any()
        }
        assert errors["policy"] > 0 and max(errors.values()) < limit, errors


def flat(variables):
    return np.concatenate([[], *(np.ravel(x.numpy()) for x in variables.values())])


@pytest.mark.slow
def test_the_default_method_and_optimizer_learn_with_a_tpus_rounding():
    with rounding("bfloat16"):
        learned = final_return("Match", 12_000, method="anchor", **IMPALA | {"optimizer": "muon"})
    assert learned > 0.8 and max(row["gradient_norm"] for row in rows("training")) < 100
