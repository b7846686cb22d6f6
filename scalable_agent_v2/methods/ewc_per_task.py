"""Elastic weight consolidation as Kirkpatrick et al. (2017) have it: a penalty for each phase.

Their sum, Σ F (θ - θ*)², is (Σ F) (θ - θ̄)² and a constant, where θ̄ is the mean of the θ* weighted
by the F. So its state does not grow. Each Fisher is found as `ewc`'s is.
"""

from __future__ import annotations

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.ewc import Ewc
from scalable_agent_v2.structs import Clock


class EwcPerTask(Ewc):
    """Holds each weight near its value at every earlier phase's end, as far as each needed it."""

    def end_phase(self, clock: Clock) -> None:
        older = [self.decay * importance for importance in self.importances]
        anchors = [tf.identity(anchor) for anchor in self.anchors]
        super().end_phase(clock)
        for was, old, importance, new in zip(
            older, anchors, self.importances, self.anchors, strict=True
        ):
            new.assign_add(tf.math.divide_no_nan(was, importance) * (old - new))
