"""The layers of the built-in torsos: their weights, what reads them, and their activations."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from scalable_agent_v2.networks.actor_critic import ActorCritic
from scalable_agent_v2.networks.layers import Encoder
from scalable_agent_v2.structs import Batch, HiddenLayer


def layers_of(policy: ActorCritic) -> dict[str, HiddenLayer]:
    """By the name of its weights, without /kernel."""
    found, network = {}, policy.network
    for encoder in _encoders(policy):
        after = [network.core.from_input] if network.core else [network.policy_head.linear]
        if encoder is network.value_encoder:
            after = [network.baseline_head]
        elif not (network.core or network.value_encoder):
            after.append(network.baseline_head)
        start = 0
        for torso, width in encoder.torsos_and_widths():
            layers = _weighted(torso)
            is_plain = not any(isinstance(x, keras.layers.MaxPool2D) for x in _layers(torso))
            for layer, following in zip(layers, [*layers[1:], None], strict=False):
                units, readers = layer.bias.shape[0], []
                if following is None:
                    places = (np.arange(x.kernel.shape[0]) - start for x in after)
                    owners = [np.where((x >= 0) & (x < units), x, -1) for x in places]
                    readers = list(zip((x.kernel.value for x in after), owners, strict=True))
                elif is_plain:  # A flattened image has its channels last.
                    readers = [
                        (following.kernel.value, np.arange(following.kernel.shape[-2]) % units)
                    ]
                found[_name(policy, layer)] = HiddenLayer(
                    layer.kernel.value, layer.bias.value, readers
                )
            start += width
    return found


def activations_of(policy: ActorCritic, batch: Batch) -> dict[str, tf.Tensor]:
    """Returns [N, units] for each layer. A convolution has a row for each place in each image."""
    flat = [tf.reshape(x, [-1, *x.shape[2:]]) for x in batch.unrolls.env_outputs.observation]
    found = {}
    for encoder in _encoders(policy):
        for torso, inputs in encoder.torsos_and_inputs(flat):
            if layers := _weighted(torso):
                outputs = keras.Function(torso.input, [layer.output for layer in layers])(inputs)
                for layer, x in zip(layers, tf.nest.flatten(outputs), strict=True):
                    found[_name(policy, layer)] = tf.cast(
                        tf.reshape(x, [-1, x.shape[-1]]), "float32"
                    )
    return found


def _encoders(policy: ActorCritic) -> Iterator[Encoder]:
    return filter(None, (policy.network.encoder, policy.network.value_encoder))


def _layers(torso: Any) -> list[Any]:
    return torso.layers if isinstance(torso, keras.Model) else []


def _weighted(torso: Any) -> list[Any]:
    return [layer for layer in _layers(torso) if hasattr(layer, "kernel")]


def _name(policy: ActorCritic, layer: Any) -> str:
    name = next(x for x, weight in policy.named_weights.items() if weight is layer.kernel.value)
    return name.removesuffix("/kernel")
