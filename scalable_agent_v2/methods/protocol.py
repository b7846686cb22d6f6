"""The seam between the learner and all that is done against forgetting."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, dataclass_transform

from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.methods.extension import PolicyExtension
from scalable_agent_v2.methods.fields import checked_settings, setting
from scalable_agent_v2.settings.calls import Call
from scalable_agent_v2.structs import (
    ActorOutput,
    Batch,
    Clock,
    HiddenLayer,
    Predictions,
    ReplayContents,
    TaskMasks,
    Terms,
)

if TYPE_CHECKING:
    import numpy as np
    import tensorflow as tf

    from scalable_agent_v2.methods.module_store import ModuleStore

__all__ = ["Learner", "Method", "Network", "setting"]

Statistics = dict[str, Any]  # Tensors, or lists of them.


class Network(Protocol):
    extensions: dict[str, Any]  # Those of its policy, by their names.

    @property
    def weights(self) -> Sequence[tf.Variable]:
        """The trainable variables."""

    def predict(self, batch: Batch) -> Predictions:
        """Makes a new forward pass."""


class Learner(Network, Protocol):
    """What a method may use of the learner. As a `Network`, it is the one that is trained."""

    # All that the agent trains, critics included. A name is like policy_head/linear/kernel.
    named_weights: dict[str, tf.Variable]
    # The same in two groups. Actions depend on those of "policy", and not on those of "critic".
    # A shared torso is the policy's, and so is all of DQN's network.
    weight_groups: dict[str, dict[str, tf.Variable]]
    policy_average: float  # The rate of --policy_average, or 0.
    num_features: int  # The width of the encoder's output.
    num_heads: int  # The last axis of each head's weights has this many equal parts, by task.

    @property
    def task_masks(self) -> TaskMasks:
        """A method that declares `task_aware = "masks"` may assign to these."""

    @property
    def modules(self) -> ModuleStore:
        """For a method that declares `num_modules`."""

    def tasks_of(self, batch: Batch) -> tf.Tensor:
        """Returns each row's task, as `clock.task` counts them, if the network is task-aware."""

    def distribution(self, policy: tf.Tensor) -> Any:
        """Returns the TensorFlow Probability distribution of actions, for [..., P] parameters."""

    def copy_network(self) -> Network:
        """Returns a copy of the network, which is never trained. Call it in `build`.

        Its `weights` line up with the learner's.
        """

    def replay_rows(self, batch: Batch) -> slice:
        """Returns a batch's last rows. No row before them is replayed."""

    def reset_optimizer(self, weights: Sequence[tf.Variable], where: Any = None) -> None:
        """Makes the optimizer forget its momenta and scales for these weights, or these places."""

    def own_loss(self, batch: Batch) -> tf.Tensor:
        """Returns the learner's [T, B] loss without any method's terms, from a new forward pass."""

    def own_terms(self, batch: Batch) -> Terms:
        """Returns the named [T, B] terms whose sum is `own_loss`."""

    def random_weights(self, seed: tf.Tensor) -> list[tf.Tensor]:
        """Draws a value for each weight, from a normal as wide as an untrained network's."""

    def hidden_layers(self) -> Mapping[str, HiddenLayer]:
        """Returns the dense layers and convolutions of all torsos, by name.

        In a user's torso, it finds Keras's and Sonnet's layers.
        """

    def activations(self, batch: Batch) -> Mapping[str, tf.Tensor]:
        """Returns each hidden layer's, as [N, units], from a new forward pass."""


