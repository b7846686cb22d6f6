"""Plays at random before a new run, to measure its observations and rewards."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scalable_agent_v2.environments import normalization
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.workers.handle import Worker
from scalable_agent_v2.environments.workers.process import Assignment

# Short rounds, so that what is drawn once an episode is seen many times.
ROUND_STEPS, MOST_COPIES = 64, 4
_SAMPLING_STREAM = 2**31 + 3


class Samples(NamedTuple):
    inputs: list[np.ndarray | None]  # [N, size] for each input that can be normalised.
    largest_reward: float


def random_play(
    worker: Worker,
    spec: SharedSpec,
    options: EnvironmentOptions,
    tasks: Sequence[Task],
    *,
    steps: int,
    copies: int,
    seed: int,
) -> Samples:
    """Shares the steps among the tasks, and pools their samples."""
    random = np.random.default_rng([seed, _SAMPLING_STREAM])
    copies = min(copies, MOST_COPIES)
    rounds = math.ceil(steps / ROUND_STEPS / copies / len(tasks))
    wanted = [normalization.is_normalizable(each) for each in spec.inputs]
    samples: list[list[np.ndarray]] = [[] for _ in wanted]
    rewards: list[np.ndarray] = []

    def play(task: Task, number: int) -> None:
        worker.reset(spec, options, Assignment([task] * copies, [seed, _SAMPLING_STREAM, number]))
        for _ in range(ROUND_STEPS):
            for own, values, is_wanted in zip(
                samples, worker.output.observation, wanted, strict=True
            ):
                own += [values.copy()] if is_wanted else []
            worker.step(_random_actions(spec, worker.output.observation[-1], random))
            rewards.append(np.abs(worker.output.reward))

    for number, task in enumerate(x for x in tasks for _ in range(rounds)):
        worker.surviving(functools.partial(play, task, number))
    return Samples([np.concatenate(x) if x else None for x in samples], float(np.max(rewards)))


def _random_actions(
    spec: SharedSpec, last_input: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    actions, copies = spec.actions, len(last_input)
    if actions.kind == "continuous":
        return random.standard_normal((copies, *actions.shape))  # As an untrained policy's.
    scores = random.random((copies, sum(actions.counts))) + (last_input if spec.has_mask else 0)
    parts = np.split(scores, np.cumsum(actions.counts)[:-1], axis=1)
    return np.stack([part.argmax(axis=1) for part in parts], 1).reshape(copies, *actions.shape)
