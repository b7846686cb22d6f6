"""The data that passes between environments, agents and the run loop."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from scalable_agent_v2.lazy import tf

Items = Mapping[str, Mapping[str, Any]]  # Groups of named variables, as a checkpoint holds them.
SUCCESS = "success_rate"
HEADS = ("policy_head/", "baseline_head/")  # How the names of their weights begin.
MODULES = "modules"  # How the names of their variables begin.
AVERAGE = "average"  # The checkpoint's group for --policy_average, with the weights' own names.
OPTIMIZER_OF = "optimizer_of_"  # Before a method's group, it names that of its own weights' slots.
Array = Any  # A NumPy array or a tensor, depending on the side of the graph.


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
    """What one update learns from: B unrolls of T steps. The replayed ones come last."""

    unrolls: ActorOutput
    ages: Array  # [B] updates since a replayed unroll was fresh; -1 for a fresh one.
    cloning_target: Array  # [T, B, P] the policy that acted, without its exploration noise.
    seeds: Array  # [B, 2] for stateless random ops, so that no row depends on its device.

    @property
    def is_replayed(self) -> Array:
        """[B], 1.0 or 0.0."""
        return tf.cast(self.ages >= 0, tf.float32)

    def select(self, rows: slice) -> "Batch":
        return self._with_rows(lambda field, axis: field[:, rows] if axis else field[rows])

    def take(self, rows: Array) -> "Batch":
        """As `select`, for a tensor of indices."""
        return self._with_rows(lambda field, axis: tf.gather(field, rows, axis=axis))

    def _with_rows(self, pick: Callable[[Array, int], Array]) -> "Batch":
        state, *by_time = self.unrolls
        steps, acted = tf.nest.map_structure(lambda field: pick(field, 1), by_time)
        unrolls = ActorOutput(tuple(pick(part, 0) for part in state), steps, acted)
        return Batch(unrolls, pick(self.ages, 0), pick(self.cloning_target, 1), pick(self.seeds, 0))


class Predictions(NamedTuple):
    """A network's outputs. The learner's own have one more step, from which it bootstraps."""

    policy: Array  # [T, B, P] logits, or a Gaussian's means and log standard deviations.
    baseline: Array  # [T, B]
    features: Array  # [T + 1, B, units], the encoder's for every observation.

    def without_bootstrap(self) -> "Predictions":
        return self._replace(policy=self.policy[:-1], baseline=self.baseline[:-1])


class HiddenLayer(NamedTuple):
    """A layer of a built-in torso. Its units lie along the last axis of both weights."""

    kernel: Any
    bias: Any
    # Each kernel that reads it, with the unit behind each place of its input axis, or -1.
    readers: Sequence[tuple[Any, Array]]


class TaskMasks(NamedTuple):
    """Task k sees a matrix's entries whose owner is at most `horizons[k]`. The rest count as 0."""

    owners: Mapping[str, Any]  # By the matrix's name, a variable of its shape. At first 0.
    horizons: Any  # A variable, [tasks]. At first the number of tasks.


class Clock(NamedTuple):
    """Where an update stands in the run. The counts are int64 scalars."""

    frames: Array  # Before this update.
    updates: Array  # Before this one.
    seed: Array  # [2], for stateless random ops. It is new in each update, and equal on all hosts.
    updates_left: Array  # In the phase, with this one. None unless the boundaries are told.
    task: Array  # Its place in the run's list of tasks. None unless the task is told.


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
    tasks: Array  # Places in the run's list of tasks. For logs alone.
    frames: Array  # Fresh frames in it.
    versions: Array  # Updates that the acting network had when it began.


class Progress(NamedTuple):
    """What an agent has done since it last yielded."""

    frames: int
    episodes: Sequence[Episode]
    metrics: Mapping[str, Array]  # Scalars.


class Policy(Protocol):
    """Acts in a batch of environments. `act` is traced, so it is TensorFlow code."""

    @property
    def variables(self) -> list[Any]: ...

    @property
    def named_variables(self) -> Mapping[str, Any]: ...

    def initial_state(self, batch_size: Array) -> tuple[Array, ...]: ...

    def act(self, step: StepOutput, state: Any, seed: Array) -> tuple[AgentOutput, Any]: ...


def played_variables(policy: Policy, items: Items) -> dict[str, Any]:
    """Returns the policy's variables, with each weight's average in its place if there is one."""
    return {**policy.named_variables, **items.get(AVERAGE, {})}


class Agent(Protocol):
    """What the run loop needs of an algorithm. It trains the `Policy` that it was given."""

    def train(self, start_frame: int) -> Generator[Progress, None, None]:
        """Learns until it is closed. The agent's state is whole at each yield."""

    def checkpoint_items(self) -> Items:
        """Returns the variables that a resumed run needs, beside the policy's."""

    def method_weights(self) -> Sequence[Any]:
        """Returns the methods' own variables that are trained with the network."""

    def saving(self) -> AbstractContextManager[None]:
        """Surrounds the writing of a checkpoint, so that what lies outside it keeps in step."""

    def copy_replay(self, folder: Path) -> None:
        """Copies what the last checkpoint needs from outside it."""

    def replay_shares(self) -> dict[str, float]:
        """Returns each task's share of the replay, for logs."""

    def close(self) -> None: ...
