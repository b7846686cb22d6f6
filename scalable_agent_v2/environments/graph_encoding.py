"""What `encoding` does, in TensorFlow's ops alone."""

import functools
import operator
from typing import Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2.environments import encoding
from scalable_agent_v2.environments.spaces import Actions, Input, Leaf, SharedSpec


def encode_observations(
    spec: SharedSpec, task: str, observation: Any, mask: Any = None
) -> tuple[tf.Tensor, ...]:
    """Takes a batch of the task's own observations, and any mask that its `info` gives."""
    own = spec.tasks[task]
    inputs = tuple(
        _encode(functools.reduce(operator.getitem, leaf.path, observation), leaf, shared)
        for leaf, shared in zip(own.leaves, spec.observed, strict=True)
    )
    size = tf.shape(inputs[0])[0]
    if spec.task_place is not None:
        inputs += (tf.fill([size, 1], own.number),)
    if spec.has_mask:
        mask = observation["action_mask"] if own.mask == "observation" else mask
        inputs += (_encode_mask(mask, size, own.actions, spec),)
    return inputs


def _encode_mask(mask: Any, size: tf.Tensor, own: Actions, spec: SharedSpec) -> tf.Tensor:
    parts = [tf.ones([size, sum(own.counts)])] if mask is None else tf.nest.flatten(mask)
    flat = [tf.reshape(tf.cast(part, tf.uint8), [size, -1]) for part in parts]
    columns = encoding.mask_columns(own, spec.actions, spec.wraps_actions) % (sum(own.counts) + 2)
    appended = tf.zeros([size, 1], tf.uint8), tf.ones([size, 1], tf.uint8)
    return tf.gather(tf.concat([*flat, *appended], axis=1), columns, axis=1)


def _encode(raw: tf.Tensor, leaf: Leaf, shared: Input) -> tf.Tensor:
    if shared.kind == "text":
        return _hash_words(raw, shared.shape[0])
    values = tf.transpose(raw, [0, *(axis + 1 for axis in leaf.axes)]) if leaf.axes else raw
    values = tf.reshape(tf.cast(values, shared.dtype), [-1, *leaf.input.shape])
    for axis in (1, 2) if leaf.axes else ():
        nearest = encoding.nearest_pixels(values.shape[axis], shared.shape[axis - 1])
        values = tf.gather(values, nearest, axis=axis)
    if shared.kind == "categorical":
        values -= leaf.start
    elif shared.scale != leaf.input.scale:
        values /= leaf.input.scale
    if leaf.factors:
        factors, shifts = np.array(leaf.factors), np.array(leaf.shifts)
        values = tf.cast(tf.cast(values, tf.float64) * factors + shifts, shared.dtype)
    padding = [[0, 0]] * len(shared.shape) + [[0, shared.shape[-1] - values.shape[-1]]]
    return tf.pad(values, padding)


def _hash_words(sentences: tf.Tensor, length: int) -> tf.Tensor:
    words = tf.strings.split(sentences).to_tensor(shape=[None, length])
    sizes = tf.strings.length(words)
    longest = tf.maximum(tf.reduce_max(sizes), 1)
    letters = tf.cast(tf.io.decode_raw(words, tf.uint8, fixed_length=longest), tf.int64)

    def add_letter(total: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
        longer = (total * encoding.HASH_BASE + letters[..., index]) % encoding.HASH_MODULUS
        return tf.ensure_shape(tf.where(index < sizes, longer, total), total.shape)

    hashes = tf.foldl(add_letter, tf.range(longest), tf.zeros_like(sizes, tf.int64))
    return tf.cast(tf.where(sizes > 0, hashes % encoding.WORD_BUCKETS + 1, 0), tf.int32)


def decode_actions(chosen: tf.Tensor, actions: Actions) -> tf.Tensor:
    bounds = encoding.ActionDecoder(actions)
    chosen = tf.cast(chosen[:, None] if actions.kind == "discrete" else chosen, tf.float64)
    chosen = chosen[:, : actions.size]
    if actions.kind == "continuous":
        own = tf.clip_by_value(bounds.middle + bounds.radius * chosen, bounds.low, bounds.high)
    else:
        own = chosen % np.array(actions.counts, float) + bounds.low.astype(float)
    own = own if np.dtype(actions.dtype).kind == "f" else tf.round(own)
    return tf.reshape(tf.cast(own, actions.dtype), [-1, *actions.shape])
