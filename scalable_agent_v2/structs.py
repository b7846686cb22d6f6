"""The data that passes between environments, agents and the run loop."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from scalable_agent_v2.lazy import tf

Items = Mapping[str, Mapping[str, Any]]  # Groups of named variables, as a checkpoint holds them.
SUCCESS = "success_rate"
HEADS = ("policy_head/", "head/", "baseline_head/")  # How the names of their weights begin.
AVERAGE = "average"  # The checkpoint's group for --policy_average, with the weights' own names.
OPTIMIZER_OF = "optimizer_of_"  # Before a method's group, it names that of its own weights' slots.
OPTIMIZER_RESETS = "optimizer_resets"  # The group for `Optimizer.reset_state`.
Terms = dict[str, Any]  # Named tensors: the terms of a loss, or what is logged.
Array = Any  # A NumPy array or a tensor, depending on the side of the graph.


def prefixed(prefix: str, variables: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": variable for name, variable in variables.items()}


def stateless_seed(*stream: int) -> np.ndarray:
    """Returns a seed for TensorFlow's stateless ops, with room to count steps onto it."""
    return np.random.default_rng(list(stream)).integers(2**30, size=2, dtype=np.int32)


class StepOutput(NamedTuple):
    """What environments show after an action. Each field leads with the environments' axis."""

    reward: Array  # Paid for the action that led here.
    terminated: Array  # That action ended its episode for good: nothing is bootstrapped.
    is_first: Array  # `observation` opens an episode.
    is_last: Array  # `observation` closes one, as at a time limit. The next action is ignored.
    observation: tuple[Array, ...]  # One array for each input of the network.


class AgentOutput(NamedTuple):
    action: Array
    policy: Array  # Logits, or a Gaussian's means and log standard deviations.
    baseline: Array


class ActorOutput(NamedTuple):
    """Unrolls, time-major. `agent_outputs[t]` answers `env_outputs[t]` and leads to `[t + 1]`.

    The last of the T + 1 steps is the first of the environment's next unroll.
    """

    agent_state: tuple[Array, ...]  # [B, ...], before the first step.
    env_outputs: StepOutput  # [T + 1, B, ...]
    agent_outputs: AgentOutput  # [T, B, ...]


class Batch(NamedTuple):
    """What one update learns from: B unrolls of T steps. The replayed ones come last.

    An off-policy agent's transitions are unrolls of one step. So are PPO's rows, without an LSTM.
    """

    unrolls: ActorOutput
    ages: Array  # [B] updates since a replayed unroll was fresh; -1 for a fresh one.
    cloning_target: Array  # [T, B, P] the policy that acted, without its exploration noise.
    seeds: Array  # [B, 2] for stateless random ops, so that no row depends on its device.
    stored: Mapping[str, Array] = {}  # [T, B, ...] what `Method.stored_fields` gave each row.
    draw_odds: Array = ()  # [B] a replayed row's chance of being drawn, over a uniform draw's.
    past: Any = ()  # A `Batch` of earlier phases, for a method with a `past_batch_size`.

    @property
    def is_replayed(self) -> Array:
        """[B], 1.0 or 0.0."""
        return tf.cast(self.ages >= 0, tf.float32)

    @property
    def has_action(self) -> Array:
        """[T, B]. It is false at an episode's last observation, which is a step without loss."""
        return ~self.unrolls.env_outputs.is_last[:-1]

    def select(self, rows: slice) -> "Batch":
        """Returns some of its unrolls."""
        return self._map_rows(lambda axis, field: field[:, rows] if axis else field[rows])

    def take(self, rows: Array) -> "Batch":
        """As `select`, for a tensor of indices."""
        return self._map_rows(lambda axis, field: tf.gather(field, rows, axis=axis))

    def followed_by(self, other: "Batch") -> "Batch":
        return self._map_rows(lambda axis, *fields: tf.concat(fields, axis), other)

    def with_past(self, size: int) -> "Batch":
        """Moves its last `size` rows into `past`."""
        if not size:
            return self
        return self.select(slice(-size))._replace(past=self.select(slice(-size, None)))

    def as_single_steps(self) -> "Batch":
        """Makes each of the T × B steps an unroll of its own, for a network without a core."""
        (_, steps, acted), length = self.unrolls, self.has_action.shape[0]

        def as_one_step(field: Array) -> Array:
            return tf.reshape(field, [1, -1, *field.shape[2:]])

        def with_next_step(field: Array) -> Array:
            return tf.concat([as_one_step(field[:-1]), as_one_step(field[1:])], axis=0)

        steps = tf.nest.map_structure(with_next_step, steps)
        by_time = acted, self.cloning_target, dict(self.stored)
        acted, target, stored = tf.nest.map_structure(as_one_step, by_time)
        seeds = tf.reshape(self.seeds + tf.range(length)[:, None, None], [-1, 2])
        ages = tf.tile(self.ages, [length])
        return Batch(ActorOutput((), steps, acted), ages, target, seeds, stored)

    def _map_rows(self, function: Callable[..., Array], *others: "Batch") -> "Batch":
        """Calls `function` with the axis of each field's rows, and that field of each batch."""
        by_row, by_time = (
            tf.nest.map_structure(lambda *fields, axis=axis: function(axis, *fields), *parts)
            for axis, parts in enumerate(zip(*(x._parts() for x in (self, *others)), strict=True))
        )
        (state, ages, seeds, odds), (steps, acted, target, stored) = by_row, by_time
        return Batch(ActorOutput(state, steps, acted), ages, target, seeds, stored, odds, self.past)

    def _parts(self) -> tuple[Any, Any]:
        state, steps, acted = self.unrolls
        by_row = tuple(state), self.ages, self.seeds, self.draw_odds
        return by_row, (steps, acted, self.cloning_target, dict(self.stored))


