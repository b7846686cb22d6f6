"""C-CHAIN (Tang et al. 2025): continual reduction of the policy's churn.

The churn is measured on the update's own batch, which is another than the one that caused it. The
authors' code draws a further batch, and starts its running means anew at each boundary. As in the
paper, ours needs no boundaries.
"""

from __future__ import annotations

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, setting
from scalable_agent_v2.structs import Batch, Clock, Predictions, Terms
from scalable_agent_v2.target_updates import update_target_variables

_POLICY_TERMS = ("policy_gradient_loss", "entropy_loss")


class C_Chain(Method):
    """Adds the cross-entropy to the policy of one update earlier, with a weight that adapts."""

    relative_cost: float = setting(
        100.0, "The size of that term over the size of the policy's loss.", low=0, high=1e9
    )
    window: int = setting(
        6250, "Updates that the running means span. For the first fifth, the weight is 1.", low=1
    )

    def build(self, learner: Learner) -> None:
        self.learner, self.earlier = learner, learner.copy_network()
        # Of the policy's loss and of the cross-entropy. Their ratio needs no bias correction.
        self.running_means = tf.Variable(tf.zeros(2), trainable=False)
        self.weight = tf.Variable(1.0, trainable=False)

    def losses(self, batch: Batch, predicted: Predictions, terms: Terms) -> Terms:
        if _POLICY_TERMS[0] not in terms or batch.unrolls.agent_outputs.action.dtype.is_floating:
            raise ValueError("it needs discrete actions, and --agent=impala, ppo or a2c.")
        return {"churn_loss": self.weight * self._cross_entropy(batch, predicted)}

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        terms = self.learner.own_terms(batch)
        policy_loss = tf.add_n([terms[name] for name in _POLICY_TERMS if name in terms])
        churn = tf.where(batch.has_action, self._cross_entropy(batch, predicted), 0.0)
        return {"sums": tf.reduce_sum([policy_loss, churn], axis=[1, 2])}

    def gradients(self, gradients: list[tf.Tensor], statistics: Statistics) -> list[tf.Tensor]:
        """Changes none. It is the last hook that sees the weights before they move."""
        update_target_variables(self.earlier.weights, self.learner.weights)
        return gradients

    def after_update(self, statistics: Statistics, clock: Clock) -> Terms:
        self.running_means.assign_add((statistics["sums"] - self.running_means) / self.window)
        policy_loss, churn = tf.unstack(self.running_means.read_value())
        # A deterministic policy has no cross-entropy. The authors' 1e-8 keeps the weight finite.
        wanted = self.relative_cost * tf.abs(policy_loss) / (churn + 1e-8)
        self.weight.assign(tf.where(5 * clock.updates < self.window, 1.0, tf.maximum(wanted, 1.0)))
        return {"churn_weight": self.weight}

    def _cross_entropy(self, batch: Batch, predicted: Predictions) -> tf.Tensor:
        earlier = self.learner.distribution(tf.stop_gradient(self.earlier.predict(batch).policy))
        return earlier.cross_entropy(self.learner.distribution(predicted.policy))
