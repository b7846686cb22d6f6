"""A forward pass, as a policy's extension gets it. `methods.Forward` documents it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from scalable_agent_v2.structs import Outputs, StepOutput


class Forward:
    def __init__(
        self, call: Callable[[StepOutput], Outputs], replaceable: Mapping[str, keras.Variable]
    ) -> None:
        self._call, self._replaceable = call, replaceable

    def __call__(self, steps: StepOutput) -> Outputs:
        return self._call(steps)

    def with_weights_by_row(
        self,
        steps: StepOutput,
        choices: tf.Tensor,
        count: int,
        weights_of: Callable[[tf.Tensor], Mapping[str, tf.Tensor]],
    ) -> Outputs:
        """Calls the network once for each choice that occurs, and gives each row its own result."""
        is_present = tf.reduce_max(tf.one_hot(choices, count), axis=0)
        order = tf.argsort(-is_present, stable=True)

        def call_as(choice: tf.Tensor) -> Outputs:
            values = weights_of(choice).items()
            with keras.StatelessScope([(self._replaceable[name], x) for name, x in values]):
                return self._call(steps)

        def add_choice(place: tf.Tensor, so_far: Outputs) -> Any:
            def merged(axis: int, new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
                rows = tf.reshape(choices == order[place], [-1] + [1] * (old.shape.rank - axis - 1))
                return tf.ensure_shape(tf.where(rows, new, old), old.shape)

            outputs = call_as(order[place])
            policy, baseline, features = map(partial(merged, 1), outputs[:3], so_far[:3])
            state = tuple(map(partial(merged, 0), outputs.core_state, so_far.core_state))
            return place + 1, Outputs(policy, baseline, features, state)

        present, start = tf.cast(tf.reduce_sum(is_present), tf.int32), (1, call_as(order[0]))
        outputs: Outputs = tf.while_loop(
            lambda place, _: place < present, add_choice, start, maximum_iterations=count
        )[1]
        return outputs