@dataclass_transform(kw_only_default=True, eq_default=False)
class Method:
    """Its annotated fields are its settings, and each hook is optional.

    The hooks from `prepare` to `after_update` are traced once, so they are TensorFlow code.
    A run makes an instance of its own from the class and the settings.
    """

    # What it knows of the schedule. With "boundaries" it gets the hooks for phases
    # and `clock.updates_left`, and with "task" also `clock.task`. Otherwise those are None.
    told: ClassVar[Literal["nothing", "boundaries", "task"]] = "nothing"
    task_aware: ClassVar[Literal["heads", "masks"] | None] = None  # The network that it needs.
    num_modules: ClassVar[int] = 0  # That it needs room for, unless --num_modules is given.
    # Whether a batch's fresh rows must have just been played. An off-policy agent's have not.
    needs_recent_data: ClassVar[bool] = False
    needs: ClassVar[tuple[type[Method], ...]] = ()  # Each is added if it was not chosen.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls) or "__post_init__" in vars(cls):
            raise TypeError(
                f"{cls.__name__} must not have a constructor. Declare its settings as annotated "
                "fields, test them in check(), and make its state in build()."
            )
        dataclasses.dataclass(init=False, repr=False, eq=False, kw_only=True)(cls)

    def __init__(self, **settings: Any) -> None:
        try:
            vars(self).update(checked_settings(type(self), settings))
        except ValueError as error:
            raise ConfigError(f"Method {name_of(type(self))}: {error}") from None

    def __str__(self) -> str:
        """As --method takes it."""
        return str(Call(name_of(type(self)), values_of(self)))

    __repr__ = __str__

    def companions(self) -> Sequence[Method]:
        """Returns further methods that are part of this one, so that it names a combination."""
        return ()

    def check(self, methods: Sequence[Method]) -> None:
        """Raises ValueError if its settings are wrong, or it cannot run among these methods."""

    def extend_policy(self) -> PolicyExtension | None:
        """Returns a new part for the policy. It is called once for each copy of the policy."""
        return None

    def build(self, learner: Learner) -> None:
        """Makes its state. Each `tf.Variable` made here is saved, under its attribute's name.

        A trainable one is also trained, on the gradient of the whole loss.
        """

    def prepare(self, batch: Batch) -> Batch:
        """Returns the batch that the network and all losses get, with the same shapes."""
        return batch

    def losses(self, batch: Batch, predicted: Predictions, terms: Terms) -> Terms:
        """Returns [T, B] terms of the loss. One that is named like one of `terms` replaces it."""
        return {}

    def past_losses(self, past: Batch, predicted: Predictions) -> Terms:
        """Returns [T, B] terms for the extra batch of earlier phases. See `Replay`."""
        return {}

    def penalty(self) -> Terms:
        """Returns scalar terms that depend on no batch. Each is added to the mean of the others."""
        return {}

    def replay_priorities(self, batch: Batch, predicted: Predictions, terms: Terms) -> tf.Tensor:
        """Returns [B] new priorities. The replay then draws each unroll in proportion to its own.

        It rates fresh unrolls as they are stored, and then each that is replayed.
        """

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        """Returns sums over the batch's rows. Those of all devices are added up, in float32."""
        return {}

    def gradients(self, gradients: list[tf.Tensor], statistics: Statistics) -> list[tf.Tensor]:
        """Returns the whole batch's gradient for each of the learner's weights, before clipping."""
        return gradients

    def frozen_weights(self, clock: Clock) -> Mapping[str, tf.Tensor]:
        """Returns boolean masks by weight. Neither the optimizer nor any method changes those."""
        return {}

    def after_update(self, statistics: Statistics, clock: Clock) -> Terms | None:
        """May assign to its variables and to the learner's weights. Returns scalars to log."""
        return None

    def updates_after_phase(self, updates: int) -> int:
        """Returns how many further updates DQN, TD3 and SAC make after a phase of so many.

        They are on the buffer alone, before the phase's last evaluation, and `clock.updates_left`
        counts them. The other agents have no buffer, and make none.
        """
        return 0

    def end_phase(self, clock: Clock) -> None:
        """Runs eagerly before the next phase's first update, if it is told the boundaries."""

    def begin_phase(self, clock: Clock) -> None:
        """Follows every method's `end_phase`, with the clock of the next phase's first update."""

    def replay_keys(
        self, unrolls: ActorOutput, numbers: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """Returns a key for each fresh unroll, in NumPy. The replay keeps the highest keys.

        `numbers`, [B], counts the unrolls that came before each.
        """
        return random.random(len(numbers))

    def replay_draw(
        self, contents: ReplayContents, count: int, random: np.random.Generator
    ) -> np.ndarray:
        """Returns the indices into `contents` of `count` unrolls to replay, in NumPy."""
        return random.integers(len(contents.numbers), size=count)

    def stored_fields(self, batch: Batch) -> Terms:
        """Returns [T, B, ...] tensors to keep with fresh unrolls. They return in `batch.stored`."""
        return {}


def values_of(method: Any) -> dict[str, Any]:
    return {field.name: getattr(method, field.name) for field in dataclasses.fields(method)}


def short_name(kind: type[Method]) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.__name__).lower()


def name_of(kind: type[Method]) -> str:
    if kind.__module__.startswith(f"{__package__}."):
        return short_name(kind)
    return f"{kind.__module__}:{kind.__qualname__.rpartition('<locals>.')[2]}"


def has_hook(method: Method | type[Method], hook: str) -> bool:
    kind = method if isinstance(method, type) else type(method)
    return getattr(kind, hook) is not getattr(Method, hook)
