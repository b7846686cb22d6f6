"""CLEAR on two variants of your own environment.

python examples/own_environment.py
python experiment.py --level_name="examples.own_environment:Corridor(goal=0)"
"""

import functools

import gymnasium
import numpy as np

from scalable_agent_v2 import Config, load_policy, train


class Corridor(gymnasium.Env):
    """Walk from the middle of seven cells to the end that the sign points to."""

    observation_space = gymnasium.spaces.MultiDiscrete([7, 7])  # Your cell, and the sign.
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, goal: int = 6) -> None:
        self.goal = goal

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        self.cell = 3
        return np.array([self.cell, self.goal]), {}

    def step(self, action: int) -> tuple:
        self.cell += 2 * action - 1
        has_ended = self.cell in (0, 6)
        return np.array([self.cell, self.goal]), float(self.cell == self.goal), has_ended, False, {}


if __name__ == "__main__":
    tasks = {"right": Corridor, "left": functools.partial(Corridor, goal=0)}
    summary = train(Config(tasks=tasks, frames_per_task=10_000, entropy_cost=0.01))

    policy, corridor = load_policy(summary["logdir"], "right"), Corridor()
    (observation, _), has_ended = corridor.reset(), False
    while not has_ended:
        observation, reward, has_ended, *_ = corridor.step(policy.act(observation))
    print(f"It walked to cell {corridor.cell}.")
