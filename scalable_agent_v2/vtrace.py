"""V-trace targets (Espeholt et al. 2018, section 4), and GAE. Everything is time-major."""

from __future__ import annotations

from typing import NamedTuple

from scalable_agent_v2.lazy import tf

_LONGEST_UNROLLED = 20


class VTraceReturns(NamedTuple):
    vs: tf.Tensor
    pg_advantages: tf.Tensor


class VTraceFromLogitsReturns(NamedTuple):
    vs: tf.Tensor
    pg_advantages: tf.Tensor
    log_rhos: tf.Tensor
    behaviour_action_log_probs: tf.Tensor
    target_action_log_probs: tf.Tensor


def log_probs_from_logits_and_actions(policy_logits: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Returns log π(a), [T, B], from logits [T, B, A] and actions [T, B]."""
    logits = tf.cast(policy_logits, tf.float32)
    return -tf.nn.sparse_softmax_cross_entropy_with_logits(tf.cast(actions, tf.int32), logits)


def from_logits(
    behaviour_policy_logits: tf.Tensor,
    target_policy_logits: tf.Tensor,
    actions: tf.Tensor,
    discounts: tf.Tensor,
    rewards: tf.Tensor,
    values: tf.Tensor,
    bootstrap_value: tf.Tensor,
    clip_rho_threshold: float | None = 1.0,
    clip_pg_rho_threshold: float | None = 1.0,
    name: str = "vtrace_from_logits",
) -> VTraceFromLogitsReturns:
    """`from_importance_weights` for softmax policies, whose logits are [T, B, A]."""
    behaviour = log_probs_from_logits_and_actions(behaviour_policy_logits, actions)
    target = log_probs_from_logits_and_actions(target_policy_logits, actions)
    log_rhos = target - behaviour
    thresholds = clip_rho_threshold, clip_pg_rho_threshold
    vs, pg_advantages = from_importance_weights(
        log_rhos, discounts, rewards, values, bootstrap_value, *thresholds, name
    )
    return VTraceFromLogitsReturns(vs, pg_advantages, log_rhos, behaviour, target)


def from_importance_weights(
    log_rhos: tf.Tensor,
    discounts: tf.Tensor,
    rewards: tf.Tensor,
    values: tf.Tensor,
    bootstrap_value: tf.Tensor,
    clip_rho_threshold: float | None = 1.0,
    clip_pg_rho_threshold: float | None = 1.0,
    name: str = "vtrace_from_importance_weights",
) -> VTraceReturns:
    """Returns value targets and policy-gradient advantages. No gradient passes through either.

        v_t - V_t = ρ_t (r_t + γ_t V_t+1 - V_t) + γ_t c_t (v_t+1 - V_t+1),  c_t = min(1, π/μ)
        advantage_t = ρ_t (r_t + γ_t v_t+1 - V_t)

    Args:
        log_rhos: [T, B, ...] log π(a_t)/μ(a_t). Further dimensions broadcast.
        discounts: [T, B, ...] γ_t, which is 0 where action t ended its episode.
        rewards: [T, B, ...] paid for action t.
        values: [T, B, ...] V_t.
        bootstrap_value: [B, ...] V_T.
        clip_rho_threshold: the cap on ρ in the targets. None is no cap.
        clip_pg_rho_threshold: the cap on ρ in the advantages. None is no cap.
        name: of the ops' scope.
    """
    with tf.name_scope(name):
        log_rhos, discounts, rewards, values, bootstrap_value = (
            tf.stop_gradient(tf.cast(tensor, tf.float32))
            for tensor in (log_rhos, discounts, rewards, values, bootstrap_value)
        )
        for tensor in (discounts, rewards, values):
            tensor.shape.assert_same_rank(log_rhos.shape)
            tensor.shape[:2].assert_is_compatible_with(log_rhos.shape[:2])
        bootstrap_value.shape.assert_is_compatible_with(values.shape[1:])

        def rhos_up_to(threshold: float | None) -> tf.Tensor:
            rhos = tf.exp(log_rhos)
            return rhos if threshold is None else tf.minimum(rhos, tf.cast(threshold, tf.float32))

        def one_step_on(tensor: tf.Tensor) -> tf.Tensor:
            return tf.concat([tensor[1:], bootstrap_value[None]], axis=0)

        errors = rewards + discounts * one_step_on(values) - values
        vs = values + _sum_backwards(
            rhos_up_to(clip_rho_threshold) * errors, discounts * rhos_up_to(1.0)
        )
        advantages = rewards + discounts * one_step_on(vs) - values
        return VTraceReturns(vs, rhos_up_to(clip_pg_rho_threshold) * advantages)


def generalized_advantages(
    rewards: tf.Tensor, discounts: tf.Tensor, values: tf.Tensor, lambda_: float
) -> tf.Tensor:
    """A_t = δ_t + γ_t λ A_t+1 (Schulman et al. 2016), [T, B], from T + 1 values."""
    errors = tf.stop_gradient(rewards + discounts * values[1:] - values[:-1])
    return _sum_backwards(errors, lambda_ * discounts)


def _sum_backwards(terms: tf.Tensor, decays: tf.Tensor) -> tf.Tensor:
    """Returns x, where x[t] = terms[t] + decays[t] * x[t + 1], and x is 0 after the end."""
    zeros = tf.zeros_like(terms[0])
    if terms.shape[0] in range(1, _LONGEST_UNROLLED + 1):  # A loop costs more than these steps.
        sums = [zeros]
        for term, decay in zip(tf.unstack(terms)[::-1], tf.unstack(decays)[::-1], strict=True):
            sums.append(term + decay * sums[-1])
        return tf.stack(sums[:0:-1])
    return tf.scan(lambda later, now: now[0] + now[1] * later, (terms, decays), zeros, reverse=True)
