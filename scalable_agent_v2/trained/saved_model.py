"""A policy on raw observations in TensorFlow's ops alone. It mirrors `environments.encoding`."""

import functools
import inspect
import operator
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2.environments import encoding
from scalable_agent_v2.environments.spaces import Actions, Input, Leaf, SharedSpec
from scalable_agent_v2.environments.workers.graph import with_rows
from scalable_agent_v2.errors import RunError
from scalable_agent_v2.networks import fused
from scalable_agent_v2.structs import Policy, StepOutput


def write_saved_model(
    policies: Mapping[str, Policy], variables: Sequence[Any], spec: SharedSpec, path: Path
) -> None:
    """The loaded model has `tasks[name]`, a function for each task; `act` is the first's.

    The tasks' policies share the `variables`.
    """
    model, policy = tf.Module(), next(iter(policies.values()))
    model.weights = list(variables)
    model.tasks = {task: _acting_function(policies[task], spec, task) for task in spec.tasks}
    model.act = next(iter(model.tasks.values()))
    batch_size = tf.TensorSpec([], tf.int32)
    model.initial_state = tf.function(lambda n: policy.initial_state(n), [batch_size])
    try:
        with fused.left_out():
            tf.saved_model.save(model, str(path), signatures=model.act)
    except tf.errors.OpError as error:
        raise RunError(f"Cannot write {path}: {error.message}") from None


def _acting_function(policy: Policy, spec: SharedSpec, task: str) -> Any:
    """Its arguments: the observation, a mask that `info` gives, and what an LSTM needs."""
    own, first_state = spec.tasks[task], policy.initial_state(1)
    signature = {"observation": _observation_signature(own.leaves, 0)}
    if own.mask == "info":
        signature["action_mask"] = tf.TensorSpec([None, sum(own.actions.counts)], tf.bool)
    if first_state:
        signature |= {"reward": tf.TensorSpec([None]), "is_first": tf.TensorSpec([None], tf.bool)}
        signature["state"] = with_rows(first_state, None)

    def act(*arguments: Any) -> Any:
        given = dict(zip(signature, arguments, strict=True))
        observation = given["observation"]
        inputs = tuple(
            _encode(functools.reduce(operator.getitem, leaf.path, observation), leaf, shared)
            for leaf, shared in zip(own.leaves, spec.observed, strict=True)
        )
        no = tf.zeros(tf.shape(inputs[0])[:1], tf.bool)
        if spec.task_place is not None:
            inputs += (tf.fill([tf.size(no), 1], own.number),)
        if spec.has_mask:
            mask = (
                observation["action_mask"]
                if own.mask == "observation"
                else given.get("action_mask")
            )
            inputs += (_encode_mask(mask, tf.shape(no)[0], own.actions, spec),)
        reward = given.get("reward", tf.cast(no, tf.float32)) * own.reward_scale
        step = StepOutput(reward, no, given.get("is_first", no), no, inputs)
        seed = tf.random.uniform([2], 0, 2**30, tf.int32)
        output, state = policy.act(step, given.get("state", ()), seed)
        results = {"action": _decode(output.action, own.actions), "parameters": output.policy}
        return results | {f"state_{index}": part for index, part in enumerate(state)}

    # The saved function takes its arguments by these names too.
    names = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in signature]
    act.__signature__ = inspect.Signature(names)  # type: ignore[attr-defined]
    return tf.function(act, list(signature.values()), autograph=False)


def _encode_mask(mask: Any, size: tf.Tensor, own: Actions, spec: SharedSpec) -> tf.Tensor:
    parts = [tf.ones([size, sum(own.counts)])] if mask is None else tf.nest.flatten(mask)
    flat = [tf.reshape(tf.cast(part, tf.uint8), [size, -1]) for part in parts]
    columns = encoding.mask_columns(own, spec.actions, spec.wraps_actions) % (sum(own.counts) + 2)
    appended = tf.zeros([size, 1], tf.uint8), tf.ones([size, 1], tf.uint8)
    return tf.gather(tf.concat([*flat, *appended], axis=1), columns, axis=1)


def _observation_signature(leaves: Sequence[Leaf], depth: int) -> Any:
    if len(leaves[0].path) == depth:
        return tf.TensorSpec([None, *leaves[0].raw_shape], leaves[0].raw_dtype)
    parts = {
        key: _observation_signature([x for x in leaves if x.path[depth] == key], depth + 1)
        for key in dict.fromkeys(leaf.path[depth] for leaf in leaves)
    }
    return tuple(parts.values()) if list(parts) == list(range(len(parts))) else parts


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


def _decode(chosen: tf.Tensor, actions: Actions) -> tf.Tensor:
    bounds = encoding.ActionDecoder(actions)
    chosen = tf.cast(chosen[:, None] if actions.kind == "discrete" else chosen, tf.float64)
    chosen = chosen[:, : actions.size]
    if actions.kind == "continuous":
        own = tf.clip_by_value(bounds.middle + bounds.radius * chosen, bounds.low, bounds.high)
    else:
        own = chosen % np.array(actions.counts, float) + bounds.low.astype(float)
    own = own if np.dtype(actions.dtype).kind == "f" else tf.round(own)
    return tf.reshape(tf.cast(own, actions.dtype), [-1, *actions.shape])
