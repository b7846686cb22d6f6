import numpy as np
import pytest

from scalable_agent_v2 import Config
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.training.impala.boredom import PATIENCE, Boredom
from tests.agents.test_learning import IMPALA
from tests.helpers import final_return, rows


def test_noise_starts_without_rewards_lasts_and_ends_at_a_reward():
    boredom, random = Boredom(2.0, (2000, 3), unroll_length=10), np.random.default_rng(0)
    was_rewarded = np.arange(2000) < 1000
    for _ in range(PATIENCE // 10):
        assert not boredom.offsets(random).any()
        boredom.observe(was_rewarded)
    assert boredom.offsets(random)[~was_rewarded].any()
    *_, before, after = (boredom.offsets(random) for _ in range(60))
    assert not after[was_rewarded].any() and after[~was_rewarded].std() == pytest.approx(2, abs=0.1)
    assert (before == after)[~was_rewarded].mean() == pytest.approx(0.9, abs=0.03)
    boredom.observe(np.ones(2000, bool))
    assert not boredom.offsets(random).any()


@pytest.mark.slow
def test_the_noise_finds_a_reward_that_dithering_does_not():
    """Nothing is learned here, so the noise alone makes the difference."""

    def returns(noise):
        settings = IMPALA | {"unroll_length": 20, "learning_rate": 0, "boredom_noise": noise}
        assert final_return("FarEnd", 20_000, f"{noise}", **settings) == 0  # Evaluation has none.
        return [x for row in rows("training", f"{noise}") for x in row["episode_returns"].values()]

    assert max(returns(0)) == 0 and max(returns(2)) > 0


def test_continuous_actions_are_refused():
    with pytest.raises(ConfigError, match="discrete actions"):
        resolve(Config(level_name="Pendulum-v1", boredom_noise=1))
