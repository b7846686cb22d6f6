"""Weight clipping (Elsayed et al. 2024). It leaves layer norm and a Gaussian's deviation alone."""

from __future__ import annotations

import math

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, setting
from scalable_agent_v2.methods.units import bias_of
from scalable_agent_v2.structs import Clock


class WeightClipping(Method):
    """After each update, clips each layer's weights and biases to ± kappa / √fan-in."""

    kappa: float = setting(3.0, "The bound, over that of PyTorch's first weights.", low=0, high=1e9)

    def build(self, learner: Learner) -> None:
        self.bounds = [
            (weight, self.kappa / math.sqrt(math.prod(kernel.shape[:-1])))
            for name, kernel in learner.named_weights.items()
            if name.endswith(("/kernel", "/w"))
            for weight in (kernel, bias_of(learner, kernel))
            if weight is not None
        ]
        if not self.bounds:
            raise ValueError("it finds no dense layer or convolution to clip.")

    def after_update(self, statistics: Statistics, clock: Clock) -> None:
        for weight, bound in self.bounds:
            weight.assign(tf.clip_by_value(weight, -bound, bound))
