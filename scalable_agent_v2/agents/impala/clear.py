"""CLEAR's batches: fresh unrolls, of which a share is swapped for samples of the past."""

import contextlib
import math
import queue
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from scalable_agent_v2.config import Config
from scalable_agent_v2.errors import RunError
from scalable_agent_v2.replay.codec import UnrollCodec
from scalable_agent_v2.replay.reservoir import Reservoir
from scalable_agent_v2.structs import ActorOutput, Unrolls

_REPLAY_STREAM = 2**31 + 1  # Keeps these seeds apart from the actors' and the evaluator's.


class Batch(NamedTuple):
    unrolls: ActorOutput
    ages: tf.Tensor  # [B] updates since a replayed unroll was fresh; -1 for a fresh one.

    @property
    def is_replayed(self) -> tf.Tensor:
        return tf.cast(self.ages >= 0, tf.float32)


def num_replayed(update: int, batch_size: int, ratio: float) -> int:
    """Fractions carry over from one update to the next."""
    return math.floor((update + 1) * batch_size * ratio) - math.floor(update * batch_size * ratio)


class Mixer:
    """A `tf.data` pipeline. `put` a batch of fresh unrolls; `get` it back mixed and decoded."""

    def __init__(self, config: Config, codec: UnrollCodec, reservoir: Reservoir | None) -> None:
        self._config, self._codec, self._reservoir = config, codec, reservoir
        self._waiting: queue.SimpleQueue[tuple[int, Unrolls] | None] = queue.SimpleQueue()
        self._error: RunError | None = None
        signature = (
            tf.TensorSpec([None, codec.row_bytes], tf.uint8),
            tf.TensorSpec([None], tf.string),
            tf.TensorSpec([config.batch_size], tf.int64),
        )
        options = tf.data.Options()
        options.autotune.enabled = False
        options.threading.private_threadpool_size = 1  # Its waits hold up no other op.
        dataset = tf.data.Dataset.from_generator(self._mix, output_signature=signature)
        decode = tf.autograph.experimental.do_not_convert(lambda *parts: self._decode(*parts))
        self._batches = iter(dataset.map(decode).prefetch(1).with_options(options))

    def put(self, update: int, fresh: Unrolls) -> None:
        self._waiting.put((update, fresh))

    def get(self) -> Batch:
        try:
            batch: Batch = next(self._batches)
        except StopIteration:
            assert self._error is not None
            raise self._error from None
        except (tf.errors.InvalidArgumentError, tf.errors.DataLossError, tf.errors.InternalError):
            assert self._reservoir is not None
            raise self._reservoir.damaged() from None
        return batch

    def close(self) -> None:
        self._waiting.put(None)
        # The pipeline's thread needs the GIL to finish, which its destructor would not give up.
        with contextlib.suppress(tf.errors.OpError):
            list(self._batches)
        del self._batches

    def _mix(self) -> Iterator[Any]:
        try:
            for update, fresh in iter(self._waiting.get, None):
                yield self._swap(update, fresh)
        except RunError as error:
            self._error = error

    def _swap(self, update: int, fresh: Unrolls) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the rows that stay, compressed ones in place of the others, and their ages."""
        size = self._config.batch_size
        ages = np.full(size, -1)
        if self._reservoir is None:
            return fresh.rows, np.array([], object), ages
        random = np.random.default_rng([self._config.seed, _REPLAY_STREAM, update])
        ids = update * size + np.arange(size)
        self._reservoir.offer(ids, random.random(size), fresh.tasks, fresh.rows)
        count = num_replayed(update, size, self._config.replay_ratio)
        sampled_ids, compressed = self._reservoir.sample(count, random)
        ages[size - count :] = update - sampled_ids // size
        return fresh.rows[random.permutation(size)[count:]], np.array(compressed, object), ages

    def _decode(self, rows: tf.Tensor, compressed: tf.Tensor, ages: tf.Tensor) -> Batch:
        if self._reservoir is not None:
            replayed = tf.io.decode_raw(tf.io.decode_compressed(compressed, "ZSTD"), tf.uint8)
            rows = tf.concat([rows, tf.reshape(replayed, [-1, self._codec.row_bytes])], axis=0)
        rows = tf.ensure_shape(rows, [self._config.batch_size, self._codec.row_bytes])
        return Batch(self._codec.unpack(rows), ages)
