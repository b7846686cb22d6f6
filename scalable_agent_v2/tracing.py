"""Traces functions whose ops are small, for the lowest cost of a call."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from scalable_agent_v2 import runtime


def has_gpu() -> bool:
    """XLA pays there. On a CPU it is slower than oneDNN for all but small dense networks."""
    return bool(tf.config.list_logical_devices("GPU"))


def trace(
    function: Callable[..., Any], *example: Any, held_threads: int = 1, in_turn: bool = True
) -> Callable[..., Any]:
    """Traces `function` once. Calls must pass nests of the same shapes and types as `example`.

    On a CPU its ops run in turn on one thread of the pool, since handing a small op to another
    thread costs more than the op. If it may wait for other graphs, `held_threads` says how many
    threads can be waiting at once; a pool with none to spare runs it in the ordinary way.
    A function with collective ops cannot run `in_turn`.
    """
    pool = tf.config.threading.get_inter_op_parallelism_threads()
    pool = pool or int(os.environ.get("TF_NUM_INTEROP_THREADS") or 0) or runtime.usable_cores()
    executor: Callable[[], Any] = contextlib.nullcontext
    if in_turn and pool > held_threads and len(tf.config.list_logical_devices()) == 1:
        name = "SINGLE_THREADED_EXECUTOR"
        executor = functools.partial(tf.experimental.function_executor_type, name)
    specs = [
        tf.TensorSpec(each.shape, tf.as_dtype(each.dtype)) for each in tf.nest.flatten(example)
    ]
    with executor():
        signature = tf.nest.pack_sequence_as(example, specs)
        traced = tf.function(function, autograph=False).get_concrete_function(*signature)
    dtypes = [spec.dtype for spec in specs]

    def call(*arguments: Any) -> Any:
        tensors = list(map(tf.convert_to_tensor, tf.nest.flatten(arguments), dtypes))
        with executor():
            # The public call matches its arguments to the signature anew, at five times the cost.
            return traced._call_flat(tensors, traced.captured_inputs)

    return call
