"""The small, frozen settings that the parts of a run take. None of their fields is ever None.

A field has the name of its flag, which `Config` documents. A default here serves a part that is
made by hand, or a run that does not use the setting. The defaults of runs are in `presets/`.
"""

import dataclasses
from typing import Self


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    torso: str = "mlp"
    core: str = "none"
    activation: str = "relu"
    leaky_slope: float = 0.01
    bounded_first_layer: bool = False
    hidden_size: int = 64
    hidden_layers: int = 2
    filters_scale: float = 1.0
    layer_norm: bool = False
    vector_hidden_size: int = 64
    pixel_mean: float = 0.0
    pixel_std: float = 1.0
    value_torso: str = "shared"
    head_scale: float = 0.01
    log_std_rate: float = 1.0
    task_aware: str = "none"
    precision: str = "float32"
    strategy: str = "one_device"  # The precision `auto` depends on it.
    former_rules: bool = False

    def beside_images(self) -> Self:
        """Returns the settings of the mlp for the vectors of a task that also shows images."""
        size, layers = self.vector_hidden_size, max(self.hidden_layers, 2)
        return dataclasses.replace(self, torso="mlp", hidden_size=size, hidden_layers=layers)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearnerSettings:
    optimizer: str = "adam"
    learning_rate: float = 0.001
    learning_rate_schedule: str = "constant"
    epsilon: float = 1e-7
    decay: float = 0.99
    momentum: float = 0.0
    muon_step: float = 0.35
    muon_weight_decay: float = 0.025
    muon_matrices: str = "hidden"
    max_gradient_norm: float = 0.0
    policy_average: float = 0.0
    penalty_scale: float = 1.0
    statistics_frames: int = 0  # No flag: until then, the statistics of observations keep running.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActingSettings:
    seed: int
    unroll_length: int
    num_action_repeats: int
    environments_per_actor: int
    environment_timeout_seconds: float
    deterministic: bool
    num_actors: int = 1
    workers_per_actor: int = 1

    @property
    def unroll_frames(self) -> int:
        return self.unroll_length * self.num_action_repeats


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationSettings:
    evaluation_policy: str
    evaluations_per_phase: int
    max_episode_frames: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckpointSettings:
    keep: str
    checkpoint_seconds: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClusterSettings:
    strategy: str = "auto"
    batch_size: int = 0  # The rows that devices share. It is 0 for an agent of one device.
    task: int = -1
    learner_address: str = "localhost:8000"
    tls_certificate: str = ""
    tls_key: str = ""

    @property
    def has_actor_hosts(self) -> bool:
        return self.task >= 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class BufferSettings:
    """Of the replay that an off-policy agent learns from."""

    replay: str = "uniform"
    replay_capacity_frames: int = 100_000
    num_action_repeats: int = 1
    discounting: float = 0.99
    priority_exponent: float = 0.0
    importance_exponent: float = 0.0
    gan_data: str = "whole"
    best_episode: str = "none"
    goal: tuple[float, ...] = ()
    best_episode_returns: tuple[float, ...] = ()

    @property
    def capacity(self) -> int:
        """In transitions."""
        return self.replay_capacity_frames // self.num_action_repeats
