"""Calls a network whose weights differ from row to row."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import keras
import tensorflow as tf


def held_by_keras(network: keras.Layer, weights: Mapping[str, tf.Variable]) -> dict[str, Any]:
    """Returns Keras's own variable for each weight that has one. Only those can be replaced."""
    of_keras = {id(weight.value): weight for weight in network.weights}
    return {name: of_keras[id(x)] for name, x in weights.items() if id(x) in of_keras}


def call_by_row(
    network: keras.Layer,
    replacements: Callable[[tf.Tensor], list[tuple[Any, tf.Tensor]]],
    choices: tf.Tensor,
    count: int,
    *inputs: Any,
) -> Any:
    """Calls the network once for each of the [B] choices that differ, and gives each row its own.

    `replacements` takes a choice below `count`, and pairs Keras's variables with their values.
    """

    def call_as(choice: tf.Tensor) -> Any:
        with keras.StatelessScope(replacements(choice)):
            predicted, state = network(*inputs)
        return predicted, tuple(state)

    is_present = tf.reduce_max(tf.one_hot(choices, count), axis=0)
    order = tf.argsort(-is_present, stable=True)

    def add_choice(place: tf.Tensor, so_far: Any) -> Any:
        def merged(new: tf.Tensor, old: tf.Tensor, axis: int) -> tf.Tensor:
            rows = tf.reshape(choices == order[place], [-1] + [1] * (old.shape.rank - axis - 1))
            return tf.ensure_shape(tf.where(rows, new, old), old.shape)

        predicted, state = call_as(order[place])
        return place + 1, (
            tf.nest.map_structure(partial(merged, axis=1), predicted, so_far[0]),
            tf.nest.map_structure(partial(merged, axis=0), state, so_far[1]),
        )

    present, start = tf.cast(tf.reduce_sum(is_present), tf.int32), (1, call_as(order[0]))
    return tf.while_loop(lambda i, _: i < present, add_choice, start, maximum_iterations=count)[1]
