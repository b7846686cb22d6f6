"""Rounds the factors of every product in the graphs that are traced, as GPUs and TPUs do."""

import contextlib
from unittest import mock

import tensorflow as tf
from tensorflow.python.framework import op_def_library

DROPPED_BITS = {"float32": 0, "TF32": 13, "bfloat16": 16}
PRODUCTS = ("MatMul", "BatchMatMul", "Conv2D", "Einsum")  # With their gradients' ops.


@contextlib.contextmanager
def rounding(precision="float32"):
    """Yields a function that changes the precision, also for graphs that exist already."""
    dropped, apply_op = tf.Variable(DROPPED_BITS[precision]), op_def_library._apply_op_helper

    def read_outside_loops():
        """TensorFlow cannot give a loop's gradient a variable that only the gradient's ops read."""
        graph = tf.compat.v1.get_default_graph()
        while getattr(graph, "is_control_flow_graph", False):
            graph = graph.outer_graph
        with graph.as_default():
            return dropped.read_value()

    def rounded(x):
        if not (tf.is_tensor(x) and x.dtype == tf.float32):
            return x
        unit = tf.bitwise.left_shift(1, read_outside_loops() if tf.inside_function() else dropped)
        bits = tf.bitwise.bitwise_and(tf.bitcast(tf.stop_gradient(x), tf.int32) + unit // 2, -unit)
        return x + tf.stop_gradient(tf.bitcast(bits, tf.float32) - x)

    def apply_rounded(kind, name=None, **inputs):
        if kind.startswith(PRODUCTS):
            inputs = {key: rounded(value) for key, value in inputs.items()}
        return apply_op(kind, name, **inputs)

    with (
        mock.patch.object(op_def_library, "_apply_op_helper", apply_rounded),
        mock.patch("scalable_agent_v2.backend.devices.is_plain_cpu", lambda: False),
    ):
        yield lambda other: dropped.assign(DROPPED_BITS[other])
