"""The data that passes between environments, agents and the run loop."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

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


class Episode(NamedTuple):
    task: str
    raw_return: float
    frames: int
    environment: int  # Its place among its worker's environments.
    capped: bool = False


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

    def initial_state(self, batch_size: Array) -> tuple[Array, ...]: ...

    def act(self, step: StepOutput, state: Any, seed: Array) -> tuple[AgentOutput, Any]: ...


class Agent(Protocol):
    """What the run loop needs of an algorithm. It trains the `Policy` that it was given."""

    def train(self, start_frame: int) -> Generator[Progress, None, None]:
        """Learns until it is closed. The agent's state is whole at each yield."""

    def checkpoint_items(self) -> dict[str, list[Any]]:
        """Returns the variables that a resumed run needs, beside the policy's."""

    def saving(self) -> AbstractContextManager[None]:
        """Surrounds the writing of a checkpoint, so that what lies outside it keeps in step."""

    def replay_shares(self) -> dict[str, float]:
        """Returns each task's share of the replay, for logs."""

    def close(self) -> None: ...
