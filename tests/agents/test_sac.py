"""SAC against a NumPy transcription of its paper, and Continual World's protocol."""

import io

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy import integrate, stats

from scalable_agent_v2 import Config, load_policy
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.networks.distributions import SquashedGaussian
from scalable_agent_v2.resolve.names import with_agent, with_tasks
from scalable_agent_v2.resolve.plans import resolve
from tests.helpers import final_return, rows, run, weights, world
from tests.methods.test_told_the_task import of_tasks
from tests.pinned import ROWS, assign_noise, fixed_learner
from tests.trained.test_taking_it_away import exported

AIMS = world("Aim"), f"again={world('Aim')}"
PROTOCOL = {"activation": "leaky_relu", "leaky_slope": 0.2, "bounded_first_layer": True}
PROTOCOL |= {"agent": "sac", "task_aware": "heads", "hidden_size": 5}
TASKS = np.arange(ROWS) % 2


def network(own, torso, head, inputs):
    """Continual World's: layer norm and tanh, then a leaky ReLU, then each row's own head."""

    def dense(name, x):
        return x @ own[f"{name}/kernel"] + own[f"{name}/bias"]

    x = dense(f"{torso}/0", inputs)
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-3)
    x = np.tanh(x * own[f"{torso}/0/activation/gain"] + own[f"{torso}/0/activation/offset"])
    x = dense(f"{torso}/1", x)
    return dense(head, np.maximum(x, 0.2 * x)).reshape(ROWS, 2, -1)[np.arange(ROWS), TASKS]


def papers_losses(own, targets, batch):
    """Equations 5, 7 and 18 of arXiv 1812.05905, in float64."""
    _, steps, acted = tf.nest.map_structure(np.asarray, batch.unrolls)
    s_tm1, s_t = steps.observation[0]

    def sample(state, seed):
        mean, log_std = np.split(network(own, "encoder/vector_torso", "head", state), 2, -1)
        u = mean + np.exp(log_std) * tf.random.stateless_normal(mean.shape, seed).numpy()
        density = stats.norm.pdf(u, mean, np.exp(log_std)) / (1 - np.tanh(u) ** 2)
        return np.tanh(u), np.log(density).sum(-1)

    def q(of, state, action):
        inputs = np.hstack([state, action])
        parts = [(f"critics/{i}/0/vector_torso", f"critics/{i}/1") for i in (0, 1)]
        return np.array([network(of, *names, inputs)[:, 0] for names in parts])

    log_alpha = own["critics/log_temperature"][TASKS]
    a_t, log_pi_t = sample(s_t, batch.seeds[0] + 1)
    target = steps.reward[1] + 0.5 * (q(targets, s_t, a_t).min(0) - np.exp(log_alpha) * log_pi_t)
    action, log_pi = sample(s_tm1, batch.seeds[0])
    losses = {
        "critic_loss": 0.5 * ((q(own, s_tm1, acted.action[0]) - target) ** 2).sum(0),
        "policy_loss": np.exp(log_alpha) * log_pi - q(own, s_tm1, action).min(0),
        "temperature_loss": -log_alpha * (log_pi - 0.7 * action.shape[1]),
    }
    return {name: (loss * ~steps.is_last[0]).mean() for name, loss in losses.items()}


def test_each_loss_is_the_papers_and_trains_its_own_weights_alone():
    settings = PROTOCOL | {"normalize_observations": False, "target_entropy": -0.7}
    tasks = Config(tasks=["Pendulum-v1", "Pendulum-v1(g=5)"])
    learner, batch, clock = fixed_learner(tasks, **settings)
    batch, named = of_tasks(batch, TASKS), learner.view.named_weights
    assign_noise(named.values(), 3)
    own, targets = (
        {name: np.float64(x.numpy()) for name, x in group.items()}
        for group in (named, learner.state["target"])
    )
    gradients, terms, _ = learner.gradients(batch, clock)
    for name, expected in papers_losses(own, targets, batch).items():
        assert float(terms[name]) == pytest.approx(expected, rel=1e-4)
    random = np.random.default_rng(0)
    for (name, value), gradient in zip(own.items(), gradients, strict=True):
        loss = "critic_loss" if name.startswith("critics/") else "policy_loss"
        loss = "temperature_loss" if "temperature" in name else loss
        step = 1e-6 * random.normal(size=value.shape)
        up, down = (papers_losses(own | {name: value + x}, targets, batch) for x in (step, -step))
        slope = (up[loss] - down[loss]) / 2
        assert np.sum(gradient * step) == pytest.approx(slope, rel=1e-3, abs=1e-12), name


