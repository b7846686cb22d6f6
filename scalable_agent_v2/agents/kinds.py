"""What an agent declares, and the three ways in which agents collect their data."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

from scalable_agent_v2 import losses, networks
from scalable_agent_v2.settings.parts import NetworkSettings
from scalable_agent_v2.structs import AgentOutput, StepOutput

if TYPE_CHECKING:
    import tensorflow as tf

    from scalable_agent_v2.agents.objective import Objective
    from scalable_agent_v2.environments.spaces import SharedSpec
    from scalable_agent_v2.methods.extension import MakeExtension

Presets = tuple[str | Path, ...]


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Agent:
    """Its annotated fields are its settings. A flag of the same name sets each."""

    discounting: float = 0.99
    reward_scale: float = 1.0
    reward_clipping: str = "none"

    objective: ClassVar[type[Objective[Any]]]
    trainer: ClassVar[str]  # The class that runs its loop. It is named, since it loads TensorFlow.
    presets: ClassVar[Presets] = ()  # Files in `presets/`, or paths.
    # The flags that it takes beside its fields, of those that only some agents take.
    further_flags: ClassVar[str] = "value_torso log_std_rate num_modules"

    actions: ClassVar[str] = "of any kind"  # What `can_play` needs, in words.
    is_stochastic: ClassVar[bool] = True
    can_have_lstm: ClassVar[bool] = True
    learns_from_old_data: ClassVar[bool] = False  # So a method may replay unrolls in its batches.
    has_recent_data: ClassVar[bool] = True  # A batch's fresh rows have just been played.
    has_actors: ClassVar[bool] = False  # They play beside the learner, which can use many hosts.
    strategies: ClassVar[tuple[str, ...]] = ()  # Of --strategy, beside auto and one_device.
    method_on_sequences: ClassVar[str] = "none"  # The default of --method there.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def can_play(cls, spec: SharedSpec) -> bool:
        return True

    @classmethod
    def has_mlp_beside_torso(cls, spec: SharedSpec) -> bool:
        """Whether --vector_hidden_size shapes one of its networks."""
        return "image" in spec.kinds and bool(spec.kinds & {"vector", "categorical"})

    @classmethod
    def standardizes_every_input(cls, spec: SharedSpec) -> bool:
        """Otherwise --normalize_observations leaves alone the numbers of an ordinary size."""
        return False

    @property
    def starts_anew_in_each_phase(self) -> bool:
        """If so, `explore`'s frame counts from each phase's start, and so does any warm-up."""
        return False

    def make_network(self, settings: NetworkSettings, spec: SharedSpec) -> networks.Network:
        return networks.ActorCritic(settings, spec)

    def make_policy(
        self,
        spec: SharedSpec,
        settings: NetworkSettings = NetworkSettings(),  # noqa: B008
        extensions: Sequence[MakeExtension] = (),
        *,
        plays: bool = True,
    ) -> networks.PolicyNetwork:
        make_network = functools.partial(self.make_network, settings, spec)
        return networks.PolicyNetwork(make_network, extensions, plays=plays)

    def loss_scale(self, num_samples: int) -> float:
        """Multiplies the whole loss, which is a mean over samples plus the penalties."""
        return 1.0

    def learned_rewards(self, rewards: tf.Tensor) -> tf.Tensor:
        return losses.clip_rewards(rewards * self.reward_scale, self.reward_clipping)

    def exploration_state(self, policy: networks.PolicyNetwork, batch_size: int) -> Any:
        return policy.initial_state(batch_size)

    def explore(
        self, policy: networks.PolicyNetwork, step: StepOutput, state: Any, seed: Any, frame: Any
    ) -> tuple[AgentOutput, Any]:
        """Acts during training, for an agent without actors. It is traced."""
        return policy.act(step, state, seed)


class ActorLearnerAgent(Agent):
    """Actors play with slightly old weights, and the learner takes their unrolls in batches."""

    batch_size: int = 16
    actor_update_period: int = 1
    boredom_noise: float = 0.0

    trainer = "scalable_agent_v2.training.impala.trainer:ActorLearnerTrainer"
    further_flags = f"{Agent.further_flags} num_actors job_name task learner_address"
    further_flags += " tls_certificate tls_key"
    learns_from_old_data = has_actors = True
    strategies = ("mirrored", "multi_worker", "tpu")


class OnPolicyAgent(Agent):
    """Every environment plays one unroll. The agent learns from that round, and drops it."""

    trainer = "scalable_agent_v2.training.on_policy:OnPolicyTrainer"
    presets: ClassVar[Presets] = ("on_policy.toml",)
    # Whether a minibatch is single steps from all over the round, if the network has no LSTM.
    # Otherwise it is some environments' whole unrolls.
    shuffles_steps: ClassVar[bool] = False

    @property
    def epochs_and_minibatches(self) -> tuple[int, int]:
        """Of each round."""
        return 1, 1


class OffPolicyAgent(Agent):
    """It stores n-step transitions in the buffer that --replay names, and learns from samples."""

    batch_size: int = 64
    n_step: int = 1
    updates_per_step: float = 1.0
    warmup_frames: int = 1000

    trainer = "scalable_agent_v2.training.off_policy:OffPolicyTrainer"
    presets: ClassVar[Presets] = ("off_policy.toml", "buffers.toml")
    further_flags = """
        replay replay_capacity_frames priority_exponent importance_exponent
        gan_data best_episode goal best_episode_returns
    """
    learns_from_old_data, strategies = True, ("mirrored",)
    is_stochastic = can_have_lstm = has_recent_data = False


class ContinuousAgent(OffPolicyAgent):
    """An off-policy agent whose critics take a bounded, continuous action as an input."""

    actions = "Box, with finite bounds"

    @classmethod
    def can_play(cls, spec: SharedSpec) -> bool:
        return spec.actions.kind == "continuous" and bool(spec.actions.high)

    @classmethod
    def has_mlp_beside_torso(cls, spec: SharedSpec) -> bool:
        return bool(spec.kinds & {"image", "text"})  # The critics take the action in one.
