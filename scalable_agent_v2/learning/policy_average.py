"""--policy_average: a running average of the policy's weights, which plays outside training."""

from collections.abc import Mapping

import tensorflow as tf

from scalable_agent_v2.networks import naming
from scalable_agent_v2.structs import AVERAGE, Items
from scalable_agent_v2.target_updates import update_target_variables, warmed_up_rate


class PolicyAverage:
    """Polyak averaging. It has no effect on training: the actors play the learner's own weights."""

    def __init__(self, variables: Mapping[str, tf.Variable], rate: float) -> None:
        """Averages the trainable ones of `variables`. With a rate of 0 it keeps nothing."""
        self._rate, self._weights = rate, naming.trainable(variables)
        self.state: Items = {}  # For checkpoints.
        if rate:
            self._averages = {x: tf.Variable(w, trainable=False) for x, w in self._weights.items()}
            self._updates = tf.Variable(0, dtype=tf.int64, trainable=False)
            self.state = {AVERAGE: self._averages, f"{AVERAGE}_updates": {"count": self._updates}}

    def update(self) -> None:
        if self._rate:
            rate = warmed_up_rate(self._rate, self._updates.read_value())
            update_target_variables([*self._averages.values()], [*self._weights.values()], rate)
            self._updates.assign_add(1)
