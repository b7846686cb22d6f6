"""Measurements that explain a result. They change nothing."""

import functools
from typing import Any

import tensorflow as tf

from scalable_agent_v2.learning.learner import Learner
from scalable_agent_v2.structs import Batch

PERIOD = 250  # Updates between measurements, each of which costs about three updates.
_DORMANT = 0.025  # Of the layer's mean activity (Sokar et al. 2023).


def diagnose(learner: Learner, has_replay: bool, batch: Batch) -> dict[str, tf.Tensor]:
    """Compares the fresh and the replayed half of a batch. An empty half gives NaN."""

    def whole_batch(rows: Batch) -> Any:
        sums = learner.replicas.compiled(functools.partial(_sums, learner, has_replay))(rows)
        halves, activity, layers = learner.replicas.add_up(sums)
        found = _of_halves(halves) | {"dormant_units": _dormant_share(activity)}
        for name, (activity, gram) in layers.items():
            found[f"dormant_units/{name}"] = _dormant_share(activity)
            found[f"feature_rank/{name}"] = _effective_rank(gram)
            found[f"weight_norm/{name}"] = tf.norm(learner.view.hidden_layers()[name].kernel)
        return found

    found: dict[str, tf.Tensor] = learner.replicas.run(whole_batch, batch)
    return found


def _sums(learner: Learner, has_replay: bool, batch: Batch) -> tuple[Any, ...]:
    """Over one device's rows: those of each half, each feature's activity, and each layer's."""
    batch = learner.hooks.prepare(batch)
    halves = {"fresh": 1.0 - batch.is_replayed, "replayed": batch.is_replayed}
    with tf.GradientTape(persistent=True) as tape:
        predicted = learner.objective.predict(batch)
        terms, per_step = learner.losses(batch, predicted)
        losses = {half: rows * tf.add_n(list(terms.values())) for half, rows in halves.items()}
    by_row = {name: tf.reduce_mean(values, axis=0) for name, values in per_step.items()}
    by_row |= {"age_updates": tf.cast(batch.ages, tf.float32), "rows": 1.0}
    sums = {}
    for half in halves if has_replay else ["fresh"]:
        parts = tape.gradient(losses[half], learner.policy.weights, unconnected_gradients="zero")
        sums[half] = {name: tf.reduce_sum(x * halves[half]) for name, x in by_row.items()}
        sums[half]["gradient"] = tf.concat([tf.reshape(part, [-1]) for part in parts], axis=0)
    layers = {
        name: (tf.reduce_sum(tf.abs(x), axis=0), tf.matmul(x, x, transpose_a=True))
        for name, x in learner.view.activations(batch).items()
    }
    return sums, tf.reduce_sum(tf.abs(predicted.features), axis=(0, 1)), layers


def _of_halves(sums: dict[str, Any]) -> dict[str, tf.Tensor]:
    found, directions = dict[str, tf.Tensor](), []
    for half, own in sums.items():
        rows, gradient = own.pop("rows"), own.pop("gradient")
        found |= {f"{half}/{name}": total / rows for name, total in own.items()}
        found[f"{half}/gradient_norm"] = tf.norm(gradient)
        directions.append(gradient / tf.norm(gradient))
    del found["fresh/age_updates"]
    if "replayed" in sums:
        found["gradient_agreement"] = tf.reduce_sum(directions[0] * directions[1])
    return found


def _dormant_share(activity: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.cast(activity <= _DORMANT * tf.reduce_mean(activity), tf.float32))


def _effective_rank(gram: tf.Tensor) -> tf.Tensor:
    """How many of the activations' singular values make 99% of their sum (Kumar et al. 2021)."""
    squares = tf.linalg.eigvalsh(gram)[::-1]
    values = tf.sqrt(tf.where(squares > 1e-6 * squares[0], squares, 0.0))  # The rest is rounding.
    before = tf.cumsum(values, exclusive=True)
    return tf.reduce_sum(tf.cast(before < 0.99 * tf.reduce_sum(values), tf.float32))
