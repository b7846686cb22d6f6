"""--task_aware=masks: each task sees only a part of the hidden layers' matrices."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from scalable_agent_v2.networks import by_row, naming
from scalable_agent_v2.structs import HEADS, TaskMasks


def make_masks(network: keras.Layer, weights: Mapping[str, tf.Variable], tasks: int) -> TaskMasks:
    """At first every task sees everything."""
    of_keras = by_row.held_by_keras(network, weights)
    owners = {
        name: tf.Variable(tf.zeros(weight.shape), trainable=False)
        for name, weight in weights.items()
        if weight.shape.rank > 1 and name in of_keras and not name.startswith(HEADS)
    }
    return TaskMasks(owners, tf.Variable(tf.fill([tasks], float(tasks)), trainable=False))


def named_variables(masks: TaskMasks) -> naming.NamedVariables:
    own = naming.prefixed("owners", masks.owners) | {"horizons": masks.horizons}
    return naming.prefixed("task_masks", own)


def call_masked(
    network: keras.Layer,
    weights: Mapping[str, tf.Variable],
    masks: TaskMasks,
    tasks: tf.Tensor,
    *inputs: Any,
) -> Any:
    """Calls the network with each row's mask, for [B] tasks."""
    of_keras = by_row.held_by_keras(network, weights)

    def seen_by(task: tf.Tensor) -> list[tuple[Any, tf.Tensor]]:
        horizon = tf.gather(masks.horizons, task)
        return [
            (of_keras[name], tf.where(owner <= horizon, weights[name], 0.0))
            for name, owner in masks.owners.items()
        ]

    return by_row.call_by_row(network, seen_by, tasks, masks.horizons.shape[0], *inputs)
