"""All that the parts of a run know of it. `resolve/` makes one from the settings a user gave."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scalable_agent_v2.agents import Agent
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.methods import Method, Replay
from scalable_agent_v2.methods.extension import MakeExtension
from scalable_agent_v2.methods.loading import has_users_method
from scalable_agent_v2.settings import parts
from scalable_agent_v2.settings.schedules import Schedule
from scalable_agent_v2.storage.folder import RunFolder
from scalable_agent_v2.structs import Clock, stateless_seed

if TYPE_CHECKING:
    from scalable_agent_v2.networks import PolicyNetwork

_CLOCK_STREAM = 2**31 + 2  # Keeps these seeds apart from the actors' and the replay's.


class Origin(NamedTuple):
    """The run that this one begins from, until it has a checkpoint of its own."""

    folder: RunFolder
    checkpoint: str | None
    is_branch: bool = False  # Otherwise it takes the weights alone.
    takes_optimizer: bool = False
    takes_replay: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    agent: Agent
    network: parts.NetworkSettings
    learner: parts.LearnerSettings
    buffer: parts.BufferSettings
    acting: parts.ActingSettings
    evaluation: parts.EvaluationSettings
    checkpoints: parts.CheckpointSettings
    cluster: parts.ClusterSettings
    schedule: Schedule
    tasks: Mapping[str, Task]  # Trained or only evaluated.
    options: EnvironmentOptions
    episodes: Mapping[str, Mapping[str, int]]  # Of an evaluation, by task and by occasion.
    spec: SharedSpec
    folder: RunFolder
    methods: tuple[Method, ...]  # Not built yet. A plan for acting has only those of `extensions`.
    extensions: tuple[MakeExtension, ...]
    record: Mapping[str, Any]  # What config.json says of the run. Nothing is decided by it.
    origin: Origin | None = None
    branched_at: int = 0  # The frame that it took over from --branch_from.

    @functools.cached_property
    def task_places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.tasks)}

    @property
    def is_dense(self) -> bool:
        """Whether XLA should compile whole loops. A small dense network is bound by the number of
        its ops, which XLA fuses. A user's method may hold an op that XLA lacks.
        """
        has_vectors_alone = not self.spec.kinds & {"image", "text"} and self.network.torso == "mlp"
        return has_vectors_alone and not has_users_method(self.methods)

    @property
    def replay(self) -> Replay | None:
        return next((each for each in self.methods if isinstance(each, Replay)), None)

    @property
    def has_large_torso(self) -> bool:
        """Whether it reads images with any torso but `small`, so that its ops take long."""
        return "image" in self.spec.kinds and self.network.torso != "small"

    @property
    def replay_ratio(self) -> float:
        return self.replay.replay_ratio if self.replay else 0.0

    def make_policy(self, *, only_acts: bool = False, plays: bool = True) -> "PolicyNetwork":
        """One that `only_acts` takes the precision that suits the device that acts."""
        from scalable_agent_v2.backend import devices  # A plan is made before TensorFlow starts.

        settings = devices.as_it_acts(self.network) if only_acts else self.network
        return self.agent.make_policy(self.spec, settings, self.extensions, plays=plays)

    def learning_rate_at(self, frame: int) -> np.float32:
        left = max(0.0, 1 - frame / self.schedule.total_frames)
        is_constant = self.learner.learning_rate_schedule == "constant"
        return np.float32(self.learner.learning_rate * (1.0 if is_constant else left))

    def clock_at(self, update: int, frame: int, new_frames: int) -> Clock:
        """Expects each further update of the phase to bring `new_frames` too."""
        phase = self.schedule.phase_at(frame)
        left = math.ceil((phase.end - frame) / max(new_frames, 1))
        seed = stateless_seed(self.acting.seed, _CLOCK_STREAM, update)
        task = self.task_places[phase.tasks[0]]
        return Clock(np.int64(frame), np.int64(update), seed, np.int64(left), np.int64(task))

    def write_config(self, hardware: Mapping[str, Any] | None = None) -> None:
        facts: dict[str, Any] = {"branched_at": self.branched_at} if self.branched_at else {}
        if hardware:
            is_auto = self.network.precision == "auto"
            facts |= {"precision": hardware["precision"]} if is_auto else {}
            facts["hardware"] = {**hardware, "chose_precision": is_auto}
        self.folder.write_config({**self.record, **facts}, self.spec)
