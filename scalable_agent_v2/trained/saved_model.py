"""A policy on raw observations in TensorFlow's ops alone."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from scalable_agent_v2.environments import graph_encoding
from scalable_agent_v2.environments.spaces import Leaf, SharedSpec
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
        observation, mask = given["observation"], given.get("action_mask")
        inputs = graph_encoding.encode_observations(spec, task, observation, mask)
        no = tf.zeros(tf.shape(inputs[0])[:1], tf.bool)
        reward = given.get("reward", tf.cast(no, tf.float32)) * own.reward_scale
        step = StepOutput(reward, no, given.get("is_first", no), no, inputs)
        seed = tf.random.uniform([2], 0, 2**30, tf.int32)
        output, state = policy.act(step, given.get("state", ()), seed)
        results = {"action": graph_encoding.decode_actions(output.action, own.actions)}
        results["parameters"] = output.policy
        return results | {f"state_{index}": part for index, part in enumerate(state)}

    # The saved function takes its arguments by these names too.
    names = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in signature]
    act.__signature__ = inspect.Signature(names)  # type: ignore[attr-defined]
    return tf.function(act, list(signature.values()), autograph=False)


def _observation_signature(leaves: Sequence[Leaf], depth: int) -> Any:
    if len(leaves[0].path) == depth:
        return tf.TensorSpec([None, *leaves[0].raw_shape], leaves[0].raw_dtype)
    parts = {
        key: _observation_signature([x for x in leaves if x.path[depth] == key], depth + 1)
        for key in dict.fromkeys(leaf.path[depth] for leaf in leaves)
    }
    return tuple(parts.values()) if list(parts) == list(range(len(parts))) else parts
