"""The decorators, and the two ways in which a batched function is served."""

import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

import tensorflow as tf

from dynamic_batching.library import load_ops


def batch_fn(f: Callable[..., Any]) -> "BatchedFunction":
    """Decorates `f` as `batch_fn_with_options` does with its defaults."""
    return batch_fn_with_options()(f)


def batch_fn_with_options(
    minimum_batch_size: int = 1, maximum_batch_size: int = 1024, timeout_ms: int | None = 100
) -> Callable[[Callable[..., Any]], "BatchedFunction"]:
    """Returns a decorator that joins concurrent calls along their first dimension.

    Arguments and results are nests of tensors. A call brings one row or many, and gets its own
    rows back. The first call fixes the structure, dtypes and other dimensions of the arguments.

    Args:
        minimum_batch_size: rows to wait for before the function runs.
        maximum_batch_size: most rows in a batch. Calls are split to keep to it.
        timeout_ms: how long a call waits for the minimum. None waits for ever.
    """
    if not 1 <= minimum_batch_size <= maximum_batch_size:
        raise ValueError(
            f"Need 1 <= minimum_batch_size ({minimum_batch_size}) "
            f"<= maximum_batch_size ({maximum_batch_size})."
        )
    if timeout_ms is not None and timeout_ms < 0:
        raise ValueError(f"timeout_ms is {timeout_ms}; give 0 or more, or None to wait for ever.")
    timeout = -1 if timeout_ms is None else round(timeout_ms)
    return lambda f: BatchedFunction(f, (minimum_batch_size, maximum_batch_size, timeout))


