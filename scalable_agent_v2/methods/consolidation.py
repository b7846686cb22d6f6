"""What the methods that protect the weights of earlier phases share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.protocol import Learner
from scalable_agent_v2.structs import HEADS


def weighted_distance(
    learner: Learner, importances: Sequence[Any], anchors: Sequence[tf.Variable]
) -> tf.Tensor:
    """Returns Σ importance × (θ - anchor)², over the policy's weights that all tasks share.

    As in Continual World, the critic stays free, and so do heads that belong to one task.
    """
    own_heads = HEADS if learner.num_heads > 1 else ()
    rows = zip(learner.named_weights.items(), importances, anchors, strict=True)
    return tf.add_n(
        [
            tf.reduce_sum(importance * tf.square(weight - anchor))
            for (name, weight), importance, anchor in rows
            if name in learner.weight_groups["policy"] and not name.startswith(own_heads)
        ]
    )


def dense_gradients(tape: tf.GradientTape, value: tf.Tensor, learner: Learner) -> list[tf.Tensor]:
    """Returns one for each weight: zeros for an unused one, and no slices for an embedding."""
    parts = tape.gradient(value, learner.weights, unconnected_gradients="zero")
    return list(map(tf.convert_to_tensor, parts))


def zeros_like_weights(learner: Learner) -> list[tf.Variable]:
    return [tf.Variable(tf.zeros(weight.shape), trainable=False) for weight in learner.weights]
