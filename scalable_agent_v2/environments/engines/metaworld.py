"""Meta-World's third version, with a visible goal that is drawn anew for each episode."""

import functools
from typing import Any

import gymnasium
import metaworld
import numpy as np

from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.wrappers import Environment, repeat_actions
from scalable_agent_v2.errors import ConfigError, suggest

EPISODE_STEPS = 200  # Continual World's.


def make(task: Task, options: EnvironmentOptions, render: bool = False) -> gymnasium.Env[Any, Any]:
    if (level := f"{task.level}-v3") not in metaworld.MT1.ENV_NAMES:
        names = [name.removesuffix("-v3") for name in metaworld.MT1.ENV_NAMES]
        raise ConfigError(f"Meta-World has no such task. {suggest(task.level, names)}")
    kwargs = dict(task.kwargs)
    kwargs.pop("visit", None)  # It only makes cw20's second visit a task of its own, with a head.
    steps = kwargs.pop("max_episode_steps", EPISODE_STEPS)
    arm = metaworld.ALL_V3_ENVIRONMENTS[level](
        render_mode="rgb_array" if render else None, **kwargs
    )
    with_goals = _ListedGoal(arm, _fifty_goals(level)) if options.former_rules else _NewGoal(arm)
    limited: Environment = gymnasium.wrappers.TimeLimit(with_goals, steps)
    return repeat_actions(limited, options.num_action_repeats)


class _VisibleGoal(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, arm: Any) -> None:
        super().__init__(arm)
        self._arm, self._random = arm, np.random.default_rng()
        # The engine's own bounds are those of a hidden goal.
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, arm.observation_space.shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self._choose_goal()
        return self._arm.reset()

    def _choose_goal(self) -> None:
        raise NotImplementedError


class _NewGoal(_VisibleGoal):
    """Continual World's `random_init_all`: the engine draws the places of objects and goal."""

    def __init__(self, arm: Any) -> None:
        super().__init__(arm)
        arm._set_task_called, arm._partially_observable, arm.seeded_rand_vec = True, False, True
        vars(arm).pop("sawyer_observation_space", None)  # Its cached bounds would clip the goal.
        place_objects = arm.reset_model

        def place_and_freeze() -> Any:
            """A reset places the objects twice, and some tasks put their goal by the first places.

            So the second time must repeat the first one's draw.
            """
            observation = place_objects()
            arm._freeze_rand_vec = True
            return observation

        arm.reset_model = place_and_freeze

    def _choose_goal(self) -> None:
        self._arm.np_random, self._arm._freeze_rand_vec = self._random, False


class _ListedGoal(_VisibleGoal):
    """Runs of formats 1 and 2 train and test on the same 50 goals."""

    def __init__(self, arm: Any, goals: list[Any]) -> None:
        super().__init__(arm)
        self._goals = goals

    def _choose_goal(self) -> None:
        self._arm.set_task(self._goals[self._random.integers(len(self._goals))])


@functools.cache
def _fifty_goals(level: str) -> Any:
    return metaworld.MT1(level, seed=0).train_tasks
