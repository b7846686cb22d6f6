"""Shrink and perturb (Ash and Adams 2020). The noise is a scaled, untrained network, as theirs is.

By default it acts a little in every update, as in Dohare et al. (2024).
"""

from __future__ import annotations

import math

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, setting
from scalable_agent_v2.structs import Clock


class ShrinkAndPerturb(Method):
    """Shrinks the weights, and adds noise to them."""

    period: int = setting(1, "Updates between two perturbations.", low=1)
    share: float = setting(1e-4, "Of each weight, which it takes away.", low=0, high=1)
    noise: float | None = setting(
        None, "Scales the untrained network that is added. None keeps that width.", low=0, high=100
    )

    def build(self, learner: Learner) -> None:
        self.learner = learner
        draws = zip(*(learner.random_weights(tf.constant([0, x])) for x in (0, 1)), strict=True)
        self.starts_constant = [bool(tf.reduce_all(first == second)) for first, second in draws]

    def after_update(self, statistics: Statistics, clock: Clock) -> None:
        if self.period == 1:
            self._perturb(clock)
        else:
            is_due = (clock.updates + 1) % self.period == 0
            tf.cond(is_due, lambda: self._perturb(clock), lambda: None)

    def _perturb(self, clock: Clock) -> None:
        """A bias or a layer norm's gain gets no noise, and shrinks toward its first value."""
        noise = math.sqrt(1 - (1 - self.share) ** 2) if self.noise is None else self.noise
        weights, untrained = self.learner.weights, self.learner.random_weights(clock.seed)
        for weight, new, is_constant in zip(weights, untrained, self.starts_constant, strict=True):
            weight.assign_add((self.share if is_constant else noise) * new - self.share * weight)
