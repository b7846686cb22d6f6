"""Cuts unrolls into the n-step transitions that DQN and TD3 learn from."""

from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from scalable_agent_v2.structs import Array, StepOutput


class Transition(NamedTuple):
    """Taking `a_tm1` in `s_tm1` paid `r_t` over up to n steps, and led to `s_t`."""

    s_tm1: tuple[Array, ...]
    a_tm1: Array
    r_t: Array
    discount_t: Array  # γ to the number of steps; 0 at an ending, but not at a time limit.
    s_t: tuple[Array, ...]  # An episode's real last observation, never the reset one.


class Origins(NamedTuple):
    """Where each of some transitions comes from."""

    tasks: np.ndarray  # For logs alone.
    environments: np.ndarray
    ends_episode: np.ndarray


class Sample(NamedTuple):
    transitions: Transition  # [batches, size, ...]
    weights: np.ndarray  # [batches, size] importance weights.
    slots: np.ndarray


class TransitionSource(Protocol):
    """What --replay chooses: a `Buffer`, or a `GenerativeReplay`."""

    def __len__(self) -> int: ...

    def add(self, new: Transition, origins: Origins, random: np.random.Generator) -> None: ...

    def sample(
        self, shape: tuple[int, int], random: np.random.Generator, progress: float
    ) -> Sample:
        """`progress` goes from 0 to 1 over the run."""

    def learned(self, slots: np.ndarray, errors: np.ndarray) -> None: ...

    def task_shares(self, num_tasks: int) -> list[float]:
        """Of the real transitions that it holds."""

    def num_bytes(self) -> int: ...

    def state(self) -> dict[str, Any]:
        """Returns arrays for a checkpoint."""

    def load(self, state: dict[str, Any]) -> None: ...


class TransitionCutter:
    """Takes unrolls in order. It needs each episode's last observation as a step of its own."""

    def __init__(self, n_step: int, discounting: float) -> None:
        self._n_step, self._discounting = n_step, discounting
        self._tail: Any = None  # The last n - 1 steps, whose returns are still open.

    def cut(
        self, steps: StepOutput, actions: np.ndarray, tasks: np.ndarray
    ) -> tuple[Transition, Origins]:
        """`steps` is [T + 1, B], and `actions` [T, B]."""
        if self._tail is not None:
            steps, actions = tf.nest.map_structure(
                lambda *parts: np.concatenate(parts), self._tail, (steps, actions)
            )
        count = max(len(actions) - self._n_step + 1, 0)
        self._tail = tf.nest.map_structure(lambda x: x[count : len(actions)], (steps, actions))
        start, column = np.nonzero(~steps.is_last[:count])
        end, reward, discount = start.copy(), np.zeros(len(start)), np.ones(len(start))
        for _ in range(self._n_step):
            goes_on = ~steps.is_last[end, column]
            end += goes_on
            reward += goes_on * discount * steps.reward[end, column]
            discount *= np.where(goes_on, self._discounting * ~steps.terminated[end, column], 1)
        s_tm1, s_t = (tuple(x[time, column] for x in steps.observation) for time in (start, end))
        reward, discount = reward.astype(np.float32), discount.astype(np.float32)
        transitions = Transition(s_tm1, actions[start, column], reward, discount, s_t)
        return transitions, Origins(tasks[column], column, steps.is_last[start + 1, column])

    def restart(self) -> None:
        self._tail = None
