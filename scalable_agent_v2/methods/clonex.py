"""ClonEx (Wołczyk et al. 2022): behavioural cloning, and exploration with the best old head.

The paper is on SAC, and stores each task's last policy on 10,000 states. Here the states come from
the reservoir, and the targets from a copy of the network at the last boundary. Our learner acts as
it learns, so the best head becomes the new task's first one. Best is most reward a step.
"""

from __future__ import annotations

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner, Statistics, setting
from scalable_agent_v2.methods.replay import Replay
from scalable_agent_v2.structs import POLICY_HEADS, Batch, Clock, Predictions, Terms
from scalable_agent_v2.target_updates import update_target_variables

_LONGEST_TRIAL = 16  # Updates for each head. Together they take at most a quarter of a phase.


class Clonex(Replay):
    """Replayed unrolls of other tasks only clone. A new task starts from the best head so far."""

    told, task_aware, needs_recent_data = "task", "heads", True
    replay_ratio: float = 0.25
    cost: float = setting(10.0, "Weight of KL(old policy ‖ policy).", low=0, high=1e9)

    def build(self, learner: Learner) -> None:
        self.learner, self.old = learner, learner.copy_network()
        self.task = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.updates = tf.Variable(0, dtype=tf.int64, trainable=False)  # In this phase.
        self.has_head = tf.Variable(tf.zeros(learner.num_heads), trainable=False)  # By task.
        self.rewards = tf.Variable(tf.zeros(learner.num_heads), trainable=False)  # By trial.

    def prepare(self, batch: Batch) -> Batch:
        rows = self.learner.replay_rows(batch)
        old = self.old.predict(batch.select(rows)).policy
        target = tf.concat([batch.cloning_target[:, : rows.start], old], axis=1)
        return batch._replace(cloning_target=target)

    def losses(self, batch: Batch, predicted: Predictions, terms: Terms) -> Terms:
        is_other = tf.cast(self.learner.tasks_of(batch), tf.int64) != self.task
        clones = batch.is_replayed * tf.cast(is_other, tf.float32)
        old, policy = map(self.learner.distribution, (batch.cloning_target, predicted.policy))
        learning = {name: (1 - clones) * term for name, term in terms.items()}
        return learning | {"policy_cloning_loss": self.cost * clones * old.kl_divergence(policy)}

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        rewards = batch.unrolls.env_outputs.reward[1:]
        return {"reward": tf.reduce_sum((1 - batch.is_replayed) * rewards)}

    def after_update(self, statistics: Statistics, clock: Clock) -> None:
        self.task.assign(clock.task)
        is_new = tf.gather(self.has_head, clock.task) == 0
        tf.cond(is_new, lambda: self._try_heads(statistics["reward"], clock), lambda: None)
        self.updates.assign_add(1)

    def end_phase(self, clock: Clock) -> None:
        update_target_variables(self.old.weights, self.learner.weights)
        for variable in (self.updates, self.rewards):
            variable.assign(tf.zeros_like(variable))

    def _try_heads(self, reward: tf.Tensor, clock: Clock) -> None:
        """The task's own, untrained head plays first and wins a tie. Then each old one plays."""
        heads, done = self.learner.num_heads, self.updates + 1
        own = tf.one_hot(clock.task, heads)
        order = tf.argsort(-(2 * own + self.has_head), stable=True)
        count = 1 + tf.cast(tf.reduce_sum(self.has_head), tf.int64)
        in_phase = self.updates + clock.updates_left
        length = tf.clip_by_value(in_phase // 4 // count, 1, _LONGEST_TRIAL)
        counts = self.updates % length >= length // 2  # Before that, actors had the last head.
        trial = tf.one_hot(self.updates // length, heads)
        self.rewards.assign_add(trial * tf.where(counts, reward, 0.0))
        is_over = (done // length >= count) | (count == 1)
        was_tried = tf.range(heads, dtype=tf.int64) < count
        best = tf.argmax(tf.where(was_tried, self.rewards, -float("inf")))
        self._take_head(tf.gather(order, tf.where(is_over, best, done // length)), own)
        self.has_head.assign_add(own * tf.cast(is_over, tf.float32))

    def _take_head(self, chosen: tf.Tensor, own: tf.Tensor) -> None:
        """Copies a task's old policy head into that of the task that `own` marks."""
        heads, named = self.learner.num_heads, self.learner.named_weights.items()
        for (name, weight), old in zip(named, self.old.weights, strict=True):
            if name.startswith(POLICY_HEADS):
                shape = [-1, heads, weight.shape[-1] // heads]
                taken = tf.gather(tf.reshape(old, shape), [chosen], axis=1)
                new = tf.where(own[:, None] == 1, taken, tf.reshape(weight, shape))
                weight.assign(tf.reshape(new, weight.shape))
