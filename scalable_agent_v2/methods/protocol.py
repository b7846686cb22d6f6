"""The seam between the learner and all that is done against forgetting."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, dataclass_transform

from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.methods.fields import checked_settings, setting
from scalable_agent_v2.settings.calls import Call
from scalable_agent_v2.structs import ActorOutput, Batch, Clock, HiddenLayer, Predictions, TaskMasks

if TYPE_CHECKING:
    import numpy as np
    import tensorflow as tf

__all__ = ["Learner", "Method", "ModuleStore", "Network", "setting"]

Terms = dict[str, "tf.Tensor"]
Statistics = dict[str, Any]  # Tensors, or lists of them.


class Network(Protocol):
    @property
    def weights(self) -> Sequence[tf.Variable]:
        """The trainable variables."""

    def predict(self, batch: Batch) -> Predictions: ...


class ModuleStore(Protocol):
    """Sets of weights. The learner trains the live one; in evaluation, a start chooses one.

    A start is an episode's first observation, as a vector of the network's `num_inputs` inputs.
    """

    size: int
    num_inputs: int
    has_pixels: bool  # An input is a picture, such as Doom's, and not planes, such as MinAtar's.
    live: tf.Variable  # An int64 below `size`.
    counts: tf.Variable  # [size], the starts that each has been given.

    @property
    def num_used(self) -> tf.Tensor:
        """How many have been given a start."""

    def starts_in(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each unroll's earliest start, [B, num_inputs], and whether it has one, [B]."""

    def likeliest(self, starts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each start's module, and its distance from there over the usual distance."""

    def add_starts(self, count: tf.Tensor, sums: tf.Tensor, squares: tf.Tensor) -> None:
        """Gives the live module `count` starts, by their sums and the sums of their squares."""

    def store(self, rate: Any = 1.0) -> None:
        """Moves the live module's stored weights toward the learner's. Evaluation plays those."""

    def load(self, module: tf.Tensor) -> None:
        """Makes a module live, and gives the learner its stored weights."""


class Learner(Network, Protocol):
    """What a method may use of the learner. As a `Network`, it is the one that is trained."""

    named_weights: Mapping[str, tf.Variable]  # Such as policy_head/linear/kernel.
    policy_average: float  # The rate of --policy_average, or 0.
    num_features: int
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
        """Returns a copy of the network, which is never trained. Call it in `build`."""

    def replay_rows(self, batch: Batch) -> slice:
        """Returns a batch's last rows. No row before them is replayed."""

    def reset_optimizer(self, weights: Sequence[tf.Variable], where: Any = None) -> None:
        """Makes the optimizer forget its momenta and scales for these weights, or these places."""

    def own_loss(self, batch: Batch) -> tf.Tensor:
        """Returns the learner's [T, B] loss without any method's terms, from a new forward pass."""

    def random_weights(self, seed: tf.Tensor) -> list[tf.Tensor]:
        """Draws a value for each weight, from a normal as wide as an untrained network's."""

    def hidden_layers(self) -> Mapping[str, HiddenLayer]:
        """Returns those of the built-in torsos, by name."""

    def activations(self, batch: Batch) -> Mapping[str, tf.Tensor]:
        """Returns each hidden layer's, as [N, units], from a new forward pass."""


@dataclass_transform(kw_only_default=True, eq_default=False)
class Method:
    """Its annotated fields are its settings, and each hook is optional.

    The hooks from `prepare` to `after_update` are traced once, so they are TensorFlow code.
    A run makes an instance of its own from the class and the settings.
    """

    told: ClassVar[Literal["nothing", "boundaries", "task"]] = "nothing"
    task_aware: ClassVar[Literal["heads", "masks"] | None] = None  # The network that it needs.
    num_modules: ClassVar[int] = 0  # That it needs room for, unless --num_modules is given.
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

    def penalty(self) -> Terms:
        """Returns scalar terms of the loss that depend on no batch. Each counts once."""
        return {}

    def statistics(self, batch: Batch, predicted: Predictions, clock: Clock) -> Statistics:
        """Returns sums over the batch's rows. Those of all devices are added up, in float32."""
        return {}

    def gradients(self, gradients: list[tf.Tensor], statistics: Statistics) -> list[tf.Tensor]:
        """Returns the whole batch's gradient for each of the learner's weights, before clipping."""
        return gradients

    def after_update(self, statistics: Statistics, clock: Clock) -> Terms | None:
        """May assign to its variables and to the learner's weights. Returns scalars to log."""
        return None

    def end_phase(self, clock: Clock) -> None:
        """Runs eagerly before the next phase's first update, if it is told the boundaries."""

    def replay_keys(
        self, unrolls: ActorOutput, numbers: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """Returns a key for each fresh unroll, in NumPy. The replay keeps the highest keys.

        `numbers`, [B], counts the unrolls that came before each.
        """
        return random.random(len(numbers))


def values_of(method: Any) -> dict[str, Any]:
    return {field.name: getattr(method, field.name) for field in dataclasses.fields(method)}


def short_name(kind: type[Method]) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.__name__).lower()


def name_of(kind: type[Method]) -> str:
    if kind.__module__.startswith(f"{__package__}."):
        return short_name(kind)
    return f"{kind.__module__}:{kind.__qualname__.rpartition('<locals>.')[2]}"


def has_hook(method: Method, hook: str) -> bool:
    return getattr(type(method), hook) is not getattr(Method, hook)
