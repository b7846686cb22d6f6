"""Learns from each round of unrolls, in epochs of minibatches, and then drops it."""

import threading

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
        self._count, size = self._epochs * minibatches, plan.acting.environments_per_actor
        self._rounds = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.state |= {"updates": {"count": self._rounds}} if plan.methods else {}
        unrolls = policy.blank_batch(plan.acting.unroll_length, size).unrolls
        sizes = {"batch_size": size // minibatches, "most_updates": self._count}
        self.prepare(unrolls, unrolls, rows_per_update=size / self._count, **sizes)

    def learn_from(self, played: Played, frame: int, random: np.random.Generator) -> Terms:
        count, rate = self._count, self.plan.learning_rate_at(frame)
        clock = self.next_clock(int(self._rounds), frame, played.frames)
        self.remember(played.unrolls, played.tasks, clock, random)
        clock = clock._replace(
            updates=clock.updates * count, updates_left=clock.updates_left * count
        )
        metrics = self.learn(played.unrolls, count, rate, clock, random)
        limit = self.plan.learner.max_gradient_norm or np.inf
        return metrics | {"clipped_gradient_norm": min(float(metrics["gradient_norm"]), limit)}

    def as_batch(self, fresh: ActorOutput, seed: tf.Tensor) -> Batch:
        batch = fresh_batch(fresh, seed)
        return batch._replace(stored=self.learner.hooks.stored_fields(batch))

    def batches(self, data: ActorOutput, clock: Clock) -> BatchAt:
        self._rounds.assign_add(1)
        size, stored = data.env_outputs.reward.shape[1], self.as_batch(data, clock.seed).stored
        keys = tf.random.stateless_uniform([self._epochs, size], clock.seed)
        minibatches = tf.reshape(tf.argsort(keys), [self._count, -1])

        def batch_at(index: tf.Tensor, seed: tf.Tensor) -> Batch:
            batch = fresh_batch(data, seed)._replace(stored=stored)
            return batch if self._count == 1 else batch.take(minibatches[index])

        return batch_at
