"""A plain torso on a CPU, with the ops of fused.cc around TensorFlow's matrix products.

TensorFlow's own ops take a pass each to cast, add a bias and activate, and most of them handle
bfloat16 one number at a time. The result is the Keras model's, up to rounding.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from dynamic_batching.library import load_library
from scalable_agent_v2.backend import devices, startup
from scalable_agent_v2.backend.scopes import having
from scalable_agent_v2.networks.torsos import NormalizedActivation, layer_norm

SOURCE = Path(__file__).with_name("fused.cc")
_PLANES_KERNEL = (3, 3)
_LANES = 16  # The ops for planes and for layer norm take their units in groups of up to 16.
_is_left_out = ContextVar("is_left_out", default=False)
# Takes a layer and its inputs. It may return something to add before the layer's activation.
Tap = Callable[[keras.Layer, tf.Tensor], tf.Tensor | None]
_taps = ContextVar[tuple[Tap, ...]]("taps", default=())


@functools.cache
def load_ops() -> Any | None:
    flags = "-O3", "-fopenmp-simd", "-fno-trapping-math", "-fno-math-errno", *startup.vector_flags()
    return load_library(SOURCE, "the fused torso", "the network takes longer", flags)


def is_usable() -> bool:
    return devices.is_plain_cpu() and not _is_left_out.get() and load_ops() is not None


def left_out() -> AbstractContextManager[None]:
    """What is traced meanwhile holds only TensorFlow's own ops."""
    return having(_is_left_out, True)


def tapped(tap: Tap) -> AbstractContextManager[None]:
    """`features` never calls a layer, so `watching.intercepted` misses it. It calls `tap`."""
    return having(_taps, (*_taps.get(), tap))  # Extensions may be nested.


def features(
    torso: keras.Model, images: tf.Tensor, scale: float, shift: float, slope: float
) -> tf.Tensor:
    """Returns torso(images × scale + shift) in float32, for uint8 images."""
    ops: Any = load_ops()
    dtype, layers = torso.input.dtype, [layer for layer in torso.layers if layer.weights]
    x = _shaped(ops.torso_pixels(images, shift, scale, dtype), images)  # Pruned if it is unused.
    for layer in layers:
        is_convolution = isinstance(layer, keras.layers.Conv2D)
        x = x if is_convolution else tf.reshape(x, [-1, layer.kernel.shape[0]])
        additions = [each for tap in _taps.get() if (each := tap(layer, x)) is not None]
        is_bare = layer is layers[0] and (scale, shift) == (1, 0) and not additions
        if is_bare and layer.kernel.shape[:2] == _PLANES_KERNEL and layer.filters % _LANES == 0:
            x = _convolved_planes(images, layer, slope, dtype)
            continue
        kernel = cast(layer.kernel.value, dtype)
        x = tf.nn.conv2d(x, kernel, layer.strides, "VALID") if is_convolution else x @ kernel
        x = _activated(sum((tf.cast(each, dtype) for each in additions), x), layer, slope)
    return cast(x, "float32")


def _convolved_planes(images: tf.Tensor, layer: keras.Layer, slope: float, dtype: str) -> tf.Tensor:
    """Returns the activated outputs of a first layer, whose op skips the pixels that are zero."""
    ops: Any = load_ops()
    has_norm = isinstance(layer.activation, NormalizedActivation)
    # A slope of 1 and no bias leave both to the op that normalises.
    bias, own_slope = (tf.zeros(layer.filters), 1) if has_norm else (layer.bias.value, slope)
    x = ops.torso_convolve_planes(images, layer.kernel.value, bias, own_slope, dtype)
    x.set_shape([images.shape[0], *layer.output.shape[1:]])
    return _activated(x, layer, slope) if has_norm else x


def _activated(x: tf.Tensor, layer: keras.Layer, slope: float) -> tf.Tensor:
    """Adds the layer's bias, applies its layer norm if it has one, and activates."""
    ops: Any = load_ops()
    if not isinstance(norm := layer.activation, NormalizedActivation):
        return _shaped(ops.torso_activate(x, layer.bias.value, slope), x)
    if x.shape[-1] % _LANES:
        return cast(norm(cast(x, "float32") + layer.bias.value), x.dtype)
    weights = layer.bias.value, norm.gain.value, norm.offset.value
    return _shaped(ops.torso_normalize(x, *weights, slope, norm.EPSILON), x)


