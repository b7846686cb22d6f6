"""Each agent learns, through the public door, on tasks whose best returns are known."""

import io

import numpy as np
import pytest
import tensorflow as tf

from scalable_agent_v2 import Config, load_policy
from scalable_agent_v2.agents.dqn import double_q_error
from scalable_agent_v2.environments.workers.graph import blank_step
from scalable_agent_v2.storage.folder import RunFolder
from scalable_agent_v2.trained.loading import load_network
from tests.helpers import final_return, rows, run, weights, world
from tests.pinned import fixed_learner

QUICK = {"learning_rate": 0.01, "reward_scale": 1, "unroll_length": 4}
IMPALA = {**QUICK, "batch_size": 32, "environments_per_actor": 32, "num_actors": 1}
IMPALA |= {"deterministic": True}  # A test must not pass or fail by the timing of threads.


def test_the_lstm_solves_what_no_core_cannot_from_replayed_states():
    settings = IMPALA | {"learning_rate": 0.003, "method": "clear", "test_num_episodes": 300}
    assert final_return("Recall", 30_000, "lstm", core="lstm", **settings) > 0.9
    assert final_return("Recall", 30_000, "none", core="none", **settings) < 0.65


@pytest.mark.parametrize("settings", [IMPALA, {"agent": "a2c", **QUICK}], ids=["impala", "a2c"])
def test_a_reward_on_an_unrolls_last_step_is_learned(settings):
    assert final_return("LastStepPays", 8000, **settings) > 0.9


@pytest.mark.parametrize(
    "settings",
    [
        IMPALA | {"method": "clear", "target_tau": 0.5},
        {"agent": "a2c", **QUICK},
        {"agent": "td3", "warmup_frames": 200, "total_environment_frames": 1500},
    ],
    ids=["impala", "a2c", "td3"],
)
def test_continuous_actions_are_learned_within_their_bounds(settings):
    settings = dict(settings)
    run("Aim", settings.pop("total_environment_frames", 25_000), **settings)
    policy = load_policy("run")
    for state in (-0.8, 0.8):
        mean = np.mean([policy.act([state]) for _ in range(400)])
        assert mean == pytest.approx(12 + 3 * state, abs=0.7)


def test_every_kind_of_observation_is_learned():
    settings = IMPALA | {"learning_rate": 0.003, "reward_clipping": "none", "unroll_length": 2}
    settings |= {"entropy_cost": 0.1}  # Or one part of the action may freeze on a wrong answer.
    assert final_return("EverySpace", 16_000, **settings) > 5.7  # Of 6.


@pytest.mark.parametrize("replay", ["proportional", "generative"])
def test_dqn_learns(replay):
    assert final_return("Match", 2000, agent="dqn", replay=replay, warmup_frames=300) == 1


@pytest.mark.parametrize(
    "frames, settings",
    [
        (40_000, IMPALA),
        (40_000, {"agent": "a2c", **QUICK}),
        (4000, {"agent": "dqn", "target_update_period": 10, "learning_rate": 0.01}),
    ],
    ids=["impala", "a2c", "dqn"],
)
def test_a_time_limit_is_no_ending(frames, settings, tmp_path):
    run("Count(blind=True)", frames, discounting=0.9, **settings)
    policy, *_ = load_network(folder := RunFolder(tmp_path / "run"))
    step = blank_step(folder.read_spec(), 1)._replace(observation=(tf.ones((1, 1)),))
    output, _ = policy.act(step, (), tf.constant([0, 0]))
    assert float(output.baseline[0]) == pytest.approx(10, abs=0.5)


@pytest.mark.parametrize("ending, discount", [("truncated", 0.5), ("terminated", 0)])
def test_stored_transitions_are_real_and_each_is_stored_once(ending, discount):
    run(f"Count(ending={ending})", 500, agent="dqn", n_step=1, discounting=0.5)
    saved = weights()
    stored = np.load(io.BytesIO(saved["replay/npz"]))
    s_tm1, _, r_t, discount_t, s_t = (stored[f"column{i}"].ravel() for i in range(5))
    assert len(s_t) == saved["frames"] and (s_t == s_tm1 + 1).all() and (r_t == 1).all()
    assert (discount_t == np.where(s_t == 5, discount, 0.5)).all()


def test_double_q_lets_the_online_network_choose():
    step = {"a_tm1": [0], "r_t": 1.0, "discount_t": 0.5}
    q_tm1, online, target = (tf.Variable([x]) for x in ([2.0, 9.0], [0.0, 1.0], [50.0, 4.0]))
    with tf.GradientTape() as tape:
        error = double_q_error(**step, q_tm1=q_tm1, q_t_online=online, q_t_target=target)
    assert error.numpy().tolist() == [1 + 0.5 * 4 - 2] and tape.gradient(error, target) is None


def test_td3_takes_the_lower_target_and_delays_its_actor():
    learner, batch, _ = fixed_learner(Config(level_name=world("Aim")), agent="td3")
    for critic, value in enumerate((7.0, 3.0)):
        kernel, bias = (
            learner.state["target"][f"critics/{critic}/1/{x}"] for x in ("kernel", "bias")
        )
        kernel.assign(0 * kernel)
        bias.assign([value])
    expected = batch.unrolls.env_outputs.reward[1:] + 0.5 * 3
    np.testing.assert_allclose(learner.objective.target_values(batch), expected, rtol=1e-6)
    actions = [float(learner.policy.predict(batch).policy[0, 0, 0])]
    for _ in range(2):
        learner.update(batch, 0.01)
        actions.append(float(learner.policy.predict(batch).policy[0, 0, 0]))
    assert actions[0] == actions[1] != actions[2]


def test_td3s_actor_climbs_the_first_critic_and_the_critics_learn_from_their_errors_alone():
    learner, batch, clock = fixed_learner(Config(level_name=world("Aim")), agent="td3")
    critics, (_, steps, acted) = learner.objective.critics, batch.unrolls
    seen, groups = [steps.observation[0][0]], learner.view.weight_groups
    counted = tf.cast(batch.has_action[0], tf.float32)
    with tf.GradientTape(persistent=True) as tape:
        values = critics.value(0, seen, learner.policy.predict(batch).policy[0])
        errors = learner.objective.target_values(batch) - critics.values(seen, acted.action[0])
        losses = {"policy": -values, "critic": tf.reduce_sum(errors**2, axis=0)}
        losses = {group: tf.reduce_mean(counted * loss) for group, loss in losses.items()}
    expected = [x for k, own in groups.items() for x in tape.gradient(losses[k], [*own.values()])]
    for ours, exact in zip(learner.gradients(batch, clock)[0], expected, strict=True):
        np.testing.assert_allclose(ours, exact, atol=1e-6)


def test_a2c_logs_the_norm_before_and_after_clipping():
    run("Count", 600, agent="a2c", reward_scale=100, activation="mish")
    first = rows("training")[0]
    assert first["gradient_norm"] > 1 and first["clipped_gradient_norm"] == pytest.approx(0.5)
    assert load_policy("run").act(np.zeros(1)) in (0, 1)
