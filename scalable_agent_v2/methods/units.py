"""For methods that replace single units of the hidden layers.

They leave alone text, the LSTM, and layers whose outputs are summed, as in a residual block.
With layer norm a new unit moves its layer's mean and deviation, so the outputs change a little.
"""

from __future__ import annotations

from collections.abc import Mapping

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner
from scalable_agent_v2.structs import HiddenLayer


def renewable_layers(learner: Learner) -> dict[str, HiddenLayer]:
    if layers := {name: x for name, x in learner.hidden_layers().items() if x.readers}:
        return layers
    raise ValueError("it finds no dense layer or convolution in the torso that it can renew.")


def bias_of(learner: Learner, kernel: tf.Variable) -> tf.Variable | None:
    """Goes by the names that Keras and Sonnet give to a layer's weights."""
    named = learner.named_weights
    layer = next(name for name, weight in named.items() if weight is kernel).rpartition("/")[0]
    return named.get(f"{layer}/bias", named.get(f"{layer}/b"))


def move_outputs_into_biases(learner: Learner, outputs: Mapping[str, tf.Tensor]) -> None:
    """Adds to each reader's bias what these [units] outputs of each layer would give it."""
    layers = learner.hidden_layers()
    for name, own in outputs.items():
        for kernel, units in layers[name].readers:
            if (bias := bias_of(learner, kernel)) is not None:
                given = kernel * _by_input(own, units)
                bias.assign_add(tf.reduce_sum(tf.reshape(given, [-1, bias.shape[-1]]), axis=0))


def renew_units(learner: Learner, chosen: Mapping[str, tf.Tensor], seed: tf.Tensor) -> None:
    """Takes a [units] mask for each layer. Those get new incoming weights, and outgoing zeros."""

    def replace(weight: tf.Variable, where: tf.Tensor, new: tf.Tensor) -> None:
        weight.assign(tf.where(where, new, weight))
        learner.reset_optimizer([weight], where)

    untrained = zip(learner.named_weights.items(), learner.random_weights(seed), strict=True)
    for (name, weight), new in untrained:
        for layer in (layer for layer in chosen if name.startswith(f"{layer}/")):
            replace(weight, chosen[layer], new)  # Its kernel, its bias, and its layer norm's.
    layers = learner.hidden_layers()
    for name, own in chosen.items():  # Last, or the next layer's new units would undo it.
        for kernel, units in layers[name].readers:
            replace(kernel, _by_input(own, units), 0.0)


def _by_input(by_unit: tf.Tensor, units: tf.Tensor) -> tf.Tensor:
    """Returns [inputs, 1] for a reader's kernel. An input of another layer, unit -1, gets 0."""
    return tf.gather(tf.pad(by_unit, [[1, 0]]), units + 1)[:, None]
