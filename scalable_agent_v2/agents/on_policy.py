"""What A2C and PPO share: play a round of unrolls, learn from it, and drop it."""

import contextlib
import threading
from collections.abc import Generator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2.acting.player import Player
from scalable_agent_v2.agents.learner import Learner
from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.networks import optimizers
from scalable_agent_v2.networks.actor_critic import ActorCritic
from scalable_agent_v2.resolve.plans import Plan
from scalable_agent_v2.structs import ActorOutput, Batch, Clock, Items, Progress


class OnPolicyAgent:
    def __init__(self, plan: Plan, policy: ActorCritic, stop: threading.Event) -> None:
        self._plan, self._policy, self._stop = plan, policy, stop
        self._learner = Learner(plan, policy)
        self._updates = tf.Variable(0, dtype=tf.int64, trainable=False)
        config, clock = plan.config, self._learner.clock_at(0, 0, 1)
        unrolls = policy.unroll_signature(config.unroll_length, config.environments_per_actor)
        self._learn = trace(self._counted_update, unrolls, np.float32(0), clock, held_threads=0)

    def train(self, start_frame: int) -> Generator[Progress, None, None]:
        config, learner, frame = self._plan.config, self._learner, start_frame
        state, update = self._policy.initial_state(config.environments_per_actor), self._updates
        player = Player(self._plan, self._explore, state, self._stop, shows_endings=False)
        with contextlib.closing(player):
            while True:
                played = player.play(frame)
                rate = np.float32(optimizers.learning_rate_at(config, frame))
                learner.pass_boundary(clock := learner.clock_at(int(update), frame, played.frames))
                try:
                    metrics = self._learn(played.unrolls, rate, clock) | {"learning_rate": rate}
                except tf.errors.OpError as error:
                    learner.blame_method(error, fresh_batch(played.unrolls, clock), clock)
                    raise
                frame += played.frames
                yield Progress(played.frames, played.episodes, metrics)

    def checkpoint_items(self) -> Items:
        counted = {"updates": {"count": self._updates}} if self._plan.methods else {}
        return self._learner.state | counted  # Only methods read the count, which format 1 lacks.

    def method_weights(self) -> list[tf.Variable]:
        return self._learner.method_weights

    def saving(self) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    def copy_replay(self, folder: Path) -> None:
        """It has none."""

    def replay_shares(self) -> dict[str, float]:
        return {}

    def close(self) -> None:
        """It holds nothing outside `train`."""

    def update(self, unrolls: ActorOutput, rate: tf.Tensor, clock: Clock) -> dict[str, tf.Tensor]:
        """Learns from one round. It is traced once, and returns the metrics."""
        raise NotImplementedError

    def _counted_update(self, *arguments: Any) -> dict[str, tf.Tensor]:
        self._updates.assign_add(1)
        return self.update(*arguments)

    def _explore(self, step: Any, state: Any, seed: tf.Tensor, frame: tf.Tensor) -> Any:
        return self._policy.act(step, state, seed)


def fresh_batch(unrolls: ActorOutput, clock: Clock) -> Batch:
    size = unrolls.env_outputs.reward.shape[1]
    seeds = tf.random.stateless_uniform([size, 2], clock.seed, 0, 2**30, tf.int32)
    return Batch(unrolls, tf.fill([size], np.int64(-1)), unrolls.agent_outputs.policy, seeds)
