"""Every agent has the same learner, so a method and its cost carry over between them."""

import ast
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from scalable_agent_v2 import Config, load_policy
from scalable_agent_v2.agents.a2c import A2c
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.learning.learner import Learner
from scalable_agent_v2.methods import L2Init
from scalable_agent_v2.methods.loading import BUILT_IN
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.settings.config import AGENTS
from scalable_agent_v2.training.rounds import RoundTrainer
from tests.helpers import PAIR, ROOT, final_return, rows, run, weights, world
from tests.methods.test_ewc import flat
from tests.pinned import fixed_batch, fixed_learner

AIMS = world("Aim"), world("Count(continuous=True)")
REINFORCE = "examples.own_agent:Reinforce"
slow = pytest.mark.slow


def test_a_learner_is_made_and_stepped_in_five_lines_with_no_environment():
    agent, spec = A2c(), SharedSpec.of(spaces.Box(-1, 1, (4,)), spaces.Discrete(2))
    policy = agent.make_policy(spec)
    learner = Learner(agent, policy, [L2Init(cost=0.1)])
    batch = policy.blank_batch(length=5, size=8)
    metrics = learner.update(batch, learning_rate=0.001)

    assert float(metrics["entropy_loss"]) == pytest.approx(-0.01 * np.log(2))
    assert learner.state["optimizer"]["count"] == 1


def test_an_agent_from_outside_the_package_learns_with_a_built_in_method_and_goes_on():
    settings = {"agent": REINFORCE, "learning_rate": 0.01, "unroll_length": 2, "method": "l2_init"}
    run("Match", 2000, entropy_cost=0.002, **settings)
    assert final_return(None, 12_000) > 0.9 and rows("training")[-1]["l2_init_loss"] > 0
    assert load_policy("run", evaluation_policy="greedy").act(np.eye(5)[3]) == 3
    for wrong, words in [({"epochs": 2}, "would ignore"), ({"agent": "os:path"}, "subclass")]:
        with pytest.raises(ConfigError, match=words):
            resolve(Config(level_name=world("Match"), **settings | wrong))


def test_no_code_compares_an_agents_name():
    """Only the list of names, the default, the built-in studies and stored formats have one."""
    naming = {
        str(path.relative_to(ROOT / "scalable_agent_v2"))
        for path in (ROOT / "scalable_agent_v2").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and node.value in AGENTS
    }
    allowed = {
        "settings/config.py",
        "resolve/agents.py",
        "study/builtin.py",
        "study/reproductions.py",
        "storage/migrations.py",
    }
    assert naming == allowed


def test_a_run_is_checked_without_tensorflow():
    program = "import sys, scalable_agent_v2.resolve.plans; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_penalty_weighs_the_same_against_the_mean_loss_under_every_agent_and_batch(agent):
    given = Config(level_name=world("Aim" if agent in ("td3", "sac") else "Match"))
    learner, batch, clock = fixed_learner(given, agent=agent, method="l2_init(cost=0.5)")
    distance = flat(learner.view.weights) - flat(learner.hooks.methods[0].start)
    for batch in (fixed_batch(learner, 0, size) for size in (4, 16)):
        _, terms, _ = learner.gradients(batch, clock)
        per_sample, _ = learner.losses(batch, learner.objective.predict(batch))
        name = next(name for name in per_sample if name in terms)
        ratio = terms["l2_init_loss"] / terms[name]
        assert_allclose(ratio, 0.25 * distance @ distance / np.mean(per_sample[name]), rtol=1e-3)


@slow
@pytest.mark.parametrize("agent", ["a2c", "ppo"])
def test_l2_inits_default_does_not_ruin_cartpole(agent):
    settings = {"level_name": "CartPole-v1", "agent": agent, "method": "l2_init"}
    assert np.median([final_return(logdir=f"{x}", seed=x, **settings) for x in (1, 2, 3)]) > 300


