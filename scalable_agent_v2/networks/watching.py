"""Gets between a network and its layers, so that it needs no knowledge of the network's code."""

import contextlib
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import tensorflow as tf

_OF_KERAS = keras.layers.Dense, keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D
_OF_SONNET = ("Linear", "Conv1D", "Conv2D", "Conv3D")
Around = Callable[[Any, tf.Tensor, Callable[[], tf.Tensor]], tf.Tensor]


@contextlib.contextmanager
def intercepted(layers: Iterable[Any], around: Around) -> Iterator[None]:
    """Meanwhile, a call of one of the layers is `around(layer, its inputs, the real call)`."""
    originals = {id(layer): (layer, type(layer)) for layer in layers}

    def call(layer: Any, inputs: tf.Tensor, *arguments: Any, **options: Any) -> tf.Tensor:
        kind = originals[id(layer)][1]
        return around(layer, inputs, lambda: kind.__call__(layer, inputs, *arguments, **options))

    try:
        for layer, kind in originals.values():  # Python looks for `__call__` in the class alone.
            watched = types.new_class(kind.__name__, (kind,), {}, lambda x: x.update(__call__=call))
            object.__setattr__(layer, "__class__", watched)
        yield
    finally:
        for layer, kind in originals.values():
            object.__setattr__(layer, "__class__", kind)


def kernel_and_bias(layer: Any) -> tuple[Any, Any]:
    """Returns those of a dense layer or a convolution, and None for each that it lacks."""
    if isinstance(layer, _OF_KERAS) and layer.built:
        return layer.kernel.value, layer.bias.value if layer.use_bias else None
    if any(x.__name__ in _OF_SONNET and "sonnet" in x.__module__ for x in type(layer).__mro__):
        return getattr(layer, "w", None), getattr(layer, "b", None)
    return None, None
