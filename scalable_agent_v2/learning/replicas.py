"""Shares an update among the devices of a `tf.distribute` strategy, or runs it on one."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from scalable_agent_v2.backend import devices
from scalable_agent_v2.structs import Batch


class Replicas:
    def __init__(self, strategy: Any = None) -> None:
        self._strategy, self._is_on_gpus = strategy, bool(devices.gpus())
        self.count = strategy.num_replicas_in_sync if strategy else 1  # Of all hosts.

    def run(self, function: Callable[..., Any], batch: Batch, *rest: Any) -> Any:
        """Deals the rows out in turn, straight from the host. Returns the first device's result."""
        if self._strategy is None:
            return function(batch, *rest)
        parts = len(self._strategy.extended.worker_devices)

        def share(rows: slice) -> Batch:
            return batch.select(rows)._replace(past=batch.past and batch.past.select(rows))

        with tf.device(devices.HOST):
            shares = [share(slice(part, None, parts)) for part in range(parts)]
        distributed = self._strategy.experimental_distribute_values_from_function(
            lambda context: shares[context.replica_id_in_sync_group % parts]
        )
        plain = tf.autograph.experimental.do_not_convert(lambda *inputs: function(*inputs))
        each = self._strategy.run(plain, (distributed, *rest))
        return self._strategy.experimental_local_results(each)[0]

    def add_up(self, values: Any) -> Any:
        """Returns the sums over all devices. Call it within `run`."""
        if self._strategy is None:
            return values
        return tf.distribute.get_replica_context().all_reduce("SUM", values)

    def own_column(self, by_row: tf.Tensor) -> tf.Tensor:
        """Returns [rows, devices], so that `add_up` puts the devices' rows side by side."""
        device = (
            tf.distribute.get_replica_context().replica_id_in_sync_group if self._strategy else 0
        )
        return by_row[:, None] * tf.one_hot(device, self.count)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles it for a GPU. A TPU's strategy compiles all that it runs."""
        if not self._is_on_gpus:
            return function
        if self._strategy is not None:
            return devices.compiled(function)
        return devices.acting(devices.compiled(function))  # One GPU both acts and learns.
