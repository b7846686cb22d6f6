"""Tasks, written as users write them, that a careless default would get wrong."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv


class Jackpot(gymnasium.Env):
    """Action 0 pays `sure`, and action 1 `prize` half of the time. Clipped, 0 would be best."""

    observation_space = spaces.Box(0, 255, (8, 8, 1), np.uint8)
    action_space = spaces.Discrete(2)

    def __init__(self, sure=1.0, prize=20.0):
        self.sure, self.prize = sure, prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.full((8, 8, 1), 128, np.uint8), {}

    def step(self, action):
        reward = self.prize * (self.np_random.random() < 0.5) if action else self.sure
        return np.full((8, 8, 1), 128, np.uint8), reward, True, False, {}


class Cue(gymnasium.Env):
    """One step. The right action is one of four cues plus `shift`, so chance is 0.25."""

    observation_space = spaces.Box(-1e9, 1e9, (5,), np.float32)
    action_space = spaces.Discrete(4)

    def __init__(self, shift=0, tag=0.0, unit=1.0, zero=0.0):
        self.shift, self.tag, self.unit, self.zero = shift, tag, unit, zero

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(4))
        self.seen = np.float32(self.unit * np.append(np.eye(4)[self.cue] + self.zero, self.tag))
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == (self.cue + self.shift) % 4), True, False, {}


class Climb(gymnasium.Env):
    """It shows its height, which random play keeps near 0 and a trained policy takes to 40."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)

    def __init__(self, unit=1.0, continuous=True):
        self.unit = unit
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.time = 0.0, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        rise = float(action[0]) if np.ndim(action) else 2.0 * action - 1
        self.height, self.time = max(self.height + rise - 0.5, 0), self.time + 1
        return np.float32([self.unit * self.height]), rise, False, self.time == 80, {}


class Dials(gymnasium.Env):
    observation_space = spaces.Discrete(1)

    def __init__(self, counts):
        self.action_space = spaces.MultiDiscrete(counts)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert action in self.action_space
        return 0, 0.0, True, False, {}


class ThreeLives(gymnasium.Env):
    """Twelve steps that pay 1 each. A life ends with every fourth."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.lives = 0, 3
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        self.lives = 3 - self.time // 4
        return np.float32([self.time / 12]), 1.0, self.time == 12, False, {}


class EndAtEachLife(gymnasium.Wrapper):
    """Like those in use for Atari, it swallows any reset in mid-game, whatever the seed."""

    is_over = True

    def reset(self, *, seed=None, options=None):
        if self.is_over:
            self.seen, _ = self.env.reset(seed=seed)
        self.lives = self.unwrapped.lives
        return self.seen, {}

    def step(self, action):
        self.seen, reward, self.is_over, cut, info = self.env.step(action)
        return self.seen, reward, self.is_over or self.unwrapped.lives < self.lives, cut, info


class EndAtFirstLoss(gymnasium.Wrapper):
    """Its reset starts a new game, so one life is the whole task."""

    def step(self, action):
        seen, reward, _, cut, info = self.env.step(action)
        return seen, reward, self.env.lives < 3, cut, info


def lives():
    return EndAtEachLife(gymnasium.wrappers.RecordEpisodeStatistics(ThreeLives()))


def lives_in_a_vector(num_envs):
    return gymnasium.vector.SyncVectorEnv([lambda: EndAtEachLife(ThreeLives())] * num_envs)


def one_life():
    return EndAtFirstLoss(ThreeLives())


_ONE = ThreeLives()


def one_instance():
    return _ONE


def one_instance_in_new_wrappers():
    return gymnasium.wrappers.TimeLimit(_ONE, 100)


def vector_of_one_instance():
    game = ThreeLives()
    return gymnasium.vector.SyncVectorEnv([lambda: game] * 2)


class RandomOpponent(gymnasium.Env):
    """It shows a sample of the space that `draws_from` names."""

    observation_space = spaces.Discrete(1000)

    def __init__(self, draws_from="action_space"):
        self.action_space, self.moves = spaces.Discrete(1000), spaces.Discrete(1000)
        self.draws_from = draws_from

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return int(getattr(self, self.draws_from).sample()), {}

    def step(self, action):
        return 0, 0.0, True, False, {}


def opponents(num_envs):
    return gymnasium.vector.SyncVectorEnv([RandomOpponent] * num_envs)


class Cart(CartPoleEnv):
    """Its constructor may derive anything."""


class Sum(gymnasium.Env):
    """Shows the sum of its actions, for five steps. Its third step may be slow, or fail."""

    observation_space = spaces.Box(0, 99, (3,))
    action_space = spaces.Discrete(7)

    def __init__(self, pause=0.0):
        self.pause = pause

    def reset(self, *, seed=None, options=None):
        self.shown = np.zeros(3, np.float32)
        return self.shown, {}

    def step(self, action):
        self.shown = self.shown + np.float32([1, action, 0])
        if self.shown[0] == 3:
            time.sleep(self.pause)  # A negative one raises.
        return self.shown, float(action), self.shown[0] == 5, False, {}


class GlobalDice(Sum):
    """Begins with numbers from NumPy's global generator, and not from its own."""

    def reset(self, *, seed=None, options=None):
        self.shown = np.float32([0, *np.random.random(2)])
        return self.shown, {}
