import keras
import numpy as np
import pytest
from gymnasium import spaces as gym_spaces
from scipy import stats

from scalable_agent_v2.environments import spaces
from scalable_agent_v2.replay.buffers import Buffer
from scalable_agent_v2.replay.generative import GenerativeReplay
from scalable_agent_v2.replay.sampling import Proportional, Ranked
from scalable_agent_v2.replay.transitions import Origins, Transition, TransitionCutter
from scalable_agent_v2.settings.parts import BufferSettings
from scalable_agent_v2.structs import StepOutput

VECTOR = gym_spaces.Box(-np.inf, np.inf, (1,))


@pytest.fixture
def random():
    return np.random.default_rng(0)


def make(replay, capacity, kind=Buffer, observations=VECTOR, **settings):
    exponents = {"priority_exponent": 1, "importance_exponent": 0.5}
    settings = (exponents if replay in ("proportional", "rank") else {}) | settings
    config = BufferSettings(replay=replay, replay_capacity_frames=capacity, **settings)
    task = spaces.describe(observations, gym_spaces.Discrete(2))
    return kind(config, spaces.share({"task": task}, None, None))


def add(replay, random, s_tm1, s_t=None, a=0, r=0.0, discount=0.9, ends=False):
    s_tm1 = np.asarray(s_tm1)
    s_t, size = s_tm1 + 1 if s_t is None else np.asarray(s_t), len(s_tm1)
    s_tm1, s_t = (x if x.ndim > 1 else x[:, None] for x in (s_tm1, s_t))
    a, r, discount, ends, zeros = (np.broadcast_to(x, size) for x in (a, r, discount, ends, 0))
    replay.add(Transition((s_tm1,), a, r, discount, (s_t,)), Origins(zeros, zeros, ends), random)


@pytest.mark.parametrize("length", [1, 2, 8])
def test_n_step_returns_stop_at_both_kinds_of_end_however_unrolls_are_cut(length):
    state = np.array([0, 1, 2, 3, 0, 1, 2, 0, 1])[:, None]  # A time limit at 3, an ending at 2.
    time = np.arange(9)[:, None]
    steps = StepOutput(1.0 * state, time == 6, state == 0, (time == 3) | (time == 6), (state,))
    cutter, found = TransitionCutter(2, 0.5), []
    for start in range(0, 8, length):
        part = StepOutput(
            *(x[start : start + length + 1] for x in steps[:4]),
            (state[start : start + length + 1],),
        )
        ((s,), _, r, discount, (s_t,)), _ = cutter.cut(part, np.zeros((length, 1)), np.zeros(1))
        found += zip(s, r, discount, s_t, strict=True)
    assert found == [(0, 2, 0.25, 2), (1, 3.5, 0.25, 3), (2, 3, 0.5, 3), (0, 2, 0, 2), (1, 2, 0, 2)]


def test_a_wrapped_ring_keeps_last_observations_and_stores_each_frame_once(random):
    frames = random.integers(256, size=(504, 20, 20), dtype=np.uint8)
    frames[:, 0, 0] = np.arange(504) % 256
    stacks = np.stack([frames[i : i + 501] for i in range(4)], axis=-1)
    pictures = gym_spaces.Box(0, 255, (20, 20, 4), np.uint8)
    ring, resumed = (make("uniform", 101, observations=pictures) for _ in range(2))
    for start in range(0, 500, 10):
        add(
            ring,
            random,
            stacks[start : start + 10],
            stacks[start + 1 : start + 11],
            r=start + np.arange(10),
        )
    resumed.load(ring.state())
    for each in (ring, resumed):
        (s_tm1,), _, numbers, _, (s_t,) = each.sample((20, 100), random, 0).transitions
        assert set(numbers.flat) == set(range(399, 500))
        assert (s_tm1 == stacks[numbers.astype(int)]).all()
        assert (s_t == stacks[numbers.astype(int) + 1]).all()
        assert each.num_bytes() < 1.3 * 101 * frames[0].nbytes


def test_a_reservoir_keeps_all_times_alike(random):
    reservoir = make("reservoir", 1000)
    for start in range(0, 20_000, 50):
        add(reservoir, random, np.arange(start, start + 50))
    (kept,) = reservoir.read(np.arange(1000)).s_tm1
    assert stats.chisquare(np.histogram(kept, 10, (0, 20_000))[0]).pvalue > 0.01


def test_the_sum_tree_does_not_drift(random):
    tree = Proportional(101, 0.6)  # Odd, and half full.
    for _ in range(1000):
        tree.set(random.integers(51, size=1000), 10.0 ** random.uniform(-6, 9, 1000))
    tree.set(np.arange(51), priorities := random.uniform(0.1, 5, 51))
    slots, chances = tree.draw(51, (100_000, 1), random)
    expected = priorities**0.6 / (priorities**0.6).sum()
    assert slots.max() == 50
    np.testing.assert_allclose(chances, 51 * expected[slots])
    assert stats.chisquare(np.bincount(slots.ravel()), 100_000 * expected).pvalue > 0.01


