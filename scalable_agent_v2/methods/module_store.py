"""--num_modules: sets of weights for one network, each with a Gaussian over first observations.

Training sees only the live module, whose weights are the network's own. Everywhere else an episode
is played by the stored module that finds its first observation likeliest. Unlike later
observations, the first does not depend on the policy, so learning cannot make a task look new.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.extension import (
    ExtendedPolicy,
    FirstObservations,
    Forward,
    PolicyExtension,
)
from scalable_agent_v2.structs import AgentOutput, Batch, Outputs, Policy, StepOutput

# Added to each variance, in the units of the network's inputs.
VARIANCE_FLOOR = 0.01
# In its place, when asking whether a vector is new: one number may be all that marks a task there.
_VECTOR_NOVELTY_FLOOR = 1e-4
_SPARE_DISTANCE = 4.0  # So that a task whose episodes all start alike still has a tolerance.


class ModuleStore(PolicyExtension):
    """A start is an episode's first observation, as a vector of the network's `num_inputs`."""

    name, only_plays = "modules", True

    def __init__(self, size: int) -> None:
        self.size = size

    def build(self, policy: ExtendedPolicy) -> None:
        def zeros(*shape: int, dtype: Any = tf.float32) -> tf.Variable:
            return tf.Variable(tf.zeros(shape, dtype), trainable=False)

        if len(policy.replaceable) < len(policy.named_weights):
            raise ConfigError("Modules need a network of Keras's layers. Choose another --method.")
        self._policy, inputs, size = policy, policy.spec.inputs, self.size
        seen = policy.inputs_of([tf.zeros([2, *each.shape], each.dtype) for each in inputs])
        floors = [_VECTOR_NOVELTY_FLOOR if x.shape.rank == 2 else VARIANCE_FLOOR for x in seen]
        self._novelty_floors = np.repeat(
            np.array(floors, np.float32), [np.size(x[0]) for x in seen]
        )
        self.num_inputs = len(self._novelty_floors)
        # Pixels, such as Doom's, and not planes of objects, such as MinAtar's.
        self.has_pixels = any(each.kind == "image" and each.scale >= 255 for each in inputs)
        self.live = zeros(dtype=tf.int64)
        self.counts = zeros(size)  # The starts that each module has been given.
        self.means, self.mean_squares = zeros(size, self.num_inputs), zeros(size, self.num_inputs)
        self.weights = {name: zeros(size, *x.shape) for name, x in policy.named_weights.items()}

    @property
    def num_used(self) -> tf.Tensor:
        """How many modules have been given a start."""
        return tf.reduce_sum(tf.cast(self.counts > 0, tf.int64))

    def starts_in(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each unroll's earliest start, [B, num_inputs], and whether it has one, [B]."""
        steps = batch.unrolls.env_outputs
        is_first = steps.is_first[:-1]  # The last step opens the next unroll.
        size = is_first.shape[1]
        rows = tf.argmax(tf.cast(is_first, tf.int32), 0, tf.int32) * size + tf.range(size)
        starts = [tf.gather(tf.reshape(x, [-1, *x.shape[2:]]), rows) for x in steps.observation]
        return self._as_vectors(starts), tf.reduce_any(is_first, axis=0)

    def likeliest(self, starts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each start's module, and its distance from there over the usual distance."""
        variances = tf.maximum(self.mean_squares - tf.square(self.means), 0.0)
        squares = tf.math.squared_difference(starts[:, None], self.means)
        widened, narrow = variances + VARIANCE_FLOOR, variances + self._novelty_floors
        surprises = tf.einsum("nkd,kd->nk", squares, 1 / widened)
        surprises += tf.reduce_sum(tf.math.log(widened), axis=1)
        chosen = tf.argmin(tf.where(self.counts > 0, surprises, tf.float32.max), axis=1)
        usual = tf.reduce_sum(variances / narrow, axis=1) + _SPARE_DISTANCE
        distances = tf.einsum("nkd,kd->nk", squares, 1 / narrow) / usual
        return chosen, tf.gather(distances, chosen, batch_dims=1)

    def add_starts(self, count: tf.Tensor, sums: tf.Tensor, squares: tf.Tensor) -> None:
        """Gives the live module `count` starts, by their sums and the sums of their squares."""
        is_live = tf.one_hot(self.live, self.size)
        self.counts.assign_add(is_live * count)
        rates = (is_live / tf.maximum(self.counts, 1.0))[:, None]
        for mean, total in ((self.means, sums), (self.mean_squares, squares)):
            mean.assign_add(rates * (total - count * mean))

    def store(self, rate: Any = 1.0) -> None:
        """Moves the live module's stored weights toward the learner's. Evaluation plays those."""
        for name, stored in self.weights.items():
            step = rate * (self._policy.named_weights[name] - tf.gather(stored, self.live))
            # By its handle, so that each replica of a strategy changes its own copy.
            tf.raw_ops.ResourceScatterAdd(resource=stored.handle, indices=self.live, updates=step)

    def load(self, module: tf.Tensor) -> None:
        """Makes a module live, and gives the learner its stored weights."""
        self.live.assign(module)
        for name, stored in self.weights.items():
            self._policy.named_weights[name].assign(tf.gather(stored, module))

    def playing_policy(self) -> Policy:
        return _ModulePlayer(self, self._policy)

    def exported_policies(self, observations: FirstObservations) -> dict[str, Policy] | None:
        """A task whose episodes all get one module needs no state to hold the choice in."""
        found = {task: {*self.choose(own).numpy().tolist()} for task, own in observations.items()}
        if any(len(modules) > 1 for modules in found.values()):
            return None
        return {task: _ModulePlayer(self, self._policy, *own) for task, own in found.items()}

    def notes(self, observations: FirstObservations) -> list[str]:
        tasks = collections.defaultdict(list)
        for task, own in observations.items():
            tasks[np.bincount(self.choose(own)).argmax()].append(task)
        shared = (sharing for sharing in tasks.values() if len(sharing) > 1)
        return [f"These tasks share one module: {', '.join(sharing)}" for sharing in shared]

    def num_stored_parameters(self) -> int:
        each = sum(stored.shape[1:].num_elements() for stored in self.weights.values())
        return int(each * max(int(self.num_used) - 1, 0))

    def choose(self, observation: Sequence[tf.Tensor]) -> tf.Tensor:
        """Returns the module for each row, if that opens an episode."""
        return tf.cast(self.likeliest(self._as_vectors(observation))[0], tf.int32)

    def forward_with(self, modules: tf.Tensor, network: Forward, steps: StepOutput) -> Outputs:
        """Calls the network with each row's module, or as it is if none has been stored."""

        def weights_of(module: tf.Tensor) -> Any:
            return tf.cond(
                self.num_used == 0,
                lambda: {name: x.read_value() for name, x in self._policy.named_weights.items()},
                lambda: {name: tf.gather(x, module) for name, x in self.weights.items()},
            )

        return network.with_weights_by_row(steps, modules, self.size, weights_of)

    def _as_vectors(self, observation: Sequence[tf.Tensor]) -> tf.Tensor:
        inputs = self._policy.inputs_of(observation)
        return tf.concat([tf.reshape(x, [-1, x.shape[1:].num_elements()]) for x in inputs], axis=1)


@dataclasses.dataclass
class _ModulePlayer:
    """Chooses a module at each episode's first step, and holds it in front of the state."""

    store: ModuleStore
    policy: ExtendedPolicy
    fixed_module: int | None = None  # If it has one, it plays every episode with that.

    def initial_state(self, batch_size: Any) -> tuple[tf.Tensor, ...]:
        held = [tf.zeros([batch_size], tf.int32)] if self.fixed_module is None else []
        return *held, *self.policy.initial_state(batch_size)

    def act(self, step: StepOutput, state: Any, seed: tf.Tensor) -> tuple[AgentOutput, Any]:
        if self.fixed_module is not None:
            return self._act(tf.fill(tf.shape(step.reward), self.fixed_module), step, state, seed)
        modules = tf.cond(
            tf.reduce_any(step.is_first),
            lambda: tf.where(step.is_first, self.store.choose(step.observation), state[0]),
            lambda: state[0],
        )
        output, rest = self._act(modules, step, state[1:], seed)
        return output, (modules, *rest)

    def _act(self, modules: tf.Tensor, step: StepOutput, state: Any, seed: Any) -> Any:
        wrap = functools.partial(self.store.forward_with, modules)
        return self.policy.act(step, state, seed, wrap)
