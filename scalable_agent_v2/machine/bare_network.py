"""Times the network alone, for the benchmark's ceiling."""

import math
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from scalable_agent_v2.backend import devices
from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.networks import PolicyNetwork
from scalable_agent_v2.structs import ActorOutput

_MOST_NUMBERS = 10_000_000  # In a timed batch. A larger one is no quicker, and can take minutes.


def network_costs(
    policy: PolicyNetwork, length: int, batch_size: int, seconds: float
) -> tuple[float, float]:
    """Returns seconds a sample of a forward and a training pass, each at its best batch size.

    They are CPU seconds, or the clock's where an accelerator does the work.
    """

    def forward(unrolls: ActorOutput) -> tf.Tensor:
        predicted = policy.unroll(unrolls)
        return tf.reduce_sum(tf.square(predicted.policy)) + tf.reduce_sum(predicted.baseline)

    def training(unrolls: ActorOutput) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            total = forward(unrolls)
        gradients = tape.gradient(total, policy.weights)
        return [tf.convert_to_tensor(each) for each in gradients if each is not None]

    def cost(function: Callable[..., Any], size: int) -> float:
        inputs = [policy.blank_batch(length - 1, size).unrolls]  # It has one step more.
        traced = trace(function, *inputs)
        traced(*inputs)
        calls, cpu_start, start = 0, time.process_time(), time.monotonic()
        while time.monotonic() - start < seconds / 3:
            tf.nest.flatten(traced(*inputs))[-1].numpy()
            calls += 1
        spent = max(time.process_time() - cpu_start, 0.0)
        if devices.gpus():
            spent = time.monotonic() - start
        return spent / (calls * length * size)

    most = max(_MOST_NUMBERS // (length * sum(math.prod(x.shape) for x in policy.spec.inputs)), 1)
    sizes = {min(size, most) for size in (max(batch_size // 4, 1), batch_size, 2 * batch_size)}
    return min(cost(forward, size) for size in sizes), min(cost(training, size) for size in sizes)
