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


def renew_units(
    learner: Learner,
    chosen: Mapping[str, tf.Tensor],
    usual_outputs: Mapping[str, tf.Tensor],
    seed: tf.Tensor,
) -> None:
    """Gives the chosen units new incoming weights, and outgoing weights of zero.

    Both mappings have [units] for each layer. What a unit usually gave to its readers goes into
    their biases.
    """

    def replace(weight: tf.Variable, where: tf.Tensor, new: tf.Tensor) -> None:
        weight.assign(tf.where(where, new, weight))
        learner.reset_optimizer([weight], where)

    def by_input(by_unit: tf.Tensor, units: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.pad(by_unit, [[1, 0]]), units + 1)[:, None]

    layers = learner.hidden_layers()
    readings = [
        (kernel, by_input(chosen[name], units), by_input(usual_outputs[name], units))
        for name in chosen
        for kernel, units in layers[name].readers
    ]
    for kernel, is_chosen, outputs in readings:
        if (bias := bias_of(learner, kernel)) is not None:
            lost = kernel * tf.where(is_chosen, outputs, 0.0)
            bias.assign_add(tf.reduce_sum(tf.reshape(lost, [-1, bias.shape[-1]]), axis=0))
    untrained = zip(learner.named_weights.items(), learner.random_weights(seed), strict=True)
    for (name, weight), new in untrained:
        for layer in (layer for layer in chosen if name.startswith(f"{layer}/")):
            replace(weight, chosen[layer], new)  # Its kernel, its bias, and its layer norm's.
    for kernel, is_chosen, _ in readings:  # Last, or the next layer's new units would undo it.
        replace(kernel, is_chosen, 0.0)