def test_the_target_critics_follow_by_tau():
    learner, batch, _ = fixed_learner(Config(level_name=world("Aim")), agent="sac", target_tau=0.25)
    target = learner.state["target"][name := "critics/1/1/kernel"]
    before = target.numpy()
    learner.update(batch, 0.01)
    assert_allclose(target, 0.75 * before + 0.25 * learner.view.named_weights[name], atol=1e-6)


def test_a_squashed_gaussian_is_a_density_with_the_divergence_that_integration_gives():
    first, second = (SquashedGaussian([mean], [std]) for mean, std in ((0.3, -1.0), (-0.2, -0.5)))
    actions = np.linspace(-0.9999, 0.9999, 4001, dtype=np.float32)
    ours, theirs = (each.log_prob(actions[:, None]).numpy() for each in (first, second))
    assert integrate.trapezoid(np.exp(ours), actions) == pytest.approx(1, 1e-3)
    divergence = integrate.trapezoid(np.exp(ours) * (ours - theirs), actions)
    assert float(first.kl_divergence(second)) == pytest.approx(divergence, 1e-3)
    action, log_prob = SquashedGaussian([30.0], [0.0]).from_noise(tf.zeros(1))
    assert action == 1 and float(log_prob) == pytest.approx(stats.norm.logpdf(0) + 60 - np.log(4))


def test_ewcs_fisher_is_finite_where_the_action_rounds_to_its_bound():
    learner, batch, clock = fixed_learner(Config(tasks=AIMS), agent="sac", method="ewc")
    learner.view.named_weights["head/bias"].assign([30, 0])
    scores = learner.gradients(batch, clock)[2]["method/ewc"]["scores"]
    assert 0 < max(np.abs(score).max() for score in scores) < 100


def test_sac_learns_resumes_and_is_exported():
    """Always the middle of the range would earn -1.5."""
    settings = {"agent": "sac", "warmup_frames": 100, "random_frames": 100, "hidden_size": 32}
    settings |= {"learning_rate": 0.005, "batch_size": 32}
    run("Aim", 800, **settings)
    assert final_return("Aim", 1600, **settings) > -0.4
    seen = np.float64([0.5])
    assert load_policy("run").act(seen) == pytest.approx(13.5, abs=0.5)
    model = exported()  # It owns the variables, so it must outlive the call.
    action = model.tasks[world("Aim")](seen[None])["action"][0]
    assert_allclose(action, load_policy("run").act(seen), rtol=1e-5)


@pytest.mark.parametrize("replay", ["uniform", pytest.param("reservoir", marks=pytest.mark.slow)])
def test_each_phase_restarts_the_buffer_the_optimizer_and_the_random_actions(replay):
    settings = {"frames_per_task": 320, "warmup_frames": 64, "random_frames": 160, "replay": replay}
    settings |= {"restart_each_phase": True, "batch_size": 8, "evaluations_per_phase": 0}
    # The policy stays at the bounds. One that had learned to aim would act uniformly too.
    settings |= {"head_scale": 100, "learning_rate": 0}
    run(None, 640, tasks=AIMS, **PROTOCOL, **settings)
    saved = weights()
    buffer = np.load(io.BytesIO(saved["replay/npz"]))
    assert saved["optimizer/actor/count"] == saved["optimizer/critics/count"] == 320 - 64
    assert saved["optimizer/updates"] == 2 * (320 - 64)
    assert buffer["tasks"].tolist() == [0] * 320 * (replay == "reservoir") + [1] * 320
    actions = buffer["column2"][-320:, 0]
    is_uniform = [stats.kstest(x, "uniform", (-1, 2)).pvalue > 1e-3 for x in np.split(actions, 2)]
    assert is_uniform == [True, False]
    assert rows("training")[-1]["frames"] == 640


def test_a_phase_that_ends_within_its_warm_up_is_refused():
    with pytest.raises(ConfigError, match="lower --warmup_frames"):
        resolve(Config(tasks=AIMS, agent="sac", restart_each_phase=True, frames_per_task=500))


@pytest.mark.parametrize("task, agent", [("metaworld/reach", "sac"), ("Pendulum-v1", "impala")])
def test_sac_is_the_default_on_meta_world(task, agent):
    assert with_agent(with_tasks(Config(level_name=task))).agent == agent
