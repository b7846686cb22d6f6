"""Policies without a network."""

import tensorflow as tf

from scalable_agent_v2.structs import AgentOutput


class Counting:
    """Its state is the last observation, from which it foresees the next."""

    def initial_state(self, size):
        return (tf.zeros([size]),)

    def act(self, step, state, seed):
        now = step.observation[0][:, 0]
        tf.debugging.assert_equal(tf.where(step.is_first, 0.0, state[0] + 1), now)
        return AgentOutput(tf.zeros_like(now, tf.int32), now, now), (now,)
