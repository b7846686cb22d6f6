"""Finds the dense layers and convolutions of any torso, what reads them, and their activations.

It watches a torso's calls of Keras's and Sonnet's layers, so it needs no knowledge of its code.
"""

import collections
import functools
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from scalable_agent_v2.networks.layers import Instruction, parts_of
from scalable_agent_v2.networks.network import EncoderUse, as_rows
from scalable_agent_v2.structs import Batch, HiddenLayer

_OF_KERAS = keras.layers.Dense, keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D
_OF_SONNET = ("Linear", "Conv1D", "Conv2D", "Conv3D")


class _Call(NamedTuple):
    layer: Any  # None stands for whatever reads the torso's features, which are then its inputs.
    inputs: tf.Tensor
    outputs: tf.Tensor


class _Found(NamedTuple):
    torso: Any
    place: int  # Among the torso's calls.
    reader: int | None  # The place of a call that gets its units, after their activation.
    layer: HiddenLayer


class HiddenLayers:
    """A layer has the name of its weights, without their last part."""

    def __init__(self, uses: Sequence[EncoderUse], weights: Mapping[str, tf.Variable]) -> None:
        self._uses, self._names = uses, {id(weight): name for name, weight in weights.items()}

    def by_name(self) -> dict[str, HiddenLayer]:
        return {name: found.layer for name, found in self._found.items()}

    def activations(self, batch: Batch) -> dict[str, tf.Tensor]:
        """Returns [N, units]. A convolution has a row for each place in each image."""
        _, steps, acted = batch.unrolls
        activations = {}
        for encoder, _, takes_action in self._uses:
            seen = steps.observation
            seen = (*(x[:-1] for x in seen), acted.action) if takes_action else seen
            for torso, inputs in encoder.torsos_and_inputs(list(map(as_rows, seen))):
                own = {name: x for name, x in self._found.items() if x.torso is torso}
                calls = _calls_of(torso, inputs) if own else []
                for name, (_, place, reader, layer) in own.items():
                    x = calls[place].outputs if reader is None else calls[reader].inputs
                    x = tf.reshape(x, [-1, layer.kernel.shape[-1]])
                    activations[name] = tf.cast(x, tf.float32)
        return activations

    @functools.cached_property
    def _found(self) -> dict[str, _Found]:
        found: dict[str, _Found] = {}
        with tf.__internal__.eager_context.eager_mode():  # `tf.init_scope` stops every tape.
            for encoder, heads, _ in self._uses:
                first_feature = 0
                for torso, blank in encoder.torsos_and_inputs(encoder.blank_observation()):
                    if not isinstance(torso, Instruction):
                        found |= self._layers_of(torso, blank, heads, first_feature)
                    first_feature += torso(blank).shape[-1]
        return found

    def _layers_of(
        self, torso: Any, blank: tf.Tensor, heads: Sequence[Any], first_feature: int
    ) -> Iterator[tuple[str, _Found]]:
        noise = tf.cast(tf.random.stateless_normal(blank.shape, [0, 0]), blank.dtype)
        with tf.GradientTape(persistent=True) as tape:
            calls = _calls_of(torso, noise, tape)
        times_called = collections.Counter(id(call.layer) for call in calls)
        for place, readers in enumerate(_plain_readers(calls, tape)):
            kernel, bias = _weights_of(calls[place].layer)
            if id(kernel) not in self._names or times_called[id(calls[place].layer)] > 1:
                continue
            pairs = []
            for call in (calls[reader] for reader in readers):
                layers, start = ([call.layer], 0) if call.layer else (heads, first_feature)
                for reading, _ in map(_weights_of, layers):
                    inputs = np.arange(reading.shape[-2]) - start
                    is_own = (inputs >= 0) & (inputs < call.inputs.shape[-1])
                    pairs.append((reading, np.where(is_own, inputs % kernel.shape[-1], -1)))
            pairs = pairs if all(id(reading) in self._names for reading, _ in pairs) else []
            layer, name = HiddenLayer(kernel, bias, pairs), self._names[id(kernel)]
            yield name.rpartition("/")[0], _Found(torso, place, next(iter(readers), None), layer)


def _plain_readers(calls: Sequence[_Call], tape: tf.GradientTape) -> Iterator[list[int]]:
    """Yields for each layer the calls that read it, or none if it is mixed with others on the way.

    A reader must get that layer's units alone, and along its last axis, as in a flattened image.
    """
    outputs = [call.outputs for call in calls[:-1]]
    sources = [
        [place for place, x in enumerate(tape.gradient(call.inputs, outputs)) if x is not None]
        for call in calls
    ]

    def is_in_order(source: tf.Tensor, inputs: tf.Tensor) -> bool:
        units = source.shape[-1]
        for unit in {0, units // 2, units - 1}:
            places = np.broadcast_to(np.arange(inputs.shape[-1]) % units == unit, inputs.shape)
            gradient = tape.gradient(inputs, source, tf.cast(places, inputs.dtype))
            sizes = np.abs(tf.cast(gradient, tf.float32)).reshape(-1, units).sum(axis=0)
            if sizes.any() and sizes[unit] <= np.delete(sizes, unit).max(initial=0):
                return False
        return bool(inputs.shape[-1] % units == 0)

    for place, source in enumerate(outputs):
        readers = [reader for reader, own in enumerate(sources) if place in own]
        is_plain = all(
            len(sources[x]) == 1 and is_in_order(source, calls[x].inputs) for x in readers
        )
        yield readers if is_plain else []


def _calls_of(torso: Any, inputs: tf.Tensor, tape: tf.GradientTape | None = None) -> list[_Call]:
    """On a `tape`, no gradient passes through a layer, so it shows which layers are neighbours."""
    calls: list[_Call] = []

    def call(layer: Any, x: tf.Tensor, *arguments: Any, **options: Any) -> tf.Tensor:
        y = kinds[id(layer)].__call__(layer, x, *arguments, **options)
        if tape is not None:
            tape.watch(y := tf.stop_gradient(y))
        calls.append(_Call(layer, x, y))
        return y

    layers = {id(part): part for part in parts_of(torso) if _weights_of(part)[0] is not None}
    kinds = {key: type(layer) for key, layer in layers.items()}
    try:
        for key, kind in kinds.items():  # Python looks for `__call__` in the class alone.
            watched = types.new_class(kind.__name__, (kind,), {}, lambda x: x.update(__call__=call))
            object.__setattr__(layers[key], "__class__", watched)
        features = torso(inputs)
    finally:
        for key, kind in kinds.items():
            object.__setattr__(layers[key], "__class__", kind)
    return [*calls, _Call(None, features, features)]


def _weights_of(layer: Any) -> tuple[Any, Any]:
    """Returns its kernel and its bias, or None for each that it lacks."""
    if isinstance(layer, _OF_KERAS) and layer.built:
        return layer.kernel.value, layer.bias.value if layer.use_bias else None
    if any(x.__name__ in _OF_SONNET and "sonnet" in x.__module__ for x in type(layer).__mro__):
        return getattr(layer, "w", None), getattr(layer, "b", None)
    return None, None
