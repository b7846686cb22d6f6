"""Strong policy cloning, only on replayed unrolls whose task is no longer being played."""

from __future__ import annotations

from collections.abc import Sequence

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.clear import Clear, with_policy_cloning
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, setting
from scalable_agent_v2.methods.replay import Replay
from scalable_agent_v2.structs import Batch, Clock, Predictions, Terms

_RATE, _DECAY = 20.0, 0.006  # It must notice a new task within tens of updates.
_BIAS_INPUT = 0.3  # About the length of a centred summary, so both learn at one pace.
# A task that is still played has log-odds near 0 or below, and one that has gone about 4.
_THRESHOLD, _SHARPNESS = 2.0, 4.0


class AbsentCloning(Method):
    """Further policy cloning, on replayed unrolls that look like nothing fresh.

    A logistic regression asks "replayed or fresh?" of the network's own features. It can be sure
    of a replayed unroll only if nothing fresh looks like it.
    """

    needs = (Clear,)
    cost: float = setting(1.0, "Weight of the cloning where a task is absent.", low=0, high=1e9)

    def check(self, methods: Sequence[Method]) -> None:
        if any(isinstance(each, Replay) and each.replay_ratio == 1 for each in methods):
            raise ValueError("it compares with fresh unrolls; give a replay_ratio between 0 and 1.")

    def build(self, learner: Learner) -> None:
        self.learner = learner
        self.coefficients = tf.Variable(tf.zeros(learner.num_features + 1), trainable=False)
        self.centre = tf.Variable(tf.zeros(learner.num_features), trainable=False)

    def losses(self, batch: Batch, predicted: Predictions, terms: Terms) -> Terms:
        costs = self.cost * self.absence(predicted.features) * batch.is_replayed
        return with_policy_cloning(self.learner, batch, predicted, terms, costs)

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        """The first axis of each is fresh, then replayed."""
        inputs, is_replayed = self._inputs(predicted.features), batch.is_replayed
        halves = tf.stack([1.0 - is_replayed, is_replayed])
        errors = tf.sigmoid(tf.linalg.matvec(inputs, self.coefficients)) - is_replayed
        return {
            "gradient": (halves * errors) @ inputs,
            "shift": halves @ inputs[:, :-1],
            "absence": tf.linalg.matvec(halves, self.absence(predicted.features)),
            "rows": tf.reduce_sum(halves, axis=1),
        }

    def after_update(self, statistics: Statistics, clock: Clock) -> Terms:
        """Both halves count alike, whatever their sizes. A batch with only one teaches nothing."""
        rows = statistics["rows"]
        gradient, shift = (
            tf.reduce_mean(tf.math.divide_no_nan(statistics[name], rows[:, None]), axis=0)
            for name in ("gradient", "shift")
        )
        has_both = tf.sign(tf.reduce_min(rows))
        self.coefficients.assign_sub(has_both * (_RATE * gradient + _DECAY * self.coefficients))
        self.centre.assign_add(has_both * shift)
        return {"replayed/absence": statistics["absence"][1] / rows[1]}

    def absence(self, features: tf.Tensor) -> tf.Tensor:
        """Maps [T + 1, B, units] to [B], from 0 for a present task to 1 for an absent one."""
        log_odds = tf.linalg.matvec(self._inputs(features), self.coefficients)
        return tf.sigmoid(_SHARPNESS * (log_odds - _THRESHOLD))

    def _inputs(self, features: tf.Tensor) -> tf.Tensor:
        summaries = tf.math.l2_normalize(tf.reduce_mean(tf.stop_gradient(features), axis=0), axis=1)
        return tf.pad(summaries - self.centre, [[0, 0], [0, 1]], constant_values=_BIAS_INPUT)
