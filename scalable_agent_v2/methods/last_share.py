"""For methods that do something else in the last part of each phase."""

from __future__ import annotations

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.structs import Clock


class LastShare:
    """Make it in `build`, ask `begins` in each `after_update`, and `reset` it in `end_phase`."""

    def __init__(self, share: float) -> None:
        self._share = share
        self.is_on, self._length = (tf.Variable(0.0, trainable=False) for _ in range(2))
        self.named_variables = {"is_on": self.is_on, "length": self._length}

    def begins(self, clock: Clock) -> tf.Tensor:
        """It is true once in each phase, and `is_on` is 1 from then on."""
        left = tf.cast(clock.updates_left, tf.float32)
        self._length.assign(length := tf.maximum(self._length, left))
        begins = (left - 1 <= tf.maximum(self._share * length, 1)) & (self.is_on == 0)
        self.is_on.assign_add(tf.cast(begins, tf.float32))
        return begins

    def reset(self) -> None:
        for variable in self.named_variables.values():
            variable.assign(0.0)
