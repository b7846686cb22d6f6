"""Learns from each round of unrolls, in epochs of minibatches, and then drops it."""

import contextlib
import threading
from collections.abc import Generator

import numpy as np
import tensorflow as tf

from scalable_agent_v2.acting.player import Played
from scalable_agent_v2.agents import OnPolicyAgent
from scalable_agent_v2.networks.policy import PolicyNetwork, fresh_batch
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.structs import ActorOutput, Batch, Clock, Terms
from scalable_agent_v2.training.rounds import BatchAt, RoundTrainer


class OnPolicyTrainer(RoundTrainer):
    def __init__(self, plan: Plan, policy: PolicyNetwork, stop: threading.Event) -> None:
        super().__init__(plan, policy, stop)
        assert isinstance(plan.agent, OnPolicyAgent)
        self._epochs, minibatches = plan.agent.epochs_and_minibatches
        self._shuffles_steps = plan.agent.shuffles_steps and not policy.network.core
        length, size = plan.acting.unroll_length, plan.acting.environments_per_actor
        self._count = self._epochs * minibatches
        self._rows = size * length if self._shuffles_steps else size
        self._checkpointed_rounds = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._rounds_done = 0  # A copy in Python, since reading the variable would take an op.
        self.state |= {"updates": {"count": self._checkpointed_rounds}} if plan.methods else {}
        unrolls = policy.blank_batch(length, size).unrolls
        self.prepare(
            unrolls,
            (unrolls, self._shuffled_rows(np.random.default_rng(0))),
            batch_size=self._rows // minibatches,
            most_updates=self._count,
            rows_per_update=size / self._count,
        )

    def rounds(self, frame: int) -> Generator[Played, None, None]:
        """A method may replace the weights at a boundary. They must be in place before a round is
        played, since an on-policy update from another policy's actions can wreck them.
        """
        size = self.plan.acting.environments_per_actor * self.plan.acting.unroll_frames
        self._rounds_done = int(self._checkpointed_rounds)
        with contextlib.closing(self.make_player(self.policy)) as player:
            while True:
                if "boundary" in self.state:
                    self.announce_any_boundary(self.plan.clock_at(self._rounds_done, frame, size))
                yield (played := player.play(frame))
                frame, self._rounds_done = frame + played.frames, self._rounds_done + 1

    def learn_from(self, played: Played, frame: int, random: np.random.Generator) -> Terms:
        count, rate = self._count, self.plan.learning_rate_at(frame)
        clock = self.next_clock(self._rounds_done, frame, played.frames)
        self.remember(played.unrolls, played.tasks, clock, random)
        clock = clock._replace(
            updates=clock.updates * count, updates_left=clock.updates_left * count
        )
        metrics = self.learn(
            (played.unrolls, self._shuffled_rows(random)), count, rate, clock, random
        )
        limit = self.plan.learner.max_gradient_norm or np.inf
        return metrics | {"clipped_gradient_norm": min(float(metrics["gradient_norm"]), limit)}

    def as_batch(self, fresh: ActorOutput, seed: tf.Tensor) -> Batch:
        batch = fresh_batch(fresh, seed)
        batch = batch._replace(stored=self.learner.objective.round_fields(batch))
        return batch._replace(stored=self.learner.hooks.stored_fields(batch))

    def batches(self, data: tuple[ActorOutput, tf.Tensor], clock: Clock) -> BatchAt:
        self._checkpointed_rounds.assign_add(1)
        unrolls, rows = data
        whole = self.as_batch(unrolls, clock.seed)
        whole = whole.as_single_steps() if self._shuffles_steps else whole

        def batch_at(index: tf.Tensor, seed: tf.Tensor) -> Batch:
            batch = whole if self._count == 1 else whole.take(rows[index])
            return batch._replace(seeds=fresh_batch(batch.unrolls, seed).seeds)

        return batch_at

    def _shuffled_rows(self, random: np.random.Generator) -> np.ndarray:
        """Returns each update's rows."""
        in_order = np.tile(np.arange(self._rows, dtype=np.int32), (self._epochs, 1))
        return random.permuted(in_order, axis=1).reshape(self._count, -1)
