"""Shrink and perturb (Ash and Adams 2020). The noise is a scaled, untrained network, as theirs is.

By default it acts in every update, and shrinks by weight decay in the loss, as Dohare et al. (2024)
do. Adam then shrinks fastest the weights that have no other gradient, as in a collapsed policy.
With `share` and `period`, it shrinks the weights directly, as Ash and Adams do.
"""

from __future__ import annotations

from scalable_agent_v2.control_flow import when
from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, setting
from scalable_agent_v2.structs import Clock, Terms


class ShrinkAndPerturb(Method):
    """Shrinks the weights, and adds noise to them."""

    weight_decay: float = setting(1e-4, "Weight of the penalty ½ Σ θ².", low=0, high=1e9)
    noise: float = setting(0.003, "Scales the untrained network that is added.", low=0, high=100)
    share: float = setting(0.0, "Of each weight, which a perturbation takes away.", low=0, high=1)
    period: int = setting(1, "Updates between two perturbations.", low=1)

    def build(self, learner: Learner) -> None:
        """A weight that begins as a constant, as a gain does, shrinks to that and has no noise."""
        self.learner = learner
        draws = zip(*(learner.random_weights(tf.constant([0, x])) for x in (0, 1)), strict=True)
        self.centres = [
            float(tf.reduce_mean(first)) if tf.reduce_all(first == second) else 0.0
            for first, second in draws
        ]

    def penalty(self) -> Terms:
        pairs = zip(self.learner.weights, self.centres, strict=True)
        distance = tf.add_n([tf.nn.l2_loss(weight - centre) for weight, centre in pairs])
        return {"weight_decay_loss": self.weight_decay * distance}

    def after_update(self, statistics: Statistics, clock: Clock) -> None:
        if self.period == 1:
            self._perturb(clock)
        else:
            is_due = (clock.updates + 1) % self.period == 0
            when(is_due, lambda: self._perturb(clock))

    def _perturb(self, clock: Clock) -> None:
        weights, untrained = self.learner.weights, self.learner.random_weights(clock.seed)
        for weight, new, centre in zip(weights, untrained, self.centres, strict=True):
            weight.assign_add(self.noise * (new - centre) - self.share * (weight - centre))
