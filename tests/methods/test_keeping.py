"""Each method keeps a first task and learns a second, against a control that differs in it alone.

Guessing earns 0.25 on either. Of `PAIR`, a network that is frozen after the first earns 0 next.
"""

import numpy as np
import pytest

from scalable_agent_v2 import load_results
from tests.agents.test_learning import IMPALA
from tests.helpers import PAIR, rows, run

# Rewards have the preset's scale, against which the published costs of cloning weigh.
SHORTCUT = "tests.worlds:Shortcut", "tests.worlds:Shortcut(variant=1)"
# The toys' phases have under 100 updates, so they need stronger settings than the defaults.
MIXING = "shrink_and_perturb(weight_decay=0,period=10,share=0.3,noise=0.3)"
LEARNER = IMPALA | {"reward_scale": 0.1, "entropy_cost": 0.02}


def final_returns(method, seed, phases=(25_000, 25_000), tasks=PAIR, **settings):
    settings = LEARNER | settings | {"method": method, "seed": seed, "frames_per_task": phases}
    summary = run(None, sum(phases), f"{method}-{seed}", tasks=tasks, **settings)
    return [summary[task]["final_return"] for task in tasks]


def on_most_seeds(holds):
    """Two of three, since one run may stick on a cue. The third runs only to break a tie."""
    first, second = holds(1), holds(2)
    return first if first == second else holds(3)


def on_the_shortcut(method, seed, **settings):
    """Returns both tasks' returns after the first phase, and then after the second."""
    settings |= {"normalize_observations": False, "evaluation_episodes": 200}
    final_returns(method, seed, (15_000, 10_000), SHORTCUT, **settings)
    return [row["mean_return"] for row in rows("evaluation", f"{method}-{seed}")[2:]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    # The default of `mas` is milder, so as to leave room for Acrobot after CartPole.
    ["ewc", "ewc_per_task", "mas(cost=0.01)", "progress_and_compress"],
)
def test_a_method_keeps_that_task_and_learns_the_next(method):
    """A seed whose network happens to answer the second task already says nothing."""
    runs = (on_the_shortcut(method, seed) for seed in range(1, 9))
    telling = ((kept, learned) for _, frozen, kept, learned in runs if frozen < 0.6)
    assert on_most_seeds(lambda _: (own := next(telling))[0] > 0.65 and own[1] > 0.8)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["none", "packnet", "clonex"])
def test_heads_alone_lose_a_part_of_that_task_and_a_method_that_is_told_it_loses_nothing(method):
    def holds(seed):
        network = "masks" if method == "packnet" else "heads"
        had, _, kept, learned = on_the_shortcut(method, seed, task_aware=network)
        is_as_expected = kept < had - 0.2 if method == "none" else kept > had - 0.07
        return is_as_expected and had > 0.65 and learned > 0.8

    assert on_most_seeds(holds)


def test_the_default_method_keeps_a_skill_that_the_learner_alone_loses():
    def holds(seed):
        had, _, lost, _ = on_the_shortcut("none", seed)
        _, _, kept, learned = on_the_shortcut(None, seed)
        return had > 0.65 and lost < 0.35 and kept > 0.65 and learned > 0.8

    assert on_most_seeds(holds)
    last = rows("training", "None-1")[-1]
    assert last["policy_cloning_loss"] > 0 and last["value_cloning_loss"] > 0


@pytest.mark.slow
def test_cloning_at_the_papers_costs_keeps_more_than_replay_alone():
    def keeps_more(seed):
        (replayed, _), (cloned, learned) = (final_returns(x, seed) for x in ("replay", "clear"))
        return cloned > replayed + 0.15 and learned > 0.8

    assert on_most_seeds(keeps_more)
    shares = rows("training", "clear-1")[-1]["replay_shares"]
    assert shares[PAIR[0]] == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
def test_a_teacher_keeps_it_too():
    assert min(final_returns("clear(policy_cloning_cost=0.03),teacher(tau=0.02)", 1)) > 0.65


@pytest.mark.slow
def test_anchor_keeps_it_and_finds_as_much_absent_as_the_replay_holds_of_it():
    """Over seeds the first task ends at 0.8 to 0.95, and without cloning at 0.2 to 0.4."""
    method = "anchor(teacher_tau=0.02)"
    learner = {"optimizer": "muon", "relative_losses": True, "reward_scale": 1, "entropy_cost": 0.2}

    def keeps_and_learns(seed):
        # A checkpoint logs a row, so these are many batches on any machine.
        kept, learned = final_returns(
            method, seed, (25_000, 50_000), checkpoint_seconds=0.05, **learner
        )
        return kept > 0.65 and learned > 0.8

    assert on_most_seeds(keeps_and_learns)
    logged = [row for seed in (1, 2) for row in rows("training", f"{method}-{seed}")]
    before = [row["replayed/absence"] for row in logged if 10_000 < row["frames"] < 25_000]
    late = [row for row in logged if row["frames"] > 35_000]
    absence, share = np.mean(
        [(x["replayed/absence"], x["replay_shares"][PAIR[0]]) for x in late], 0
    )
    assert np.mean(before) < 0.05 and absence == pytest.approx(share, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["none", "l2_init(cost=0.002)", MIXING, "reset"])
def test_a_method_for_plasticity_goes_on_learning_where_the_learner_alone_stops(method):
    tasks = [f"tests.worlds:Match(variant={variant})" for variant in range(4)]
    settings = {"entropy_cost": 0.001, "activation": "relu", "evaluation_episodes": 100}

    def later_tasks(seed):
        final_returns(method, seed, [12_000] * 4, tasks, **settings)
        return load_results(f"{method}-{seed}").learned_return[1:].mean()

    assert on_most_seeds(
        lambda x: later_tasks(x) < 0.4 if method == "none" else later_tasks(x) > 0.6
    )


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["impala", "a2c"])
def test_the_default_learner_of_a_sequence_masters_one_task_and_then_the_next(agent):
    def learned(seed):
        settings = {"agent": agent, "method": "none", "seed": seed, "frames_per_task": 60_000}
        run(None, 120_000, f"{seed}", tasks=PAIR, evaluation_episodes=100, **settings)
        return load_results(f"{seed}").learned_return.min()

    assert on_most_seeds(lambda seed: learned(seed) > 0.85)
