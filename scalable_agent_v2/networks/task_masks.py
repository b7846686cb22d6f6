"""--task_aware=masks: each task sees only a part of the hidden layers' matrices."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from scalable_agent_v2.networks import naming
from scalable_agent_v2.structs import HEADS, TaskMasks


def make_masks(network: keras.Layer, weights: Mapping[str, tf.Variable], tasks: int) -> TaskMasks:
    """At first every task sees everything."""
    of_keras = {id(weight.value) for weight in network.weights}
    owners = {
        name: tf.Variable(tf.zeros(weight.shape), trainable=False)
        for name, weight in weights.items()
        if weight.shape.rank > 1 and id(weight) in of_keras and not name.startswith(HEADS)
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
    """Calls the network once for each of the [B] tasks that differ, and gives each row its own."""
    of_keras = {id(weight.value): weight for weight in network.weights}

    def call_as(task: tf.Tensor) -> Any:
        horizon = tf.gather(masks.horizons, task)
        seen = [
            (of_keras[id(weights[name])], tf.where(owner <= horizon, weights[name], 0.0))
            for name, owner in masks.owners.items()
        ]
        with keras.StatelessScope(seen):
            predicted, state = network(*inputs)
        return predicted, tuple(state)

    count = masks.horizons.shape[0]
    is_present = tf.reduce_max(tf.one_hot(tasks, count), axis=0)
    order = tf.argsort(-is_present, stable=True)

    def add_task(place: tf.Tensor, so_far: Any) -> Any:
        def merged(new: tf.Tensor, old: tf.Tensor, axis: int) -> tf.Tensor:
            rows = tf.reshape(tasks == order[place], [-1] + [1] * (old.shape.rank - axis - 1))
            return tf.ensure_shape(tf.where(rows, new, old), old.shape)

        predicted, state = call_as(order[place])
        return place + 1, (
            tf.nest.map_structure(partial(merged, axis=1), predicted, so_far[0]),
            tf.nest.map_structure(partial(merged, axis=0), state, so_far[1]),
        )

    present, start = tf.cast(tf.reduce_sum(is_present), tf.int32), (1, call_as(order[0]))
    return tf.while_loop(lambda i, _: i < present, add_task, start, maximum_iterations=count)[1]
