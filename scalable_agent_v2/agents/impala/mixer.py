"""Makes batches: fresh unrolls, of which a share is swapped for samples of the past."""

import contextlib
import queue
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from scalable_agent_v2.backend.tracing import elements_of
from scalable_agent_v2.cluster.layout import Host
from scalable_agent_v2.errors import RunError
from scalable_agent_v2.replay.codec import UnrollCodec
from scalable_agent_v2.replay.ratio import num_replayed
from scalable_agent_v2.replay.reservoir import Reservoir
from scalable_agent_v2.structs import ActorOutput, Batch, Unrolls

_REPLAY_STREAM = 2**31 + 1  # Keeps these seeds apart from the actors' and the evaluator's.


class Memory(NamedTuple):
    reservoir: Reservoir
    ratio: float
    # A method's `replay_keys`. Without one, keys are random and no fresh unroll is decoded.
    keys: Callable[[ActorOutput, np.ndarray, np.random.Generator], np.ndarray] | None = None


class Mixer:
    """A `tf.data` pipeline. `put` a batch of fresh unrolls; `get` it back mixed and decoded."""

    def __init__(
        self,
        codec: UnrollCodec,
        memory: Memory | None,
        *,
        batch_size: int,
        seed: int,
        host: Host,
        device: str | None = None,
    ) -> None:
        """With a `device`, each batch is copied there while the one before it is learned from."""
        self._codec, self._memory, self._seed = codec, memory, seed
        self._host, self._batch_size, self._size = host.number, batch_size, batch_size // host.of
        self._waiting: queue.SimpleQueue[tuple[int, Unrolls] | None] = queue.SimpleQueue()
        self._error: RunError | None = None
        options = tf.data.Options()
        options.autotune.enabled = False
        options.threading.private_threadpool_size = 1  # Its waits hold up no other op.
        plain = tf.autograph.experimental.do_not_convert
        # Not `from_generator`, whose checks cost more than the mixing.
        dtypes = [tf.uint8, tf.int64, tf.int32]
        dataset = (
            tf.data.Dataset.from_tensors(0)
            .repeat()
            .map(plain(lambda _: tuple(tf.numpy_function(self._mix_next, [], dtypes))))
            .take_while(plain(lambda rows, *_: tf.size(rows, tf.int64) > 0))
            .map(plain(lambda *mixed: self._decode(*mixed)))
            .with_options(options)
        )
        ahead = tf.data.experimental.prefetch_to_device(device, 1)
        self._batches = elements_of(dataset.apply(ahead) if device else dataset.prefetch(1))

    def put(self, update: int, fresh: Unrolls) -> None:
        self._waiting.put((update, fresh))

    def get(self) -> Batch:
        batch: Batch | None = next(self._batches, None)
        if batch is None:
            raise self._error or RunError("The mixer has been closed.")
        return batch

    def close(self) -> None:
        self._waiting.put(None)
        with contextlib.suppress(tf.errors.OpError):  # Waits until its thread has let go of us.
            list(self._batches)
        del self._batches

    def _decode(self, rows: tf.Tensor, ages: tf.Tensor, seeds: tf.Tensor) -> Batch:
        rows.set_shape([self._size, self._codec.row_bytes])
        ages.set_shape([self._size])
        seeds.set_shape([self._size, 2])
        unrolls, exploration_noise = self._codec.unpack(rows)
        return Batch(unrolls, ages, unrolls.agent_outputs.policy - exploration_noise, seeds)

    def _mix_next(self) -> Any:
        """No rows end the dataset. An exception here would make TensorFlow log a traceback."""
        if (work := self._waiting.get()) is not None:
            update, fresh = work
            random = np.random.default_rng([self._seed, _REPLAY_STREAM, update, self._host])
            try:
                rows, ages = self._swap(update, fresh, random)
                return rows, ages, random.integers(2**30, size=(self._size, 2), dtype=np.int32)
            except RunError as error:
                self._error = error
        self._waiting.put(None)
        return np.zeros(0, np.uint8), np.zeros(0, np.int64), np.zeros(0, np.int32)

    def _swap(
        self, update: int, fresh: Unrolls, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows that stay, then the replayed ones, and the age of each."""
        size, ages = self._size, np.full(self._size, -1)
        if self._memory is None:
            return fresh.rows, ages
        reservoir, ratio, choose_keys = self._memory
        ids = update * self._batch_size + self._host * size + np.arange(size)
        if choose_keys is None:
            keys = random.random(size)
        else:
            keys = choose_keys(self._codec.view(fresh.rows), ids.copy(), random)
        reservoir.offer(ids, keys, fresh.tasks, fresh.rows)
        count = num_replayed(update, size, ratio)
        sampled_ids, sampled = reservoir.sample(count, random)
        ages[size - count :] = update - sampled_ids // self._batch_size
        kept = [fresh.rows[row] for row in random.permutation(size)[count:]]
        rows = b"".join([*kept, *map(self._codec.upgraded, sampled)])
        return np.frombuffer(rows, np.uint8).reshape(size, -1), ages