def test_rank_and_greedy(random):
    ranked, greedy = Ranked(9, 1.0), Ranked(9, None)
    for each in (ranked, greedy):
        each.set(np.array([0, 1, 2, 0]), np.array([9.0, 5.0, 700.0, 1.0]))
    counts = np.bincount(ranked.draw(3, (11_000, 1), random)[0].ravel())
    assert stats.chisquare(counts, [2000, 3000, 6000]).pvalue > 0.01
    assert greedy.draw(3, (1, 2), random)[0].tolist() == [[2, 1]]


def test_weights_anneal_and_new_transitions_enter_at_the_top(random):
    buffer = make("proportional", 9)
    add(buffer, random, [0, 1])
    buffer.learned(np.arange(2), np.array([1.0, -4.0]))
    add(buffer, random, [2])
    (resumed := make("proportional", 9)).load(buffer.state())
    for progress, lowest in [(0, 0.5), (1, 0.25)]:
        _, weights, slots = resumed.sample((1, 90), random, progress)
        np.testing.assert_allclose(weights, np.array([1, lowest, lowest])[slots], rtol=1e-5)


def updates_to_cross_the_blind_cliffwalk(replay, seed, states=12):
    """Schaul et al.'s task: the memory holds every sequence of actions, and one is rewarded."""
    random, discount = np.random.default_rng(seed), 1 - 1 / states
    walks = [(s, a) for s in range(states) for a in (0, 1) for _ in range(2 ** (states - s - 1))]
    s, a = random.permutation(walks).T
    buffer, is_end = make(replay, len(walks), importance_exponent=0), s == states - 1
    add(buffer, random, s, a=a, r=a * is_end, discount=discount * a * ~is_end)
    true = np.outer(discount ** np.arange(states)[::-1], [0, 1])
    q, updates = random.normal(0, 0.1, (states + 1, 2)), 0
    while np.mean((q[:-1] - true) ** 2) > 1e-3:
        ((s,), a, r, discounts, (s_t,)), _, slots = buffer.sample((1, 64), random, 0)
        s, s_t = s[..., 0].astype(int), s_t[..., 0].astype(int)
        errors = r + discounts * q[s_t].max(-1) - q[s, a]
        q[s, a] += 0.25 * errors
        buffer.learned(slots, errors)
        updates += 1
    return updates


def test_priorities_cross_the_blind_cliffwalk_in_a_third_of_the_updates():
    uniform, *prioritized = (
        np.median([updates_to_cross_the_blind_cliffwalk(replay, seed) for seed in range(3)])
        for replay in ("uniform", "proportional", "rank")
    )
    assert max(prioritized) <= uniform / 3


def known_transitions(replay, random, low, high, count):
    """s′ = s ± 0.1 by action; one step in fifty ends, and pays 10."""
    s, a, ends = (
        random.uniform(low, high, count),
        random.integers(2, size=count),
        random.random(count) < 0.02,
    )
    add(replay, random, s, s + 0.2 * a - 0.1, a, 10.0 * ends, 0.9 * ~ends, ends)


@pytest.mark.parametrize(
    "name, capacity, count, slack", [("generative", 256, 2048, 1), ("gan", 512, 16_384, 2.5)]
)
def test_each_generator_recovers_a_known_distribution(random, name, capacity, count, slack):
    """Over four seeds, the GAN's largest error is 1.9 times these bounds."""
    keras.utils.set_random_seed(0)
    replay = make(name, capacity, GenerativeReplay, discounting=0.9, gan_data="whole")
    known_transitions(replay, random, 0, 1, count)
    (resumed := make(name, capacity, GenerativeReplay, discounting=0.9)).load(replay.state())
    (s,), a, r, discount, (s_t,) = resumed.sample((1, 20_000), random, 0).transitions
    assert stats.kstest(s.ravel(), "uniform").statistic < 0.04 * slack
    assert abs(a.mean() - 0.5) < 0.04 * slack
    assert np.abs((s_t - s)[..., 0] - (0.2 * a - 0.1)).mean() < 0.008 * slack
    if name == "generative":  # The GAN drops so rare a mode: see docs/agents.md.
        assert (r > 5).mean() == pytest.approx(0.02, abs=0.01)
        assert (discount[r > 5] == 0).all()


def test_the_mixture_remembers_what_left_its_buffer(random):
    replay = make("generative", 256, GenerativeReplay, discounting=0.9)
    known_transitions(replay, random, 0, 1, 1024)
    known_transitions(replay, random, 5, 6, 3072)
    (s,) = replay.sample((1, 10_000), random, 0).transitions.s_tm1
    assert (s < 2).mean() == pytest.approx(0.25, abs=0.02)
    assert len(replay.state()["recent"]) == 256


@pytest.mark.parametrize(
    "rule, start",
    [
        ({"best_episode": "return"}, 10),
        ({"best_episode": "return", "best_episode_returns": (-100, -10)}, 20),
        ({"best_episode": "goal", "goal": (3,)}, 0),
    ],
)
def test_the_best_episode_follows_its_rule(random, rule, start):
    replay = make("gan", 256, GenerativeReplay, discounting=0.9, **rule)
    for first, reward in [(0, -30), (10, -1), (20, -8)]:
        add(replay, random, [first, first + 1], r=reward, ends=[False, True])
    assert replay.state()["best_rows"][:, 0].tolist() == [start, start + 1]
