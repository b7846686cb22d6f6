"""Resets (Nikishin et al. 2022), at the boundaries in place of a fixed period."""

from __future__ import annotations

from typing import Literal

from scalable_agent_v2.methods.protocol import Learner, Method, setting
from scalable_agent_v2.structs import HEADS, Clock


class Reset(Method):
    """Begins each phase with a whole untrained network, or with untrained heads."""

    told = "boundaries"
    layers: Literal["heads", "all"] = setting("all", "heads or all.")

    def build(self, learner: Learner) -> None:
        self.learner = learner

    def end_phase(self, clock: Clock) -> None:
        untrained, chosen = self.learner.random_weights(clock.seed), []
        for (name, weight), new in zip(self.learner.named_weights.items(), untrained, strict=True):
            if self.layers == "all" or name.startswith(HEADS):
                weight.assign(new)
                chosen.append(weight)
        self.learner.reset_optimizer(chosen)
