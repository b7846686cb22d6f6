"""PackNet (Mallya and Lazebnik 2018), with a head for each task.

As in Continual World, it packs the policy alone, and leaves every task an equal share of each
matrix, and retrains on the buffer once the task has been played. IMPALA, A2C and PPO have no
buffer, so they retrain in the end of the task's own phase.

The paper meets each task once. Here a task that comes again trains only its heads.
"""

from __future__ import annotations

from scalable_agent_v2.control_flow import when
from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.last_share import LastShare
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, setting
from scalable_agent_v2.structs import HEADS, Clock


class Packnet(Method):
    """Each task keeps the largest of the weights that were free, and they never change again.

    The n-th task to be learned owns the weights whose owner is n, and sees those up to n.
    """

    told, task_aware = "task", "masks"
    retraining_share: float = setting(0.25, "Of a phase's updates, after pruning.", low=0, high=1)

    def build(self, learner: Learner) -> None:
        self.learner, self.retraining = learner, LastShare(self.retraining_share)
        self._masking = learner.extensions["task_masks"]
        self._packed = [
            x for x in self._masking.shared_weights if x in learner.weight_groups["policy"]
        ]
        for name in self._packed:
            if learner.named_weights[name].shape.rank > 1 and name not in self._masking.owners:
                raise ValueError(f"it cannot mask {name}. Build the torso from Keras's layers.")
        self.has_pruned = tf.Variable(0.0, trainable=False)  # In this phase.

    def frozen_weights(self, clock: Clock) -> dict[str, tf.Tensor]:
        """A task trains its heads, and the weights that it will own. Biases go to the first."""
        owners, heads = self._masking.owners, self.learner.num_heads
        is_open = tf.gather(self._are_new(), clock.task) | (self.has_pruned == 1)
        owner = tf.where(is_open, self._num_packed() - self.has_pruned, -1.0)
        frozen = {name: owner != owners.get(name, 0.0) for name in self._packed}
        for name, weight in self.learner.named_weights.items():
            if name.startswith(HEADS):
                width = weight.shape[-1]
                frozen[name] = tf.range(width, dtype=tf.int64) // (width // heads) != clock.task
        return frozen

    def after_update(self, statistics: Statistics, clock: Clock) -> None:
        is_due = self.retraining.begins(clock) & tf.gather(self._are_new(), clock.task)
        when(is_due, lambda: self._prune(clock.task))

    def updates_after_phase(self, updates: int) -> int:
        """They make up the retraining's share of all updates, or at most a half."""
        share = min(self.retraining_share, 0.5)
        return round(updates * share / (1 - share))

    def end_phase(self, clock: Clock) -> None:
        self.retraining.reset()
        self.has_pruned.assign(0.0)
        self.learner.reset_optimizer(self.learner.weights)

    def _are_new(self) -> tf.Tensor:
        return self.learner.task_masks.horizons == self.learner.num_heads

    def _num_packed(self) -> tf.Tensor:
        return tf.reduce_sum(tf.cast(~self._are_new(), tf.float32))

    def _prune(self, task: tf.Tensor) -> None:
        (owners, horizons), own = self.learner.task_masks, self._num_packed()
        for name, owner in ((name, owners[name]) for name in self._packed if name in owners):
            weight, is_free = self.learner.named_weights[name], owner == own
            sizes = tf.reshape(tf.where(is_free, tf.abs(weight), -1.0), [-1])
            ranks = tf.reshape(tf.argsort(tf.argsort(-sizes, stable=True)), weight.shape)
            kept = tf.reduce_sum(tf.cast(is_free, tf.float32)) / (self.learner.num_heads - own)
            is_pruned = is_free & (tf.cast(ranks, tf.float32) >= kept)
            weight.assign(tf.where(is_pruned, 0.0, weight))
            owner.assign(tf.where(is_pruned, own + 1, owner))
        horizons.assign(tf.where(tf.one_hot(task, self.learner.num_heads) == 1, own, horizons))
        self.has_pruned.assign(1.0)
        self.learner.reset_optimizer(self.learner.weights)
