"""Lateral connections from a frozen column, as in equation 1 of Schwarz et al. (2018)."""

from __future__ import annotations

import math
import re

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.extension import ExtendedPolicy, Forward, PolicyExtension
from scalable_agent_v2.structs import Outputs, StepOutput

_FIRST_LAYER = r"torso(s/\d+)?/0$"  # Its input is the observation, which both columns have.
_FIRST_GATE = 0.05  # The paper draws each from U(0, 0.1).


class Laterals(PolicyExtension):
    """Adds α ⊙ U relu(V h + c) to each layer, where h is its input in the knowledge base.

    As in CORA, V has the shape of the layer's own kernel, and U works on each place by itself.
    """

    name = "laterals"

    def build(self, policy: ExtendedPolicy) -> None:
        weights = policy.named_weights
        self.knowledge = {x: tf.Variable(weights[x], trainable=False) for x in policy.replaceable}
        self.is_on = tf.Variable(0.0, trainable=False)
        self.adaptors = {
            name: _adaptor(weights[f"{name}/kernel"].shape)
            for name in policy.layers
            if not re.search(_FIRST_LAYER, name)
        }

    def forward(self, network: Forward, steps: StepOutput) -> Outputs:
        known = {name: weight.read_value() for name, weight in self.knowledge.items()}
        additions = {}
        for name, inputs in network.layer_inputs(steps, known).items():
            if own := self.adaptors.get(name):
                hidden = network.like_layer(name, tf.stop_gradient(inputs), own["V"]) + own["c"]
                additions[name] = self.is_on * own["alpha"] * (tf.nn.relu(hidden) @ own["U"])
        return network.with_additions(steps, additions)


def _adaptor(kernel_shape: tf.TensorShape) -> dict[str, tf.Variable]:
    def matrix(*shape: int) -> tf.Tensor:
        return tf.random.truncated_normal(shape, stddev=math.prod(shape[:-1]) ** -0.5)

    units = kernel_shape[-1]
    values = {"V": matrix(*kernel_shape), "c": tf.zeros(units), "U": matrix(units, units)}
    values["alpha"] = tf.fill([units], _FIRST_GATE)
    return {name: tf.Variable(value) for name, value in values.items()}
