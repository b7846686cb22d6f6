"""Fixed weights and a fixed batch, on which a command line's loss terms can be compared."""

import math

import numpy as np
import tensorflow as tf

from scalable_agent_v2 import Config
from scalable_agent_v2.agents import OffPolicyAgent
from scalable_agent_v2.learning.learner import Learner
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.structs import Batch
from tests.helpers import PAIR

ROWS, LENGTH = 8, 3


def assign_noise(variables, seed, absolute=False):
    random = np.random.default_rng(seed)
    for variable in variables:
        values = random.normal(0, 1 / math.sqrt(math.prod(variable.shape[:-1]) + 3), variable.shape)
        variable.assign(np.abs(values) if absolute else values)


def fixed_unrolls(signature, rows=ROWS):
    random = np.random.default_rng(0)

    def noise(spec):
        shape = [size or rows for size in spec.shape]
        if spec.dtype.is_floating:
            return tf.constant(random.normal(size=shape), spec.dtype)
        return tf.cast(random.random(shape) > 0.7, spec.dtype)

    return tf.nest.map_structure(noise, signature)


def fixed_ages(ratio, rows=ROWS):
    replayed = round(rows * ratio)
    return tf.constant([-1] * (rows - replayed) + [3] * replayed, tf.int64)


def fixed_batch(learner, ratio, rows=ROWS):
    is_off_policy = isinstance(learner.agent, OffPolicyAgent)
    signature = learner.policy.unroll_signature(1 if is_off_policy else LENGTH, None)
    unrolls, ones = fixed_unrolls(signature, rows), tf.ones([1, rows])
    stored = {"discount": 0.5 * ones, "importance_weight": ones} if is_off_policy else {}
    seeds = tf.reshape(tf.range(2 * rows), [rows, 2])
    batch = Batch(unrolls, fixed_ages(ratio, rows), unrolls.agent_outputs.policy, seeds)
    batch = batch._replace(stored=stored | learner.objective.round_fields(batch))
    if size := max([0, *(getattr(x, "past_batch_size", 0) for x in learner.hooks.methods)]):
        past = batch._replace(ages=fixed_ages(1, rows), draw_odds=tf.ones(rows))
        batch = batch._replace(past=past.take(np.arange(size) % (rows // 2)))
    return batch


def fixed_learner(given=None, **settings):
    """Returns a learner whose weights and methods' state are fixed, with a batch and a clock."""
    sizes = {"precision": "float32", "unroll_length": LENGTH}
    sizes |= {} if settings.get("agent") in ("a2c", "ppo") else {"batch_size": ROWS}
    plan = resolve((given or Config(tasks=PAIR)).changed(**sizes | settings))
    learner = Learner(plan.agent, plan.make_policy(), plan.methods, plan.learner)
    learner.plan = plan
    fix_state(learner)
    return learner, fixed_batch(learner, plan.replay_ratio), learner.plan.clock_at(0, 0, 10**9)


def fix_state(learner):
    state = {name: list(group.values()) for name, group in learner.hooks.state.items()}
    assign_noise(learner.policy.live_variables, 1)
    assign_noise(list(learner.state.get("target", {}).values())[:-1], 2)
    assign_noise(state.get("method/teacher", ()), 3)
    assign_noise(state.get("method/ewc", ()), 5, absolute=True)
    if detector := state.get("method/absent_cloning"):  # So that about half seems absent.
        assign_noise(detector, 4)
        detector[0].assign(np.append(detector[0].numpy()[:-1], 2 / 0.3))
        detector[1].assign(0.1 * detector[1].numpy())
