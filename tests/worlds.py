"""Small tasks whose best returns are known. Each is a task as tests.worlds:Name."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Match(gymnasium.Env):
    """One step: name the cue. Each variant shows its cues elsewhere and wants other answers."""

    observation_space = spaces.Box(0, 1, (5,), np.float32)
    action_space = spaces.Discrete(4)

    def __init__(self, variant=0, sleep=0.0):
        self.variant, self.sleep = variant, sleep

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(4))
        return np.append(np.eye(4)[self.cue], self.variant).astype(np.float32), {}

    def step(self, action):
        if self.sleep:
            time.sleep(self.sleep)
        right = action == (self.cue + self.variant) % 4
        return np.zeros(5, np.float32), float(right), True, False, {}


class Lookalike(Match):
    """Its variants look alike, and want other answers. An agent that is not told earns half."""

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        return observation * np.float32([1, 1, 1, 1, 0]), info


class Clockwork(Match):
    """Its cues come in turn, whatever the seed."""

    cue = 3

    def reset(self, *, seed=None, options=None):
        self.cue = 0 if seed is not None else (self.cue + 1) % 4
        return np.append(np.eye(4)[self.cue], self.variant).astype(np.float32), {}


class Shortcut(Match):
    """Variant 0 is Match. Variant 1 has cues on inputs of its own, and always pays for action 0.

    Both also show eight ones. Learning variant 1 through those is quickest, and spoils variant 0.
    """

    observation_space = spaces.Box(0, 1, (16,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.append(np.eye(8)[4 * self.variant + self.cue], np.ones(8)).astype(np.float32), {}

    def step(self, action):
        is_right = action == (0 if self.variant else self.cue)
        return np.zeros(16, np.float32), float(is_right), True, False, {}


class FarEnd(gymnasium.Env):
    """Pays once, for 25 more steps right than left within 40. A random walk all but never does."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.time = 0
        return 0, {}

    def step(self, action):
        self.place, self.time = self.place + (action == 1) - (action == 0), self.time + 1
        has_arrived = bool(self.place == 25)
        return 0, float(has_arrived), has_arrived or self.time == 40, False, {}


class Recall(gymnasium.Env):
    """Shows a bit, then nothing. The third action must name it; guessing earns 0.5."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.time = int(self.np_random.integers(2)), 0
        return self.bit, {}

    def step(self, action):
        self.time += 1
        return 2, float(self.time == 3 and action == self.bit), self.time == 3, False, {}


class Count(gymnasium.Env):
    """Its state counts up, and each step pays 1. `ending` is terminated, truncated or never."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float32)

    def __init__(self, length=5, ending="truncated", blind=False, continuous=False, sleep=0.0):
        self.length, self.ending, self.blind, self.sleep = length, ending, blind, sleep
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([self.blind]), {}

    def step(self, action):
        if self.sleep:
            time.sleep(self.sleep)
        self.time += 1
        ending = self.ending if self.time == self.length else None
        state = np.float32([1 if self.blind else self.time])
        return state, 1.0, ending == "terminated", ending == "truncated", {}


class LastStepPays(Count):
    """Action 1 on the fourth and last step pays 1. Nothing else pays."""

    def __init__(self):
        super().__init__(4, "terminated")

    def step(self, action):
        state, _, ended, *_ = super().step(action)
        return state, float(ended and action == 1), ended, False, {}


class Aim(gymnasium.Env):
    """One step, whose reward is minus the distance from 12 + 3 × the observation."""

    observation_space = spaces.Box(-1, 1, (1,), np.float64)
    action_space = spaces.Box(5, 20, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 1)
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.state, -abs(float(action[0] - 12 - 3 * self.state[0])), True, False, {}


class EverySpace(gymnasium.Env):
    """One step. Each kind of observation shows a bit, and each part of the action must name one."""

    action_space = spaces.MultiDiscrete([2, 3, 2, 2, 2, 2], start=[0, 0, 0, 0, 0, -4])

    def __init__(self, side=6):
        self.side = side
        self.observation_space = spaces.Dict(
            picture=spaces.Box(0, 255, (2, side, side), np.uint8),
            words=spaces.Text(20),
            nest=spaces.Tuple([spaces.Discrete(2, start=7), spaces.MultiDiscrete([[2, 5]])]),
            switches=spaces.MultiBinary(2),
            number=spaces.Box(-1, 1, (), np.int16),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = bits = self.np_random.integers(2, size=6)
        self.observation = {
            "picture": np.full((2, self.side, self.side), 255 * bits[0], np.uint8),
            "words": ("go  left", "go à droite")[bits[1]],
            "nest": (np.int64(7 + bits[2]), np.array([[1, 4 * bits[3]]])),
            "switches": np.int8([bits[4], 1]),
            "number": np.int16(2 * bits[5] - 1),
        }
        return self.observation, {}

    def step(self, action):
        assert self.action_space.contains(action)
        right = action - self.action_space.start == self.bits
        return self.observation, float(right.sum()), True, False, {}


class Faulty(Count):
    """Fails at its hundredth step; with a `marker` file, only until that file exists."""

    def __init__(self, fault, marker=None, continuous=False):
        super().__init__(continuous=continuous)
        self.fault, self.marker, self.steps = fault, marker and Path(marker), 0

    def step(self, action):
        state, reward, *rest = super().step(action)
        self.steps += 1
        if self.steps < 100 or (self.marker and self.marker.exists()):
            return state, reward, *rest
        if self.marker:
            self.marker.touch()
        if self.fault == "raise":
            raise KeyError("the door is locked")
        if self.fault == "exit":
            os._exit(3)
        if self.fault == "hang":
            time.sleep(600)
        state = {"nan_observation": state * np.nan, "shape": np.zeros(3)}.get(self.fault, state)
        return state, {"nan_reward": np.nan, "huge": 1e30}.get(self.fault, reward), *rest


class Unshareable(gymnasium.Env):
    observation_space, action_space = spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(2)


class LargePicture(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 255, (40, 40, 3), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.high, {}

    def step(self, action):
        return self.observation_space.low, 0.0, True, False, {}


class Signpost(gymnasium.Env):
    """One step. It always shows [sign, 1], and pays `pay` for the action `answer`."""

    observation_space = spaces.Box(-1e6, 1e6, (2,), np.float32)

    def __init__(self, sign=0.0, answer=0, actions=2, pay=1.0):
        self.sign, self.answer, self.pay = sign, answer, pay
        self.action_space = spaces.Discrete(actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([self.sign, 1]), {}

    def step(self, action):
        return np.float32([self.sign, 1]), self.pay * float(action == self.answer), True, False, {}


class Lottery(Signpost):
    """One step in fifty pays 100, whatever is done."""

    def step(self, action):
        return np.float32([0, 1]), 100.0 * (self.np_random.random() < 0.02), True, False, {}
