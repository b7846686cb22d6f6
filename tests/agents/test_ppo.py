import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy import special

from scalable_agent_v2 import Config, Method
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve.plans import resolve
from tests.helpers import PAIR, final_return, run, weights, world
from tests.pinned import LENGTH, ROWS, fixed_learner


def test_the_losses_follow_the_papers_step_by_step():
    learner, batch, _ = fixed_learner(agent="ppo", gae_lambda=0.8, discounting=0.9, reward_scale=1)
    predicted = learner.policy.unroll(batch.unrolls)
    _, steps, acted = tf.nest.map_structure(np.asarray, batch.unrolls)
    values = np.vstack([acted.baseline, predicted.baseline[-1:]])
    advantages = np.zeros((LENGTH + 1, ROWS))
    for t, row in np.ndindex(LENGTH, ROWS):
        if not steps.is_last[t := LENGTH - 1 - t, row]:
            discount = 0.9 * ~steps.terminated[t + 1, row]
            error = steps.reward[t + 1, row] + discount * values[t + 1, row] - values[t, row]
            advantages[t, row] = error + discount * 0.8 * advantages[t + 1, row]
    acts = ~steps.is_last[:-1]
    new, old = (
        np.take_along_axis(special.softmax(x, -1), acted.action[..., None], -1)[acts, 0]
        for x in (predicted.policy[:-1], acted.policy)
    )
    raw, ratios = advantages[:-1][acts], new / old
    scaled = (raw - raw.mean()) / raw.std()
    gain = np.where(scaled > 0, np.minimum(ratios, 1.2), np.maximum(ratios, 0.8)) * scaled
    assert (gain != ratios * scaled).any()
    terms, _ = learner.objective.losses(batch, predicted.without_bootstrap())
    assert_allclose(terms["policy_gradient_loss"][acts], -gain, atol=1e-5)
    errors = raw + (acted.baseline - predicted.baseline[:-1])[acts]
    assert_allclose(terms["baseline_loss"][acts], 0.25 * errors**2, atol=1e-5)


def test_single_steps_have_the_losses_and_next_features_of_the_unrolls_they_came_from():
    learner, whole, _ = fixed_learner(agent="ppo")
    single = whole.as_single_steps()
    assert single.has_action.shape == (1, LENGTH * ROWS)
    assert len(np.unique(single.seeds, axis=0)) > ROWS
    assert_allclose(
        learner.view.own_loss(single)[0], np.ravel(learner.view.own_loss(whole)), atol=1e-5
    )
    following = np.reshape(learner.policy.predict(single).features[1], (LENGTH, ROWS, -1))
    assert_allclose(following, learner.policy.predict(whole).features[1:], atol=1e-5)


@pytest.mark.parametrize(
    "task, frames, core, least",
    [
        ("Match", 10_000, "none", 0.9),
        pytest.param("Aim", 60_000, "none", -0.5, marks=pytest.mark.slow),
        pytest.param("EverySpace", 20_000, "none", 5.5, marks=pytest.mark.slow),  # Of 6.
        pytest.param("Recall", 20_000, "lstm", 0.9, marks=pytest.mark.slow),
    ],
)
def test_it_learns(task, frames, core, least):
    settings = {"core": core, "learning_rate": 0.005, "epochs": 4, "reward_clipping": "none"}
    assert final_return(task, frames, agent="ppo", **settings) > least


@pytest.mark.slow
def test_a_method_sees_each_minibatch_and_the_run_resumes():
    method = "ewc,examples.own_method:ResetHeads(period=7)"
    settings = {"agent": "ppo", "tasks": PAIR, "frames_per_task": 2048, "evaluations_per_phase": 0}
    for frames in (2048, 3072):
        run(None, frames, method=method, epochs=2, **settings)
    stored = weights()
    assert stored["optimizer/count"] == 3 * 2 * 8 and stored["method/reset_heads/resets"] == 48 // 7
    assert stored["method/ewc/importances/policy_head/linear/kernel"].any()


class Sabotage(Method):
    """Replaces the policy at the boundary, and notes how far the policy that acted is from it."""

    told = "boundaries"

    def build(self, learner):
        self.bias = learner.named_weights["policy_head/linear/bias"]
        self.gap = tf.Variable(0.0, trainable=False)

    def end_phase(self, clock):
        self.bias.assign([3, 0, 0, 0])

    def statistics(self, batch, predicted, clock):
        return {"gap": tf.reduce_max(tf.abs(predicted.policy - batch.cloning_target))}

    def after_update(self, statistics, clock):
        self.gap.assign_add(statistics["gap"])


def test_a_phases_first_round_is_played_by_the_weights_that_learn_from_it():
    sizes = {"frames_per_task": 1024, "epochs": 1, "minibatches": 1, "evaluations_per_phase": 0}
    run(None, 2048, agent="ppo", tasks=PAIR, method=Sabotage(), **sizes)
    stored = weights()
    assert stored["policy/policy_head/linear/bias"][0] > 2 and stored["method/sabotage/gap"] < 1e-4


@pytest.mark.parametrize(
    "settings, advice",
    [
        ({"minibatches": 5, "environments_per_actor": 32}, "must divide"),
        ({"method": "clear"}, "without replay"),
    ],
)
def test_wrong_settings_are_refused(settings, advice):
    with pytest.raises(ConfigError, match=advice):
        resolve(Config(level_name=world("Match"), agent="ppo", **settings))
