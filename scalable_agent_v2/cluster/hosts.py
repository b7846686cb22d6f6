"""Keeps the hosts of a job in step. The chief decides, and its orders travel by all-reduce."""

import contextlib
import enum
import threading
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from scalable_agent_v2.cluster.layout import this_host
from scalable_agent_v2.cluster.strategies import strategy_of
from scalable_agent_v2.errors import RunError
from scalable_agent_v2.settings.parts import ClusterSettings

_OF_A_PEER = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
)
_ABORTED = "Collective ops is aborted"  # TensorFlow's words for what another host has caused.


class Order(enum.IntEnum):
    NONE = 0
    TRAIN = 1  # One update.
    SAVE = 2
    FINISH = 3
    STOP = 4
    KEEP = 5  # The state of the last checkpoint.


class Hosts:
    """Every host must make the same calls in the same order. With one host they cost nothing."""

    def __init__(self, cluster: ClusterSettings) -> None:
        self.number, self.count = this_host(cluster.strategy)
        self._strategy = strategy_of(cluster)

    def total(self, *numbers: int) -> list[int]:
        """Returns the sums over all hosts."""
        if self.count == 1:
            return list(numbers)
        totals: list[int] = self._all_reduce(np.array(numbers, np.int64)).numpy().tolist()
        return totals

    def chiefs(self, text: str) -> str:
        """Gives every host the chief's text."""
        own = text.encode() * (self.number == 0)
        size = self.total(len(own), 0)[0]
        return bytes(self.total(*own.ljust(size, b"\0"))).decode()

    def wait(self) -> None:
        self.total(0, 0)

    def agree(self, order: Order, stop: threading.Event) -> Order:
        """Gives every host the chief's order, and sets `stop` everywhere if it is set anywhere."""
        order_number, stops = self.total(order, stop.is_set())
        if stops:
            stop.set()
        return Order(order_number)

    @contextlib.contextmanager
    def failures_explained(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.ResourceExhaustedError as error:
            cause = error.message.strip().rpartition("\n\n")[2].partition("\n")[0][:300]
            raise RunError(
                f"A device is out of memory ({cause}). Lower --batch_size, --unroll_length or "
                "--environments_per_actor, or free the device."
            ) from None
        except tf.errors.OpError as error:
            if self.count == 1 or not (isinstance(error, _OF_A_PEER) or _ABORTED in error.message):
                raise
            raise RunError(
                f"Another host has failed or left ({type(error).__name__}). Start the job again: "
                "it goes on from its last checkpoint."
            ) from None

    @tf.function(autograph=False)
    def _all_reduce(self, numbers: tf.Tensor) -> tf.Tensor:
        strategy = self._strategy
        assert strategy is not None
        copies = len(strategy.extended.worker_devices)  # Each local device adds the same numbers.
        return strategy.reduce("SUM", strategy.run(tf.identity, (numbers,)), axis=None) // copies