class BatchedFunction:
    """Call it from many threads, eagerly or inside `tf.function`."""

    callers_serve = False  # Not public: see `_Callers`.

    def __init__(self, function: Callable[..., Any], options: tuple[int, int, int]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._options = options
        self._lock = threading.Lock()
        self._server: _Server | None = None
        self._closed = False

    @tf.autograph.experimental.do_not_convert
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs:  # A call by name and a call by position must flatten alike.
            bound = inspect.signature(self._function).bind(*args, **kwargs)
            args, kwargs = bound.args, bound.kwargs
        with self._lock, tf.init_scope():
            if self._closed:
                raise tf.errors.CancelledError(None, None, "The batcher is closed.")
            if self._server is None and (ops := load_ops()):
                kind = _Callers if self.callers_serve else _Thread
                self._server = kind(ops, self._function, (args, kwargs), self._options)
                weakref.finalize(self, self._server.close)
        if self._server is None:  # Without the op, it still takes and returns tensors.
            args, kwargs = tf.nest.map_structure(tf.convert_to_tensor, (args, kwargs))
            return tf.nest.map_structure(tf.convert_to_tensor, self._function(*args, **kwargs))
        return self._server.call((args, kwargs))

    def close(self) -> None:
        """Ends the serving thread. Waiting and later calls raise `tf.errors.CancelledError`."""
        with self._lock:
            self._closed = True
        if self._server is not None:
            self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _spec_of_rows(value: Any) -> tf.TensorSpec:
    tensor = value if tf.is_tensor(value) else tf.convert_to_tensor(value)
    if tensor.shape.rank == 0:
        raise ValueError(
            "Each argument and result needs a first dimension of rows, but one is a scalar. "
            "Lists count as nests: pass arrays or tensors."
        )
    return tf.TensorSpec(tf.TensorShape([None]).concatenate(tensor.shape[1:]), tensor.dtype)


class _Server:
    """Holds the batcher, and the specs that the first call has fixed."""

    _autograph = True

    def __init__(
        self, ops: Any, function: Callable[..., Any], example: Any, options: tuple[int, int, int]
    ) -> None:
        self._ops = ops
        self._arguments = tf.nest.map_structure(_spec_of_rows, example)
        self._specs = tf.nest.flatten(self._arguments)
        self._function = tf.function(
            lambda call: function(*call[0], **call[1]), autograph=self._autograph
        )
        traced = self._function.get_concrete_function(self._arguments)
        self._results = tf.nest.map_structure(_spec_of_rows, traced.structured_outputs)
        self._handle = ops.dynamic_batcher_create(*options)

    def call(self, arguments: Any) -> Any:
        tf.nest.assert_same_structure(self._arguments, arguments, check_types=False)
        inputs = [
            tf.convert_to_tensor(value, spec.dtype)
            for value, spec in zip(tf.nest.flatten(arguments), self._specs, strict=True)
        ]
        results = tf.nest.flatten(self._results)
        outputs = self._submit(inputs, [x.shape for x in self._specs], [x.dtype for x in results])
        for output, spec in zip(outputs, results, strict=True):
            output.set_shape(inputs[0].shape[:1].concatenate(spec.shape[1:]))
        return tf.nest.pack_sequence_as(self._results, outputs)

    def close(self) -> None:
        with tf.init_scope():  # The garbage collector may call this in the middle of a trace.
            self._ops.dynamic_batcher_close(self._handle)

    def _submit(self, inputs: list[tf.Tensor], shapes: Any, dtypes: Any) -> Any:
        """Returns the call's own rows of the results, which have those `dtypes`."""
        raise NotImplementedError

    def _as_arguments(self, batch: Sequence[tf.Tensor]) -> Any:
        for tensor, spec in zip(batch, self._specs, strict=True):
            tensor.set_shape(spec.shape)
        return tf.nest.pack_sequence_as(self._arguments, batch)


class _Callers(_Server):
    """One caller of each batch runs the function, which spares it two changes of thread.

    The function is traced into the callers' graphs, without AutoGraph. If it fails, only the caller
    that ran it gets the error. The others wait until the batcher is closed.
    """

    _autograph = False

    def _submit(self, inputs: list[tf.Tensor], shapes: Any, dtypes: Any) -> Any:
        ops, handle = self._ops, self._handle
        batch, outputs, is_answered = ops.dynamic_batcher_join(handle, inputs, shapes, dtypes)
        is_answered.set_shape([])

        def serve(*_: Any) -> Any:
            results = self._function.python_function(self._as_arguments(batch))
            return tf.constant(True), ops.dynamic_batcher_answer(handle, tf.nest.flatten(results))

        # It runs once or not at all. A `tf.cond` would change threads.
        return tf.while_loop(lambda is_answered, _: ~is_answered, serve, (is_answered, outputs))[1]


class _Thread(_Server):
    """A thread of its own runs the function."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._closed = False
        serve = tf.function(self._serve_batches, autograph=False).get_concrete_function()
        self._thread = threading.Thread(target=self._run, args=[serve], name="batcher", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        super().close()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _submit(self, inputs: list[tf.Tensor], shapes: Any, dtypes: Any) -> Any:
        return self._ops.dynamic_batcher_compute(self._handle, inputs, shapes, dtypes)

    def _serve_batches(self) -> None:
        """Loops inside the graph, so that a batch never waits for Python."""

        def next_batch() -> list[tf.Tensor]:
            dtypes = [spec.dtype for spec in self._specs]
            inputs, is_open = self._ops.dynamic_batcher_get_inputs(self._handle, dtypes)
            is_open.set_shape([])
            return [is_open, *inputs]

        def serve_one(_: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
            outputs = self._function(self._as_arguments(inputs))
            self._ops.dynamic_batcher_set_outputs(self._handle, tf.nest.flatten(outputs))
            return next_batch()

        tf.while_loop(lambda is_open, *_: is_open, serve_one, next_batch(), parallel_iterations=1)

    def _run(self, serve: Callable[[], None]) -> None:
        while not self._closed:
            try:
                serve()
            except tf.errors.OpError as error:
                self._ops.dynamic_batcher_fail(self._handle, error.error_code, error.message)
            except Exception as error:  # Some errors of `tf.numpy_function` keep their Python type.
                self._ops.dynamic_batcher_fail(self._handle, tf.errors.UNKNOWN, repr(error))