@pytest.mark.parametrize(
    "agent, method",
    [("dqn", "ewc"), pytest.param("td3", "clear,ewc", marks=slow)]
    + [
        pytest.param(agent, name, marks=slow)
        for agent in ("dqn", "td3", "sac")
        for name in BUILT_IN
        if not BUILT_IN[name].needs_recent_data and name != "c_chain"
    ],
)
def test_an_off_policy_agent_takes_a_method(agent, method):
    settings = {"agent": agent, "warmup_frames": 64, "batch_size": 8, "frames_per_task": 256}
    settings |= {"hidden_size": 8, "evaluations_per_phase": 0}
    run(None, 512, tasks=PAIR if agent == "dqn" else AIMS, method=method, **settings)
    saved, last = weights(), rows("training")[-1]
    assert "td_error" in last and all(np.isfinite(x).all() for x in saved.values() if np.ndim(x))
    if "ewc" in method:
        assert last["ewc_loss"] > 0
    if "packnet" in method:
        assert saved["policy/task_masks/horizons"].tolist() == [0, 1]


def test_packnet_plays_a_whole_phase_and_then_retrains_on_the_buffer(monkeypatch):
    calls, learn = [], RoundTrainer.learn

    def watched(trainer, data, count, rate, clock, random):
        metrics = learn(trainer, data, count, rate, clock, random)
        has_pruned = bool(trainer.learner.hooks.methods[0].has_pruned)
        calls.append((int(clock.task), int(clock.updates_left), count, has_pruned))
        return metrics

    monkeypatch.setattr(RoundTrainer, "learn", watched)
    settings = {"agent": "dqn", "warmup_frames": 0, "batch_size": 8, "frames_per_task": 96}
    settings |= {"environments_per_actor": 1, "unroll_length": 8, "updates_per_step": 1}
    settings |= {"hidden_size": 8, "evaluations_per_phase": 0}
    run(None, 192, tasks=PAIR, method="packnet(retraining_share=0.25)", **settings)
    for task in (0, 1):
        own = [call[1:] for call in calls if call[0] == task]
        # 96 updates beside the play, and 32 more, which are a quarter of all.
        assert own[0][0] == sum(count for _, count, _ in own) == 128 and own[-1][0] == own[-1][1]
        assert all(has_pruned == (left - count <= 32) for left, count, has_pruned in own)
    assert weights()["policy/task_masks/horizons"].tolist() == [0, 1]


@slow
@pytest.mark.parametrize("method", ["none", "clear", "packnet"])
def test_dqn_keeps_with_a_method_what_it_forgets_without(method):
    """The buffer holds one round. In a larger one, DQN would see both tasks and fit them."""
    settings = {"agent": "dqn", "warmup_frames": 100, "replay_capacity_frames": 64, "n_step": 1}
    settings |= {"frames_per_task": 4000, "exploration_frames": 1000, "final_epsilon": 0.3}
    settings["hidden_size"] = 32  # With 128 units, some seeds keep the first task by luck.
    tasks = world("Match"), world("Match(variant=1)")
    first, second = run(None, 8000, tasks=tasks, method=method, **settings).values()
    assert second["final_return"] > 0.9
    assert first["final_return"] < 0.6 if method == "none" else first["final_return"] > 0.9


@slow
@pytest.mark.parametrize("kind", ["none", "input", "heads"])
def test_only_a_task_aware_dqn_learns_two_tasks_that_look_alike(kind):
    tasks = world("Lookalike"), world("Lookalike(variant=1)")
    results = run(None, 4000, tasks=tasks, level_name="simultaneous", agent="dqn", task_aware=kind)
    mean = np.mean([own["final_return"] for own in results.values()])
    assert mean < 0.7 if kind == "none" else mean > 0.95


def test_td3s_critics_have_a_head_for_each_task():
    learner, batch, _ = fixed_learner(Config(tasks=AIMS), agent="td3", task_aware="heads")
    (seen, task), action = (
        (x[0] for x in batch.unrolls.env_outputs.observation),
        np.zeros((8, 1), "f"),
    )
    first, second = (learner.objective.critics.values([seen, 0 * task + x], action) for x in (0, 1))
    assert np.all(first != second)
