"""Traces functions whose ops are small, for the lowest cost of a call."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.ops.gen_dataset_ops import iterator_get_next

from scalable_agent_v2.backend import startup


def trace(
    function: Callable[..., Any], *example: Any, held_threads: int = 1, in_turn: bool = True
) -> Callable[..., Any]:
    """Traces `function` once. Calls must pass nests of the same shapes and types as `example`.

    On a CPU its ops run in turn on one thread of the pool, since handing a small op to another
    thread costs more than the op. If it may wait for other graphs, `held_threads` says how many
    threads can be waiting at once; a pool with none to spare runs it in the ordinary way.
    A function with collective ops cannot run `in_turn`.
    """
    executor = executor_of(held_threads) if in_turn else contextlib.nullcontext
    # With a device's name, an array becomes a tensor without running an op.
    device = "" if executor is contextlib.nullcontext else tf.config.list_logical_devices()[0].name
    specs = [
        tf.TensorSpec(each.shape, tf.as_dtype(each.dtype)) for each in tf.nest.flatten(example)
    ]
    with executor():
        signature = tf.nest.pack_sequence_as(example, specs)
        traced = tf.function(function, autograph=False).get_concrete_function(*signature)
    dtypes = [spec.dtype.as_datatype_enum for spec in specs]
    captured, pack = traced.captured_inputs, _packer(traced.structured_outputs)

    def call(*arguments: Any) -> Any:
        tensors = [
            x if isinstance(x, tf.Tensor) else tf.__internal__.EagerTensor(x, device, dtype)
            for x, dtype in zip(tf.nest.flatten(arguments), dtypes, strict=True)
        ]
        with executor():
            # The public call matches its arguments and its results to their types anew each time,
            # which takes longer than a small graph does.
            results = traced._inference_function.call_flat(*tensors, *captured)
        return pack(iter(results or ()))

    call.graph = traced.graph  # type: ignore[attr-defined]
    return call


def with_onednn(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a network that is called in a loop of a function that runs `in_turn`.

    TensorFlow gives the ops of such a loop its plain kernels, which widen bfloat16 to float32. Only
    a function that stays a separate call gets oneDNN's. The call costs about 100 µs.
    """
    return tf.function(function, autograph=False, experimental_attributes={"_noinline": True})


def elements_of(dataset: tf.data.Dataset) -> Iterator[Any]:
    """As `iter`, which checks each element in Python, and so holds up the actors."""
    iterator, pack = iter(dataset), _packer(dataset.element_spec)
    specs = tf.nest.flatten(dataset.element_spec)
    kinds = {"output_types": [x.dtype for x in specs], "output_shapes": [x.shape for x in specs]}

    def element() -> Any:
        try:
            return pack(iter(iterator_get_next(iterator._iterator_resource, **kinds)))
        except tf.errors.OutOfRangeError:
            raise StopIteration from None

    return iter(element, object())  # Unlike a generator, it goes on after an error.


def executor_of(held_threads: int) -> Callable[[], Any]:
    """Returns the context in which `trace` traces and calls a function."""
    if can_run_in_turn(held_threads):
        return functools.partial(_calling_with, _in_turn_options())
    return contextlib.nullcontext


def can_run_in_turn(held_threads: int) -> bool:
    """Whether `trace` would run a function's ops in turn on one thread."""
    pool = tf.config.threading.get_inter_op_parallelism_threads()
    pool = pool or int(os.environ.get("TF_NUM_INTEROP_THREADS") or 0) or startup.usable_cores()
    return pool > held_threads and len(tf.config.list_logical_devices()) == 1


def _packer(nest: Any) -> Callable[[Iterator[tf.Tensor]], Any]:
    """Returns a quick `tf.nest.pack_sequence_as`, for which a None in `nest` takes no tensor."""
    if nest is None:
        return lambda _: None
    if isinstance(nest, dict):  # `tf.nest` lists the values in the order of their keys.
        by_key, blank = {key: _packer(nest[key]) for key in sorted(nest)}, dict.fromkeys(nest)
        return lambda tensors: blank | {key: part(tensors) for key, part in by_key.items()}
    if not isinstance(nest, tuple | list):
        return next
    parts, make = list(map(_packer, nest)), getattr(nest, "_make", type(nest))
    return lambda tensors: make([part(tensors) for part in parts])


def _in_turn_options() -> context.FunctionCallOptions:
    usual = context.context().function_call_options.config_proto_serialized
    config = tf.compat.v1.ConfigProto.FromString(usual)
    # Above 200 MB this pass rewrites sums with variables of a kind that the executor refuses.
    rewriter = config.graph_options.rewrite_options
    rewriter.memory_optimization = rewriter.NO_MEM_OPT
    return context.FunctionCallOptions("SINGLE_THREADED_EXECUTOR", config)


@contextlib.contextmanager
def _calling_with(options: context.FunctionCallOptions) -> Iterator[None]:
    """As `tf.experimental.function_executor_type`, which cannot also set the rewriter."""
    current = context.context()
    usual, current.function_call_options = current.function_call_options, options
    try:
        yield
    finally:
        current.function_call_options = usual
