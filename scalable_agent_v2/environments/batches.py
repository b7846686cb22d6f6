"""Steps many copies of one task, and starts their new episodes."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from scalable_agent_v2.environments import drift
from scalable_agent_v2.environments.lives import GOES_ON
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.wrappers import as_reward, seed_spaces
from scalable_agent_v2.errors import ConfigError

MASK = "action_mask"
_NUMBERS: Any = (float, int, np.floating, np.integer)
SUCCESS_KEYS = ("success", "is_success")


class RawSteps(NamedTuple):
    """As `StepOutput`, but with the task's own observations. Each field has a row a copy."""

    observations: Any
    rewards: Any
    terminated: Any
    is_first: Any
    is_last: Any
    infos: Mapping[int, Mapping[str, Any]] = {}  # By row, for steps that said something.


class Batch:
    """It lives on from one `reset` to the next, however many other tasks are played between."""

    observation_space: Any
    action_space: Any
    environments: Sequence[Any] = ()
    masks: Sequence[Any] = ()  # What `info` said last of each copy's legal actions.
    frame = 0  # The run's clock.
    size: int | None = None  # None if each `reset` may ask for another number of copies.

    def reset(self, seeds: Sequence[int]) -> Sequence[Any]:
        raise NotImplementedError

    def step(self, actions: Sequence[Any], episodes_left: Sequence[float]) -> RawSteps:
        """A row with no episodes left may be skipped, and one with a last need not restart."""
        raise NotImplementedError

    def render(self) -> Any:
        """Returns an RGB picture of the first copy."""
        return self.environments[0].render()

    def close(self) -> None:
        for environment in self.environments:
            environment.close()


def make_batch(task: Task, options: EnvironmentOptions, size: int, render: bool = False) -> Batch:
    if own := getattr(task.adapter, "OwnBatch", None):
        if task.drifts:
            raise ConfigError("its engine steps a whole batch, so none of its settings can drift.")
        batch: Batch = own(task, options, size, render)
        return batch
    sized = {"size": size} if task.family == "gym" else {}
    make_one = functools.partial(task.adapter.make, options=options, render=render, **sized)
    make = functools.partial(drift.make_with_settings, task, make_one, options)
    if isinstance(first := make(), VectorEnv):
        others = [make() for _ in range(math.ceil(size / first.num_envs) - 1)]
        return VectorBatch([first, *others], options, size)
    return GymBatch(first, make, options.shows_endings)


class GymBatch(Batch):
    """An ending is followed by a new episode at once. A time limit first shows its last frame."""

    def __init__(self, first: gymnasium.Env[Any, Any], make: Any, shows_endings: bool) -> None:
        self.environments: list[Any] = [first]
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self._make, self._shows_endings = make, shows_endings

    def reset(self, seeds: Sequence[int]) -> Sequence[Any]:
        size = len(seeds)
        self.environments += [self._make() for _ in range(size - len(self.environments))]
        self._clocks = [drift.clock_of(environment) for environment in self.environments]
        self.masks: list[Any] = [None] * size
        self._is_last = [False] * size
        for environment, seed in zip(self.environments, seeds, strict=False):
            seed_spaces(environment, seed)
        self._observations = [self._restart(row, seed=seed) for row, seed in enumerate(seeds)]
        return self._observations

    def step(self, actions: Sequence[Any], episodes_left: Sequence[float]) -> RawSteps:
        size, observations, is_last = len(actions), self._observations, self._is_last
        rewards, terminated, is_first = [0.0] * size, [False] * size, [False] * size
        infos = {}
        for i, environment in enumerate(self.environments[:size]):
            if not episodes_left[i]:
                continue
            if not is_last[i]:
                observations[i], reward, ended, timed_out, info = environment.step(actions[i])
                rewards[i] = reward if isinstance(reward, _NUMBERS) else as_reward(reward)
                terminated[i], is_last[i] = bool(ended), bool(ended or timed_out)
                self.masks[i] = None
                if info:
                    infos[i], self.masks[i] = info, info.get(MASK)
                if not ended or self._shows_endings or episodes_left[i] == 1:
                    continue
            observations[i], is_first[i], is_last[i] = self._restart(i), True, False
        return RawSteps(observations, rewards, terminated, is_first, is_last, infos)

    def _restart(self, row: int, **seed: int) -> Any:
        if tell := self._clocks[row]:
            tell(self.frame)
        observation, info = self.environments[row].reset(**seed)
        self.masks[row] = info.get(MASK) if info else None
        return observation


