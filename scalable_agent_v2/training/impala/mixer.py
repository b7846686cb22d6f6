"""Makes batches of fresh unrolls and samples of the past, which mostly take fresh ones' places."""

import collections
import contextlib
import functools
import queue
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2.backend.tracing import elements_of
from scalable_agent_v2.cluster.layout import this_host
from scalable_agent_v2.cluster.strategies import device_for_batches
from scalable_agent_v2.errors import RunError
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.replay.codec import UnrollCodec
from scalable_agent_v2.replay.ratio import num_replayed
from scalable_agent_v2.structs import Batch
from scalable_agent_v2.training.memory import REPLAY_STREAM, Drawn, Memory

_DTYPES = [tf.uint8, tf.int64, tf.int32, tf.float32]  # Of rows, ages, seeds and odds.


class Mixer:
    """A `tf.data` pipeline. `put` a batch of fresh unrolls; `get` it back mixed and decoded."""

    def __init__(self, plan: Plan, codec: UnrollCodec, memory: Memory | None) -> None:
        self._plan, self._codec, self._memory = plan, codec, memory
        self._host, hosts = this_host(plan.cluster.strategy)
        self._size = plan.cluster.batch_size // hosts
        self._past_size = memory.past_size if memory else 0
        self._added = memory.rows_added_to(self._size) if memory else 0
        # Work for the pipeline's thread, which alone uses the memory. So a seed fixes its order.
        self._waiting: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self._unrated: collections.deque[Drawn] = collections.deque()  # They await priorities.
        self._error: RunError | None = None
        options = tf.data.Options()
        options.autotune.enabled = False
        options.threading.private_threadpool_size = 1  # Its waits hold up no other op.
        plain = tf.autograph.experimental.do_not_convert
        # Not `from_generator`, whose checks cost more than the mixing.
        self._dataset = (
            tf.data.Dataset.from_tensors(0)
            .repeat()
            .map(plain(lambda _: tuple(tf.numpy_function(self._mix_next, [], _DTYPES))))
            .take_while(plain(lambda rows, *_: tf.size(rows, tf.int64) > 0))
            .map(plain(lambda *mixed: self._decode(*mixed)))
            .with_options(options)
        )
        self.signature: Batch = self._dataset.element_spec

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """On one GPU, each batch is copied there while the one before it is learned from."""
        dataset, device = self._dataset, device_for_batches(self._plan.cluster)
        ahead = tf.data.experimental.prefetch_to_device(device, 1)
        self._batches = elements_of(dataset.apply(ahead) if device else dataset.prefetch(1))
        try:
            yield
        finally:
            self._waiting.put(None)
            with contextlib.suppress(tf.errors.OpError):  # Waits until its thread has let go of us.
                list(self._batches)
            del self._batches

    def put(self, update: int, annotated: Any, tasks: np.ndarray, frame: int) -> None:
        """Takes fresh unrolls, as `Memory.offer` does."""
        self._waiting.put(functools.partial(self._mix, update, annotated, tasks, frame))

    def get(self) -> Batch:
        batch: Batch | None = next(self._batches, None)
        if batch is None:
            raise self._error or RunError("The mixer has been closed.")
        return batch

    def set_priorities(self, priorities: np.ndarray) -> None:
        """Takes one for each row of the last batch that `get` returned."""
        self._waiting.put(functools.partial(self._rate, priorities))

    def _decode(self, rows: tf.Tensor, ages: tf.Tensor, seeds: tf.Tensor, odds: tf.Tensor) -> Batch:
        size = self._size + self._added + self._past_size
        for tensor, *rest in ((rows, self._codec.row_bytes), (ages,), (seeds, 2), (odds,)):
            tensor.set_shape([size, *rest])
        return self._codec.batch(rows, ages, seeds, odds).with_past(self._past_size)

    def _mix_next(self) -> Any:
        """No rows end the dataset. An exception here would make TensorFlow log a traceback."""
        try:
            while (work := self._waiting.get()) is not None:
                if (mixed := work()) is not None:
                    return mixed
        except RunError as error:
            self._error = error
        self._waiting.put(None)
        return [np.zeros(0, dtype.as_numpy_dtype) for dtype in _DTYPES]

    def _mix(self, update: int, annotated: Any, tasks: np.ndarray, frame: int) -> Any:
        """Returns the fresh rows that stay, then the replayed ones, then any of earlier phases."""
        plan, size, total = self._plan, self._size, self._size + self._added + self._past_size
        random = np.random.default_rng([plan.acting.seed, REPLAY_STREAM, update, self._host])
        rows, ages, odds = np.asarray(annotated[0]), np.full(total, -1), np.ones(total, np.float32)
        if memory := self._memory:
            first_number = update * plan.cluster.batch_size + self._host * size
            memory.offer(first_number, annotated, tasks, frame, random)
            count = self._added or num_replayed(update, size, plan.replay_ratio)
            kept = size + self._added - count
            drawn = memory.draw(1, count, random)
            self._unrated += [drawn] * memory.has_priorities
            rows = np.concatenate([rows[random.permutation(size)[size - kept :]], drawn.rows[0]])
            ages[kept:], odds[kept:] = drawn.ages[0], drawn.odds[0]
        return rows, ages, random.integers(2**30, size=(total, 2), dtype=np.int32), odds

    def _rate(self, priorities: np.ndarray) -> None:
        assert self._memory is not None
        drawn = self._unrated.popleft()
        num_fresh = self._size + self._added - (drawn.slots.size - self._past_size)
        self._memory.set_priorities(drawn, priorities[None, num_fresh:])
