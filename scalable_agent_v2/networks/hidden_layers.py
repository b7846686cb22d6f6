"""Finds the dense layers and convolutions of any torso, what reads them, and their activations.

It watches a torso's calls of Keras's and Sonnet's layers, so it needs no knowledge of its code.
"""

import collections
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from scalable_agent_v2.networks.layers import Instruction, parts_of
from scalable_agent_v2.networks.network import EncoderUse, as_rows
from scalable_agent_v2.networks.watching import intercepted, kernel_and_bias
from scalable_agent_v2.structs import Batch, HiddenLayer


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
            kernel, bias = kernel_and_bias(calls[place].layer)
            if id(kernel) not in self._names or times_called[id(calls[place].layer)] > 1:
                continue
            pairs = []
            for call in (calls[reader] for reader in readers):
                layers, start = ([call.layer], 0) if call.layer else (heads, first_feature)
                for reading, _ in map(kernel_and_bias, layers):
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

    def note(layer: Any, inputs: tf.Tensor, call: Callable[[], tf.Tensor]) -> tf.Tensor:
        outputs = call()
        if tape is not None:
            tape.watch(outputs := tf.stop_gradient(outputs))
        calls.append(_Call(layer, inputs, outputs))
        return outputs

    with intercepted((x for x in parts_of(torso) if kernel_and_bias(x)[0] is not None), note):
        features = torso(inputs)
    return [*calls, _Call(None, features, features)]
