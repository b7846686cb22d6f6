"""A network for each task, with no task labels. See docs/modules.md.

As in SANE (Powers et al. 2022), modules are added as tasks appear and only one is trained at a
time. Here the first observations of episodes choose it.
"""

from __future__ import annotations

from scalable_agent_v2.control_flow import when
from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, setting
from scalable_agent_v2.structs import Batch, Clock, Predictions, Terms
from scalable_agent_v2.target_updates import warmed_up_rate

_STARTS_TO_JUDGE_BY = 32  # A module that has seen fewer does not know its own task's range.
_OUTLIER_SHARE = 1 / 256  # The most that a batch's outliers may be, of a module's starts so far.


class Modules(Method):
    """A set of weights for each kind of episode start. Only the one that is played is trained.

    A start is an episode's first observation. Each votes for a module, and the votes add up until
    most starts of a batch confirm the live one.
    """

    num_modules, needs_recent_data = 8, True
    tolerance: float = setting(
        4.0, "A start is new beyond this many times the usual distance.", low=1, high=1e9
    )
    patience: int = setting(8, "Votes by which another module must lead.", low=1, high=10**6)
    tau: float | None = setting(
        None, "The stored weights follow at this rate. None is --policy_average.", low=1e-9, high=1
    )
    warm_start: bool | None = setting(None, "A new module copies the last. None is on pixels.")

    def build(self, learner: Learner) -> None:
        self.learner, store = learner, learner.modules
        self.votes = tf.Variable(tf.zeros(store.size), trainable=False)
        self.updates = tf.Variable(0.0, trainable=False)  # Since the last switch.
        self.switched_at = tf.Variable(-1, dtype=tf.int64, trainable=False)  # A frame.
        self.moments = tf.Variable(tf.zeros([2, store.num_inputs]), trainable=False)

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        store = self.learner.modules
        starts, has_start = store.starts_in(batch)
        likeliest, distances = store.likeliest(starts)
        is_young = tf.gather(store.counts.read_value(), store.live) < _STARTS_TO_JUDGE_BY
        for_new = tf.where(store.num_used < store.size, store.num_used, likeliest)
        chosen = tf.where(
            distances > self.tolerance, tf.where(is_young, store.live, for_new), likeliest
        )
        counts = tf.cast(has_start, tf.float32) * (1 - batch.is_replayed)
        own = counts * tf.cast(chosen == store.live, tf.float32)
        outliers = (counts - own) * tf.cast(likeliest == store.live, tf.float32)
        powers = tf.stack([starts, tf.square(starts)])
        return {
            "own_moments": tf.reduce_sum(own[:, None] * powers, axis=1),
            "outliers": tf.reduce_sum(outliers),
            "outlier_moments": tf.reduce_sum(outliers[:, None] * powers, axis=1),
            "votes": tf.reduce_sum(counts[:, None] * tf.one_hot(chosen, store.size), axis=0),
            "moments": tf.reduce_sum((counts - own)[:, None] * powers, axis=1),
        }

    def after_update(self, statistics: Statistics, clock: Clock) -> Terms:
        store = self.learner.modules
        # PPO goes over the same unrolls again, and would teach this module the last one's policy.
        when(clock.frames == self.switched_at, lambda: self._load(store.live))
        is_confirmed = self._own(statistics["votes"]) > tf.reduce_sum(statistics["votes"]) / 2
        self._add_starts(statistics, is_confirmed)
        for name, total in (("votes", self.votes), ("moments", self.moments)):
            total.assign(tf.where(is_confirmed, 0.0, total + statistics[name]))
        is_due = tf.reduce_max(self.votes) - self._own(self.votes) >= self.patience
        when(is_due, lambda: self._switch(clock))
        # Nothing is stored while votes are open, since the weights may be learning another task.
        when(tf.reduce_sum(self.votes) == 0, self._store)
        return {"live_module": store.live + 1, "modules": store.num_used}

    def _own(self, votes: tf.Tensor) -> tf.Tensor:
        """The votes for the live module."""
        return tf.gather(tf.convert_to_tensor(votes), self.learner.modules.live)

    def _add_starts(self, statistics: Statistics, is_confirmed: tf.Tensor) -> None:
        """Also adds a few outlying starts to the module, so that they stop looking like a new task.

        At a boundary the outliers are the next task's, so they must be too few to make it familiar.
        """
        store = self.learner.modules
        most = _OUTLIER_SHARE * tf.gather(store.counts.read_value(), store.live)
        with_outliers = tf.cast(is_confirmed & (statistics["outliers"] <= most), tf.float32)
        moments = statistics["own_moments"] + with_outliers * statistics["outlier_moments"]
        count = self._own(statistics["votes"]) + with_outliers * statistics["outliers"]
        store.add_starts(count, *tf.unstack(moments))

    def _store(self) -> None:
        rate = self.tau or self.learner.policy_average or 1.0
        self.learner.modules.store(warmed_up_rate(rate, self.updates.read_value()))
        self.updates.assign_add(1.0)

    def _load(self, module: tf.Tensor) -> None:
        self.learner.modules.load(module)
        self.learner.reset_optimizer(self.learner.weights)

    def _switch(self, clock: Clock) -> None:
        learner, store = self.learner, self.learner.modules
        is_new = (chosen := tf.argmax(self.votes)) == store.num_used
        num_starts = tf.reduce_sum(self.votes) - self._own(self.votes)
        self._load(tf.where(is_new, store.live, chosen))
        store.live.assign(chosen)
        self.switched_at.assign(clock.frames)
        # A colour means the same in every task. A plane of objects, or a vector's entry, need not.
        if not (store.has_pixels if self.warm_start is None else self.warm_start):
            drawn = learner.random_weights(clock.seed)
            for weight, untrained in zip(learner.weights, drawn, strict=True):
                weight.assign(tf.where(is_new, untrained, weight))
        store.add_starts(num_starts, *tf.unstack(self.moments))
        for total in (self.votes, self.moments, self.updates):
            total.assign(tf.zeros_like(total))
