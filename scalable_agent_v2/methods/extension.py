"""The seam for methods that change the policy itself, wherever it acts or learns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from scalable_agent_v2.structs import AgentOutput, Outputs, PhaseSoFar, Policy, StepOutput

if TYPE_CHECKING:
    import tensorflow as tf

FirstObservations = Mapping[str, Sequence[Any]]  # By task, a batch of episodes' first observations.


class Forward(Protocol):
    """The forward pass that an extension wraps. It holds any LSTM's state."""

    def __call__(self, steps: StepOutput) -> Outputs: ...

    def layer_inputs(
        self, steps: StepOutput, weights: Mapping[str, tf.Tensor]
    ) -> dict[str, tf.Tensor]:
        """Returns the input of each of the policy's `layers`, from a pass with other weights."""

    def like_layer(self, name: str, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        """Returns that layer's product or convolution, with another kernel and no bias."""

    def with_additions(self, steps: StepOutput, additions: Mapping[str, tf.Tensor]) -> Outputs:
        """Adds a tensor to each of the named layers' outputs, before its activation."""

    def with_weights_by_row(
        self,
        steps: StepOutput,
        choices: tf.Tensor,
        count: int,
        weights_of: Callable[[tf.Tensor], Mapping[str, tf.Tensor]],
    ) -> Outputs:
        """Gives each row the weights of its choice, which is an integer below `count`.

        `weights_of` takes one choice, and returns a value for some of the `replaceable` weights.
        """


class ExtendedPolicy(Policy, Protocol):
    """What an extension may use of the policy that it is part of."""

    named_weights: dict[str, tf.Variable]
    replaceable: dict[str, Any]  # Its keys name the weights that `with_weights_by_row` can replace.
    layers: dict[str, Any]  # Its keys name the dense layers and convolutions. Each has NAME/kernel.
    num_features: int
    num_heads: int
    spec: Any  # `spec.inputs` has the `kind`, `shape` and `dtype` of each part of an observation.

    def act(
        self, step: StepOutput, state: Any, seed: Any, wrap: Any = None
    ) -> tuple[AgentOutput, Any]:
        """`wrap` is a function like `PolicyExtension.forward`, for this step alone."""

    def tasks_of(self, steps: StepOutput) -> tf.Tensor:
        """Returns [B] tasks for [N, B] steps, if the network is task-aware."""

    def inputs_of(self, observation: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Returns a batch of observations as each torso gets it: scaled, and in float32."""


class PolicyExtension:
    """A part of the policy. Each copy of the policy has an instance, and each hook is optional.

    The learner, the actors, evaluation, `load_policy` and the export all run it.
    """

    name: ClassVar[str]  # Its variables are saved as policy/NAME/ATTRIBUTE. Default: the class's.
    # Whether it keeps weights of its own for playing, and has no part in training's forward pass.
    # The actors' copies then leave it out, and the learner keeps no --policy_average.
    only_plays: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def build(self, policy: ExtendedPolicy) -> None:
        """Makes its variables. The trainable ones join the learner's weights."""

    def forward(self, network: Forward, steps: StepOutput) -> Outputs:
        """Returns the outputs for [N, B] steps. It is traced, and must treat each row by itself."""
        return network(steps)

    def exploration_state(self, environments: int) -> Any:
        """Returns the first state of `exploring_tasks`. Each actor has one, which is not saved."""
        return ()

    def exploring_tasks(self, step: StepOutput, state: Any, phase: PhaseSoFar) -> tuple[Any, Any]:
        """Returns [B] tasks whose heads play this step of training, and the state. It is traced.

        The data still counts as the real task's. The method must be told the task, and have heads.
        """
        raise NotImplementedError

    @classmethod
    def explores(cls) -> bool:
        return cls.exploring_tasks is not PolicyExtension.exploring_tasks

    def playing_policy(self) -> Policy | None:
        """Returns what plays outside training in the policy's place, if that needs a state."""
        return None

    def exported_policies(self, observations: FirstObservations) -> Mapping[str, Policy] | None:
        """Returns a simpler policy for each task, if these play as `playing_policy` does."""
        return None

    def notes(self, observations: FirstObservations) -> list[str]:
        """Returns sentences for the summary and the report of a finished run."""
        return []

    def num_stored_parameters(self) -> int:
        """Returns how many weights it plays with, beyond the policy's trainable ones."""
        return 0


MakeExtension = Callable[[], PolicyExtension]
