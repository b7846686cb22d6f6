"""The losses of IMPALA (Espeholt et al. 2018) as sums, and the rewards that they learn from."""

from __future__ import annotations

from scalable_agent_v2.lazy import tf, tfd
from scalable_agent_v2.structs import StepOutput


def relative_weights(baseline: tf.Tensor) -> tf.Tensor:
    """2 / (1 + |V|). A weight depends on its step's state alone, so it favours no action."""
    return 2.0 / (1.0 + tf.abs(tf.stop_gradient(baseline)))


def compute_policy_gradient_loss(
    logits: tf.Tensor, actions: tf.Tensor, advantages: tf.Tensor
) -> tf.Tensor:
    """-Σ log π(a) × advantage, for a softmax policy whose logits are [T, B, A]."""
    log_probs = tfd.Categorical(tf.cast(logits, tf.float32)).log_prob(actions)
    advantages = tf.stop_gradient(tf.cast(advantages, tf.float32))
    log_probs.shape.assert_is_compatible_with(advantages.shape)
    return -tf.reduce_sum(log_probs * advantages)


def compute_baseline_loss(advantages: tf.Tensor) -> tf.Tensor:
    """½ Σ (target - V)², given the differences."""
    return 0.5 * tf.reduce_sum(tf.square(advantages))


def compute_entropy_loss(logits: tf.Tensor) -> tf.Tensor:
    """Minus the summed entropy of a softmax policy."""
    return -tf.reduce_sum(tfd.Categorical(tf.cast(logits, tf.float32)).entropy())


def rewards_and_discounts(
    steps: StepOutput, values: tf.Tensor, discounting: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns r_t and γ_t, [T, B], from T + 1 steps and their values.

    An episode's last observation is a step without loss. It pays its own value and ends, so a
    time limit bootstraps from it, and no trace reaches into the next episode.
    """
    is_last = steps.is_last[:-1]
    discounts = tf.where(is_last | steps.terminated[1:], 0.0, discounting)
    return tf.where(is_last, tf.stop_gradient(values[:-1]), steps.reward[1:]), discounts


def clip_rewards(rewards: tf.Tensor, method: str) -> tf.Tensor:
    if method == "abs_one":
        return tf.clip_by_value(rewards, -1.0, 1.0)
    if method == "soft_asymmetric":  # Penalties count for less, which encourages exploring.
        return 5.0 * tf.tanh(rewards / 5.0) * tf.where(rewards < 0, 0.3, 1.0)
    return rewards