def cast(x: tf.Tensor, dtype: Any) -> tf.Tensor:
    """As `tf.cast`, between float32 and bfloat16."""
    if x.dtype == dtype or not is_usable():
        return tf.cast(x, dtype)
    ops: Any = load_ops()
    return _shaped(ops.torso_narrow(x, dtype) if x.dtype == tf.float32 else ops.torso_widen(x), x)


def _shaped(result: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    result.set_shape(like.shape)
    return result


def _cast_gradient(op: Any, dy: tf.Tensor) -> tf.Tensor:
    return cast(dy, op.inputs[0].dtype)


tf.RegisterGradient("TorsoNarrow")(_cast_gradient)
tf.RegisterGradient("TorsoWiden")(_cast_gradient)
tf.no_gradient("TorsoPixels")


@tf.RegisterGradient("TorsoActivate")
def _activate_gradient(op: Any, dy: tf.Tensor) -> list[tf.Tensor]:
    ops: Any = load_ops()
    parts = ops.torso_activate_gradient(op.outputs[0], dy, op.get_attr("slope"))
    return list(map(_shaped, parts, op.inputs))


@tf.RegisterGradient("TorsoNormalize")
def _normalize_gradient(op: Any, dy: tf.Tensor) -> list[tf.Tensor]:
    ops: Any = load_ops()
    attributes = op.get_attr("slope"), op.get_attr("epsilon")
    return list(map(_shaped, ops.torso_normalize_gradient(*op.inputs, dy, *attributes), op.inputs))


@tf.RegisterGradient("TorsoConvolvePlanes")
def _convolve_gradient(op: Any, dy: tf.Tensor) -> list[tf.Tensor | None]:
    ops: Any = load_ops()
    images, *weights = op.inputs
    parts = ops.torso_convolve_planes_gradient(images, op.outputs[0], dy, op.get_attr("slope"))
    return [None, *map(_shaped, parts, weights)]


# A method may differentiate a gradient.


@tf.RegisterGradient("TorsoNormalizeGradient")
def _normalize_second_gradient(op: Any, *changes: tf.Tensor) -> list[tf.Tensor]:
    """Few methods need it, so it is left to TensorFlow's own ops."""
    *inputs, dy = (tf.cast(each, tf.float32) for each in op.inputs)
    x, bias, gain, offset = inputs
    with tf.GradientTape() as outer:
        outer.watch([*inputs, dy])
        with tf.GradientTape() as inner:
            inner.watch(inputs)
            y = tf.nn.leaky_relu(layer_norm(x + bias, gain, offset), op.get_attr("slope"))
        first = inner.gradient(y, inputs, dy)
    changes = tuple(tf.cast(each, tf.float32) for each in changes)
    second = outer.gradient(first, [*inputs, dy], list(changes), unconnected_gradients="zero")
    return [tf.cast(each, like.dtype) for each, like in zip(second, op.inputs, strict=True)]


# The other two ops are linear in `dy`, their last input.


@tf.RegisterGradient("TorsoActivateGradient")
def _activate_second_gradient(op: Any, dx: tf.Tensor, dbias: tf.Tensor) -> list[tf.Tensor | None]:
    return [None, _through_activation(op, op.inputs[0], tf.cast(dx, tf.float32) + dbias)]


@tf.RegisterGradient("TorsoConvolvePlanesGradient")
def _convolve_second_gradient(
    op: Any, dkernel: tf.Tensor, dbias: tf.Tensor
) -> list[tf.Tensor | None]:
    images, y, _ = op.inputs
    change = tf.nn.conv2d(tf.cast(images, tf.float32), dkernel, 1, "VALID") + dbias
    return [None, None, _through_activation(op, y, change)]


def _through_activation(op: Any, y: tf.Tensor, change: tf.Tensor) -> tf.Tensor:
    return tf.cast(change * tf.where(y > 0, 1.0, op.get_attr("slope")), y.dtype)
