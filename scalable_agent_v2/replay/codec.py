"""Packs each unroll into one row of bytes. That row is what replay stores, so it is a format."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2.structs import ActorOutput, Batch


class UnrollCodec:
    """A row holds the fields of `ActorOutput` in order, each in time order, little-endian.

    Then comes the exploration noise that was added to each of the unroll's policies, and then the
    fields of `Batch.stored`, in the order of their names.
    """

    def __init__(self, signature: ActorOutput, stored: Mapping[str, Any] | None = None) -> None:
        """`stored` has an example or a spec of each such field."""
        self.signature, self.stored = signature, dict(stored or {})
        self._layout = (
            signature,
            tf.TensorSpec(signature.agent_outputs.policy.shape[1:]),
            self.stored,
        )
        self._specs = tf.nest.flatten(self._layout)
        timeless = {*range(len(signature.agent_state)), len(tf.nest.flatten(signature))}
        self._has_time = [place not in timeless for place in range(len(self._specs))]
        self._shapes = [  # Of one unroll.
            [*spec.shape[:has_time], *spec.shape[has_time + 1 :]]
            for spec, has_time in zip(self._specs, self._has_time, strict=True)
        ]
        self._sizes = [
            math.prod(shape) * spec.dtype.size
            for shape, spec in zip(self._shapes, self._specs, strict=True)
        ]
        self.row_bytes = sum(self._sizes)

    def pack(self, unrolls: ActorOutput, noise: tf.Tensor, stored: Any = ()) -> tf.Tensor:
        """Returns [B, row_bytes] uint8. `noise` is [B, P]."""
        columns, fields = [], tf.nest.flatten((unrolls, noise, stored))
        for field, has_time, size in zip(fields, self._has_time, self._sizes, strict=True):
            field = _swap_first_axes(field) if has_time else field
            as_bytes = tf.cast if field.dtype == tf.bool else tf.bitcast
            columns.append(tf.reshape(as_bytes(field, tf.uint8), [-1, size]))
        return tf.concat(columns, axis=1)

    def unpack(self, rows: tf.Tensor) -> Any:
        """Returns the arguments of `pack`."""
        fields, columns = [], tf.split(rows, self._sizes, axis=1)
        layout = zip(columns, self._specs, self._shapes, self._has_time, strict=True)
        for column, spec, shape, has_time in layout:
            if spec.dtype.size > 1:
                column = tf.bitcast(tf.reshape(column, [-1, spec.dtype.size]), spec.dtype)
            field = tf.reshape(tf.cast(column, spec.dtype), [rows.shape[0], *shape])
            fields.append(_swap_first_axes(field) if has_time else field)
        return tf.nest.pack_sequence_as(self._layout, fields)

    def batch(self, rows: tf.Tensor, ages: tf.Tensor, seeds: tf.Tensor, odds: Any = ()) -> Batch:
        unrolls, exploration_noise, stored = self.unpack(rows)
        noiseless = unrolls.agent_outputs.policy - exploration_noise
        return Batch(unrolls, ages, noiseless, seeds, stored, odds)

    def view(self, rows: np.ndarray) -> ActorOutput:
        """Returns the unrolls as read-only NumPy arrays, with no copy."""
        layout = [
            (f"{place}", spec.dtype.as_numpy_dtype, tuple(shape))
            for place, (spec, shape) in enumerate(zip(self._specs, self._shapes, strict=True))
        ]
        records = np.ascontiguousarray(rows).view(np.dtype(layout))[:, 0]
        records.flags.writeable = False
        fields = [records[f"{i}"].swapaxes(0, int(x)) for i, x in enumerate(self._has_time)]
        unrolls: ActorOutput = tf.nest.pack_sequence_as(self._layout, fields)[0]
        return unrolls


def _swap_first_axes(tensor: tf.Tensor) -> tf.Tensor:
    first, second, *rest = tensor.shape
    if not rest:
        return tf.transpose(tensor)
    # Gathering copies whole frames. A transposition would move their bytes one by one.
    order = np.arange(first * second).reshape(first, second).T
    return tf.gather(tf.reshape(tensor, [first * second, *rest]), order)