class Predictions(NamedTuple):
    """A network's outputs. An actor-critic's own have one more step, from which it bootstraps."""

    policy: Array  # [T, B, P] logits, a Gaussian's means and log deviations, Q, or TD3's action.
    baseline: Array  # [T, B] the value, or the highest Q. It is 0 for TD3 and SAC.
    features: Array  # [T + 1, B, units], the encoder's for every observation.

    def without_bootstrap(self) -> "Predictions":
        steps = self.features.shape[0] - 1
        return self._replace(policy=self.policy[:steps], baseline=self.baseline[:steps])


class Outputs(NamedTuple):
    """What one forward pass gives for [N, B] steps."""

    policy: Array  # [N, B, P]
    baseline: Array  # [N, B]
    features: Array  # [N, B, units]
    core_state: tuple[Array, ...] = ()  # [B, ...], after the last step.


class HiddenLayer(NamedTuple):
    """A dense layer or a convolution of a torso. Its units lie along its weights' last axis."""

    kernel: Any
    bias: Any  # None if it has none.
    # The kernels that read its units. With each comes, for every place on that kernel's input axis,
    # the unit that feeds it, or -1. There are none if its units are mixed with others' on the way.
    readers: Sequence[tuple[Any, Array]]


class ReplayContents(NamedTuple):
    """What a replay holds, as NumPy arrays with an entry for each unroll."""

    numbers: Array  # How many unrolls were played before it.
    keys: Array  # As `Method.replay_keys` gave them.
    priorities: Array  # As `Method.replay_priorities` last gave them. None without that hook.
    tasks: Array  # As `Clock.task` counts them. None unless the method is told the task.


class TaskMasks(NamedTuple):
    """Task k sees a matrix's entries whose owner is at most `horizons[k]`. The rest count as 0."""

    owners: Mapping[str, Any]  # By the matrix's name, a variable of its shape. At first 0.
    horizons: Any  # A variable, [tasks]. At first the number of tasks.


class Clock(NamedTuple):
    """Where an update stands in the run. The counts are int64 scalars."""

    frames: Array = np.int64(0)  # Before this update.
    updates: Array = np.int64(0)  # Before this one.
    seed: Array = np.zeros(2, np.int32)  # For stateless ops. Each update has a new one.
    updates_left: Array = np.int64(1)  # In the phase, with this one. See `Method.told`.
    task: Array = np.int64(0)  # Its place in the run's list of tasks. See `Method.told`.


class PhaseSoFar(NamedTuple):
    """Where an unroll lies in the sequence, for `PolicyExtension.exploring_tasks`."""

    task: Array  # The number of its head, as an int32 scalar.
    is_earlier: Array  # [heads] whether each head's task was trained in an earlier phase.
    progress: Array  # From 0 to 1 over the phase.


class Episode(NamedTuple):
    task: str
    raw_return: float
    frames: int
    environment: int  # Its place among its worker's environments.
    capped: bool = False
    info: Mapping[str, float] = {}  # `SUCCESS`, and info/KEY for each of --info_keys.


class Unrolls(NamedTuple):
    """Packed unrolls on their way to the learner. Each field has a row for each unroll."""

    rows: Array  # Bytes, as `UnrollCodec` lays them out.
    tasks: Array  # Places in the run's list of tasks. The learner does not see them.
    frames: Array  # Fresh frames in it.
    versions: Array  # Updates that the acting network had when it began.


class Progress(NamedTuple):
    """What an agent has done since it last yielded."""

    frames: int
    episodes: Sequence[Episode]
    metrics: Mapping[str, Array]  # Scalars.


class Policy(Protocol):
    """Acts in a batch of environments. `act` is traced, so it is TensorFlow code."""

    def initial_state(self, batch_size: Array) -> tuple[Array, ...]: ...

    def act(self, step: StepOutput, state: Any, seed: Array) -> tuple[AgentOutput, Any]: ...
