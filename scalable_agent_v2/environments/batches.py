"""Steps many copies of one task, and starts their new episodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task


class RawSteps(NamedTuple):
    """As `StepOutput`, but with the task's own observations. Each field has a row a copy."""

    observations: Any
    rewards: Any
    terminated: Any
    is_first: Any
    is_last: Any
    bonuses: Any = 0.0  # Learned from beside the rewards, but no part of a reported return.


class Batch(Protocol):
    observation_space: Any
    action_space: Any

    def reset(self, seeds: Sequence[int]) -> Sequence[Any]: ...

    def step(self, actions: Sequence[Any], active: Sequence[bool]) -> RawSteps:
        """Rows that are not active may be skipped; nobody reads them."""

    def render(self) -> Any:
        """Returns an RGB picture of the first copy."""

    def close(self) -> None: ...


def make_batch(task: Task, options: EnvironmentOptions, size: int, render: bool = False) -> Batch:
    batch: Batch = getattr(task.adapter, "Batch", GymBatch)(task, options, size, render)
    return batch


class GymBatch:
    """An ending is followed by a new episode at once. A time limit first shows its last frame."""

    def __init__(self, task: Task, options: EnvironmentOptions, size: int, render: bool) -> None:
        self._environments = [task.adapter.make(task, options, render) for _ in range(size)]
        self.observation_space = self._environments[0].observation_space
        self.action_space = self._environments[0].action_space
        self._observations: list[Any] = []
        self._is_last, self._shows_endings = [False] * size, options.shows_endings

    def reset(self, seeds: Sequence[int]) -> Sequence[Any]:
        seeded = zip(self._environments, seeds, strict=True)
        self._observations = [environment.reset(seed=seed)[0] for environment, seed in seeded]
        return self._observations

    def step(self, actions: Sequence[Any], active: Sequence[bool]) -> RawSteps:
        size, observations, is_last = len(actions), self._observations, self._is_last
        rewards, terminated, is_first = [0.0] * size, [False] * size, [False] * size
        for i, environment in enumerate(self._environments):
            if not active[i]:
                continue
            if not is_last[i]:
                observations[i], rewards[i], ended, timed_out, _ = environment.step(actions[i])
                terminated[i], is_last[i] = ended, ended or timed_out
                if not ended or self._shows_endings:
                    continue
            observations[i], is_first[i], is_last[i] = environment.reset()[0], True, False
        return RawSteps(observations, rewards, terminated, is_first, is_last)

    def render(self) -> Any:
        return self._environments[0].render()

    def close(self) -> None:
        for environment in self._environments:
            environment.close()
