"""Moves one network's variables toward another's, under the names that trfl uses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from scalable_agent_v2.control_flow import when
from scalable_agent_v2.lazy import tf


def update_target_variables(
    target_variables: Sequence[tf.Variable],
    source_variables: Sequence[tf.Variable],
    tau: float | tf.Tensor = 1.0,
) -> None:
    """target ← (1 - τ) target + τ source. τ = 1 is an exact copy; less is Polyak averaging."""
    _check(target_variables, source_variables, tau)
    is_copy = not tf.is_tensor(tau) and tau == 1.0
    for target, source in zip(target_variables, source_variables, strict=True):
        if is_copy or not tf.as_dtype(target.dtype).is_floating:
            target.assign(source)
        else:
            target.assign_add(tau * (source - target))


def warmed_up_rate(tau: float, earlier_updates: tf.Tensor) -> tf.Tensor:
    """Returns τ, or a higher rate while an average has had few updates.

    The average then spans about the last tenth of them, so the untrained weights soon drop out.
    """
    return tf.maximum(10 / (tf.cast(earlier_updates, tf.float32) + 10), tau)


def periodic_target_update(
    target_variables: Sequence[tf.Variable],
    source_variables: Sequence[tf.Variable],
    update_period: int,
    tau: float = 1.0,
) -> PeriodicUpdate:
    """Returns something to call at each step, eagerly or inside `tf.function`.

    It updates the targets at its first call, and then once in every `update_period` calls.
    """
    _check(target_variables, source_variables, tau)
    return PeriodicUpdate(
        lambda: update_target_variables(target_variables, source_variables, tau), update_period
    )


class PeriodicUpdate:
    """Counts its calls in a variable, so that a checkpoint can hold its place in the period."""

    def __init__(self, update: Callable[[], None], period: int) -> None:
        if period < 1:
            raise ValueError(f"update_period is {period}; give 1 or more.")
        self._update, self._period = update, period
        self.calls = tf.Variable(0, dtype=tf.int64, trainable=False)

    def __call__(self) -> None:
        if self._period == 1:
            self._update()
        else:
            when(self.calls % self._period == 0, self._update)
        self.calls.assign_add(1)


def _check(targets: Sequence[tf.Variable], sources: Sequence[tf.Variable], tau: Any) -> None:
    if not (tf.is_tensor(tau) or 0.0 < tau <= 1.0):
        raise ValueError(f"tau is {tau}; give a number above 0, up to 1.")
    target_shapes, source_shapes = ([tuple(v.shape) for v in side] for side in (targets, sources))
    if target_shapes != source_shapes:
        raise ValueError(f"Targets have shapes {target_shapes}, but sources {source_shapes}.")
