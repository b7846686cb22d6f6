"""A Gymnasium task with a fixed offset of its observations (Tang et al. 2025)."""

from typing import Any

import gymnasium
import numpy as np

from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.wrappers import Environment, repeat_actions
from scalable_agent_v2.errors import ConfigError


def make(task: Task, options: EnvironmentOptions, render: bool = False) -> Environment:
    """`shift` numbers the offset, which the run's seed draws from N(0, std²). Number 0 is none.

    Some offsets are far harder than others, so an interval over seeds must cover their draw too.
    """
    settings: dict[str, Any] = {"max_episode_steps": 400, **task.kwargs}
    shift, std = settings.pop("shift", 0), settings.pop("std", 2.0)
    if type(shift) is not int or not 0 <= shift <= 10**9:
        raise ConfigError("give shift a whole number from 0 to a billion.")
    if not isinstance(std, int | float) or std < 0:
        raise ConfigError("give std a number from 0 on.")
    settings |= {"render_mode": "rgb_array"} if render else {}
    plain = gymnasium.make(task.level, disable_env_checker=True, **settings)
    if not isinstance(space := plain.observation_space, gymnasium.spaces.Box):
        raise ConfigError(f"only a Box can be shifted, and its observations are {space}.")
    random = np.random.RandomState([options.offset_seed, shift])  # NumPy keeps its stream frozen.
    offset = random.normal(0, std * bool(shift), space.shape).astype(np.float32)
    unbounded = gymnasium.spaces.Box(-np.inf, np.inf, space.shape)
    shifted: Environment = gymnasium.wrappers.TransformObservation(plain, offset.__add__, unbounded)
    return repeat_actions(shifted, options.num_action_repeats)
