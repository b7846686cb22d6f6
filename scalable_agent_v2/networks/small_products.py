"""Dense layers in a loop that XLA compiles for a CPU, with the product of small_products.cc.

XLA hands each product to a library, whose set-up is a large part of the time that a small one
takes. The results are the same, up to rounding.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from dynamic_batching.library import load_library
from scalable_agent_v2.backend import devices, startup
from scalable_agent_v2.backend.scopes import having

SOURCE = Path(__file__).with_name("small_products.cc")
TARGET = "scalable_agent_small_product"  # The name under which the source registers it.
# A larger product gains more from XLA's threads than it loses in its set-up.
MOST_MULTIPLICATIONS = 2**22
_FEWEST_COLUMNS = 8  # With fewer, most lanes of a vector register would be idle.
_is_wanted = ContextVar("is_wanted", default=False)


@functools.cache
def load_ops() -> Any | None:
    flags = ["-O3", "-ffp-contract=fast", *startup.vector_flags()]
    flags += ["-l:libtensorflow_cc.so.2"]  # Before TensorFlow 2.22, it holds XLA's registry.
    return load_library(SOURCE, "the product of small matrices", "dense layers take longer", flags)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `devices.compiled`, for a function that runs in this process and is never exported."""

    def with_our_product(*arguments: Any) -> Any:
        # It is written for the vector registers of AVX2 and AVX-512.
        with having(_is_wanted, bool(startup.vector_flags()) and not devices.gpus()):
            return function(*arguments)

    return devices.compiled(with_our_product)


class Dense(keras.layers.Dense):
    """It is Keras's own layer everywhere but inside `compiled`."""

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not (self._is_small(inputs) and _is_usable()):
            return super().call(inputs, training)
        outputs = product(inputs, tf.convert_to_tensor(self.kernel))
        if self.use_bias:
            outputs = _with_bias(outputs, tf.convert_to_tensor(self.bias))
        return self.activation(outputs)

    def _is_small(self, inputs: tf.Tensor) -> bool:
        if inputs.dtype != tf.float32 or inputs.shape.rank != 2:
            return False
        return bool(0 < (inputs.shape.num_elements() or 0) * self.units <= MOST_MULTIPLICATIONS)


def product(
    a: tf.Tensor, b: tf.Tensor, transpose_a: bool = False, transpose_b: bool = False
) -> tf.Tensor:
    """As `tf.matmul`, for float32 matrices of known shapes. Only XLA can run it."""
    rows, depth = a.shape[::-1] if transpose_a else a.shape
    depth_of_b, columns = b.shape[::-1] if transpose_b else b.shape
    assert depth == depth_of_b, "The C++ cannot see the shapes."
    if columns < min(rows, _FEWEST_COLUMNS):
        return tf.transpose(product(b, a, not transpose_b, not transpose_a))

    @tf.custom_gradient
    def multiplied(a: tf.Tensor, b: tf.Tensor) -> Any:
        def gradients(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            """They are such products too, so a method may differentiate them again."""
            dy = tf.ensure_shape(dy, [rows, columns])
            of_a = (b, dy, transpose_b, True) if transpose_a else (dy, b, False, not transpose_b)
            of_b = (dy, a, True, transpose_a) if transpose_b else (a, dy, not transpose_a, False)
            return product(*of_a), product(*of_b)

        form = tf.constant([rows, depth, columns, int(transpose_a), int(transpose_b)])
        (result,) = xla.custom_call_v2(TARGET, [a, b, form], [tf.TensorSpec([rows, columns])])
        return result, gradients

    return multiplied(a, b)


@tf.custom_gradient
def _with_bias(outputs: tf.Tensor, bias: tf.Tensor) -> Any:
    """XLA would hand the sum over the rows to its library too, so that is made a product."""

    def gradients(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        dy = tf.ensure_shape(dy, outputs.shape)
        return dy, product(tf.ones([1, outputs.shape[0]]), dy)[0]

    return outputs + bias, gradients


def _is_usable() -> bool:
    return _is_wanted.get() and not devices.is_plain_cpu() and load_ops() is not None
