"""ClonEx (Wołczyk et al. 2022): behavioural cloning, and exploration with the best old head.

The paper stores each task's last policy on 10,000 of its states. We keep a copy of that policy,
which gives the same targets, and take the states from a reservoir of the earlier phases.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.best_head import BestHead
from scalable_agent_v2.methods.protocol import Learner, Method, setting
from scalable_agent_v2.methods.replay import Replay
from scalable_agent_v2.structs import Batch, Clock, Predictions, Terms
from scalable_agent_v2.target_updates import update_target_variables


class Clonex(Replay):
    """Clones each old task's last policy. The old heads collect a new task's first episodes."""

    told, task_aware = "task", "heads"
    replay_ratio: float = 0.0
    past_batch_size: int = setting(  # type: ignore[misc]
        32, "Unrolls of earlier phases that each update clones on.", low=1, high=16384
    )
    cost: float = setting(10.0, "Weight of KL(old policy ‖ policy).", low=0, high=1e9)
    exploration_share: float = setting(
        0.01, "Of a new task's phase, in which the old heads play.", low=0, high=1
    )

    def check(self, methods: Sequence[Method]) -> None:
        if self.replay_ratio:
            raise ValueError("it gives up no fresh unroll. Give past_batch_size, not replay_ratio.")

    def extend_policy(self) -> BestHead:
        return BestHead(self.exploration_share)

    def build(self, learner: Learner) -> None:
        self.learner = learner
        self.teachers = [learner.copy_network() for _ in range(learner.num_heads)]  # By task.
        # A branch from a run with another method has old data, and no teacher for it.
        self.has_teacher = tf.Variable(tf.zeros(learner.num_heads), trainable=False)
        self.task = tf.Variable(0, dtype=tf.int64, trainable=False)

    def prepare(self, batch: Batch) -> Batch:
        """Gives each old unroll its own task's targets. A task that comes again learns freely."""
        if not (past := batch.past):
            return batch
        tasks = tf.cast(self.learner.tasks_of(past), tf.int64)
        clones = (past.ages >= 0) & (tasks != self.task) & (tf.gather(self.has_teacher, tasks) > 0)
        target = past.cloning_target
        for task, teacher in enumerate(self.teachers):
            rows = clones & (tasks == task)
            taught = tf.cond(
                tf.reduce_any(rows),
                lambda teacher=teacher: teacher.predict(past).policy,
                functools.partial(tf.zeros_like, target),
            )
            target = tf.where(rows[:, None], taught, target)
        ages = tf.where(clones, past.ages, -tf.ones_like(past.ages))
        return batch._replace(past=past._replace(cloning_target=target, ages=ages))

    def past_losses(self, past: Batch, predicted: Predictions) -> Terms:
        old, policy = map(self.learner.distribution, (past.cloning_target, predicted.policy))
        return {"policy_cloning_loss": self.cost * old.kl_divergence(policy)}

    def end_phase(self, clock: Clock) -> None:
        update_target_variables(self.teachers[clock.task].weights, self.learner.weights)
        self.has_teacher.assign(
            tf.maximum(self.has_teacher, tf.one_hot(clock.task, len(self.teachers)))
        )

    def begin_phase(self, clock: Clock) -> None:
        self.task.assign(clock.task)