class VectorBatch(Batch):
    """An ending is shown with its last frame, and the step after it starts the next episode.

    Its vector environments may have more copies than `size`. Those repeat the others' actions.
    """

    def __init__(self, vectors: list[Any], options: EnvironmentOptions, size: int) -> None:
        self.environments, self.size = vectors, size
        self.observation_space = vectors[0].single_observation_space
        self.action_space = vectors[0].single_action_space
        self._keys = (MASK, GOES_ON, *SUCCESS_KEYS, *options.info_keys)
        self._clocks = [tell for vector in vectors for tell in _clocks_of(vector)]
        for vector in vectors:
            _reset_at_next_step(vector)

    def reset(self, seeds: Sequence[int]) -> Sequence[Any]:
        self._tell_clock()
        self._ended = np.zeros(len(seeds), bool)
        for vector, seed in zip(self.environments, seeds, strict=False):
            for place, each in enumerate((vector, *getattr(vector.unwrapped, "envs", ()))):
                seed_spaces(each, seed + place)
        results = [x.reset(seed=seed) for x, seed in zip(self.environments, seeds, strict=False)]
        return self._rows(*zip(*results, strict=True))[0]

    def step(self, actions: Sequence[Any], episodes_left: Sequence[float]) -> RawSteps:
        if self._clocks and self._ended.any():
            self._tell_clock()
        shape = len(self.environments), self.environments[0].num_envs, *self.action_space.shape
        spread = np.resize(np.asarray(actions, self.action_space.dtype), shape)
        results = [x.step(own) for x, own in zip(self.environments, spread, strict=True)]
        observations, *flat, infos = zip(*results, strict=True)
        rewards, terminated, truncated = (np.ravel(field)[: self.size] for field in flat)
        observations, said = self._rows(observations, infos)
        is_first, self._ended = self._ended, terminated.astype(bool) | truncated.astype(bool)
        said = {row: info for row, info in said.items() if not is_first[row]}
        return RawSteps(observations, rewards, terminated, is_first, self._ended, said)

    def render(self) -> Any:
        pictures = self.environments[0].render()
        return None if pictures is None else pictures[0]

    def _rows(
        self, observations: Sequence[Any], infos: Sequence[Any]
    ) -> tuple[Any, dict[int, Any]]:
        size, copies = self.size or 0, self.environments[0].num_envs
        said: dict[int, dict[str, Any]] = {}
        for place, info in enumerate(infos):
            for key in (key for key in self._keys if key in info):
                for row in np.flatnonzero(info.get(f"_{key}", np.ones(copies))):
                    said.setdefault(place * copies + row, {})[key] = info[key][row]
        self.masks = [said.get(row, {}).get(MASK) for row in range(size)]
        if len(observations) == 1 and isinstance(observations[0], np.ndarray):
            rows: Any = observations[0]
        else:
            space = self.observation_space
            rows = [row_of(space, each, row) for each in observations for row in range(copies)]
        return rows[:size], {row: info for row, info in said.items() if row < size}

    def _tell_clock(self) -> None:
        for tell in self._clocks:
            tell(self.frame)


def row_of(space: Any, batched: Any, row: int) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: row_of(part, batched[key], row) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(row_of(x, own, row) for x, own in zip(space, batched, strict=True))
    return batched[row]


def _clocks_of(vector: Any) -> list[Any]:
    inner = getattr(vector.unwrapped, "envs", ())
    return [tell for tell in map(drift.clock_of, (vector, *inner)) if tell]


def _reset_at_next_step(vector: Any) -> None:
    """In another mode, a time limit's last observation would not be a step of its own."""
    mode = vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    if isinstance(vector, gymnasium.vector.SyncVectorEnv):
        vector.autoreset_mode = AutoresetMode.NEXT_STEP
    elif AutoresetMode(mode) != AutoresetMode.NEXT_STEP:
        raise ConfigError(
            f"its autoreset_mode is {mode}; give AutoresetMode.NEXT_STEP, the default."
        )
