"""Describes Gymnasium spaces as plain data, and finds the spec that a list of tasks can share."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from scalable_agent_v2.errors import ConfigError

MAX_WORDS = 128
MAX_OBSERVATION_SIZE = 2**26  # Numbers in one input, after one-hot coding.
MAX_ACTIONS = 2**16


@dataclasses.dataclass(frozen=True)
class Input:
    """One leaf of an observation, as the network gets it.

    kind         shape                      meaning
    image        (height, width, channels)
    vector       (size,)
    categorical  (size,)                    indices below `classes`, one-hot in the network
    text         (words,)                   hashed words, then zeros
    task         (1,)                       its number, below `classes`. It has no leaf
    mask         (logits,)                  1 for a legal action. It comes last, and has no leaf
    """

    kind: str
    shape: tuple[int, ...]
    dtype: str
    scale: float = 1.0  # The network divides by it.
    classes: int = 0
    # If it has these, they standardise a vector in place of `scale`.
    mean: tuple[float, ...] = dataclasses.field(default=(), compare=False, repr=False)
    std: tuple[float, ...] = dataclasses.field(default=(), compare=False, repr=False)
    # Which numbers they change. If it has this, they are only where running statistics start.
    standardized: tuple[bool, ...] = dataclasses.field(default=(), compare=False, repr=False)


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One leaf of a task's own observation."""

    path: tuple[str | int, ...]
    raw_shape: tuple[int, ...]
    raw_dtype: str
    input: Input  # What it would be if the task were alone.
    axes: tuple[int, ...] = ()  # An image's axes, in the order height, width, channels.
    start: tuple[int, ...] = ()  # A categorical's lowest values.
    # A vector in other units than the first task's is multiplied, and then shifted.
    factors: tuple[float, ...] = ()
    shifts: tuple[float, ...] = ()


@dataclasses.dataclass(frozen=True)
class Actions:
    kind: str  # discrete, multi_discrete or continuous
    shape: tuple[int, ...]
    dtype: str
    counts: tuple[int, ...] = ()
    low: tuple[float | None, ...] = ()  # None is unbounded. For discrete kinds, the lowest values.
    high: tuple[float | None, ...] = ()

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))


@dataclasses.dataclass(frozen=True)
class TaskSpec:
    leaves: tuple[Leaf, ...]
    actions: Actions
    description: str
    mask: str = ""  # Where it gives its action_mask: observation or info.
    definition: str = ""  # What its name stands for, if that is a short name.
    number: int = 0  # What a task-aware network is told.
    reward_scale: float = 1.0  # For learning. Reported returns stay raw.
    attributes: tuple[str, ...] = ()  # Of its settings, those set after its constructor has run.

    def in_units_of(self, other: "TaskSpec") -> "TaskSpec":
        """Takes over the scales that were measured for the same task before."""
        pairs = zip(self.leaves, other.leaves, strict=True)
        leaves = (dataclasses.replace(x, factors=y.factors, shifts=y.shifts) for x, y in pairs)
        return dataclasses.replace(self, leaves=tuple(leaves), reward_scale=other.reward_scale)


@dataclasses.dataclass(frozen=True)
class SharedSpec:
    """What one network sees and does in every task of a run."""

    inputs: tuple[Input, ...]
    actions: Actions
    tasks: Mapping[str, TaskSpec]
    wraps_actions: bool = False  # An action that a task lacks is one of its own, and not masked.

    @property
    def network_view(self) -> tuple[tuple[Input, ...], Actions]:
        return self.inputs, self.actions

    @property
    def kinds(self) -> set[str]:
        """Of its inputs."""
        return {each.kind for each in self.inputs}

    @property
    def has_wide_ends(self) -> bool:
        """Whether the network has a word embedding, or a head of 16 outputs or more."""
        outputs = sum(self.actions.counts) or self.actions.size
        return outputs >= 16 or any(each.kind == "text" for each in self.inputs)

    @property
    def has_mask(self) -> bool:
        return self.inputs[-1].kind == "mask"

    @functools.cached_property
    def observed(self) -> tuple[Input, ...]:
        """The inputs that a task's leaves fill."""
        return tuple(each for each in self.inputs if each.kind not in ("task", "mask"))

    @functools.cached_property
    def task_place(self) -> int | None:
        """Where among the inputs a task-aware network finds the task."""
        return next((i for i, each in enumerate(self.inputs) if each.kind == "task"), None)

    def with_task_input(self, numbers: Mapping[str, int]) -> "SharedSpec":
        task = Input("task", (1,), "int32", classes=max(numbers.values()) + 1)
        place = len(self.observed)
        tasks = {x: dataclasses.replace(own, number=numbers[x]) for x, own in self.tasks.items()}
        inputs = (*self.inputs[:place], task, *self.inputs[place:])
        return dataclasses.replace(self, inputs=inputs, tasks=tasks)

    @property
    def sizes(self) -> object:
        """What the shapes of the network's weights depend on."""
        return [(each.shape, each.classes) for each in self.observed], self.actions

    @classmethod
    def of(cls, observations: spaces.Space[Any], actions: spaces.Space[Any]) -> "SharedSpec":
        """Returns the spec of one task with these Gymnasium spaces."""
        return share({"task": describe(observations, actions)}, None, None)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "SharedSpec":
        """Reverses `dataclasses.asdict` and a trip through JSON."""

        def build(kind: Any, fields: Mapping[str, Any], **parts: Any) -> Any:
            plain = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
            return kind(**{**plain, **parts})

        def task(fields: Mapping[str, Any]) -> TaskSpec:
            leaves = [build(Leaf, f, input=build(Input, f["input"])) for f in fields["leaves"]]
            actions = build(Actions, fields["actions"])
            own: TaskSpec = build(TaskSpec, fields, leaves=tuple(leaves), actions=actions)
            return own

        inputs = tuple(build(Input, fields) for fields in stored["inputs"])
        tasks = {name: task(fields) for name, fields in stored["tasks"].items()}
        return cls(inputs, build(Actions, stored["actions"]), tasks, stored["wraps_actions"])


def describe(observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> TaskSpec:
    leaves = tuple(_leaves(observation_space, ()))
    if not leaves:
        raise ConfigError(f"its observations, {observation_space}, are empty.")
    description = f"observations {observation_space}, actions {action_space}"
    return TaskSpec(leaves, _actions(action_space), description)


def _leaves(space: spaces.Space[Any], path: tuple[str | int, ...]) -> Iterator[Leaf]:
    shape = tuple(map(int, space.shape or ()))
    flat = (int(np.prod(shape)),)
    if isinstance(space, spaces.Dict):
        for key in sorted(space, key=str):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space):
            yield from _leaves(part, (*path, index))
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        categorical = Input("categorical", flat, "int32", classes=int(np.max(counts)))
        yield Leaf(
            path, shape, str(space.dtype), categorical, start=tuple(np.ravel(space.start).tolist())
        )
    elif isinstance(space, spaces.MultiBinary):
        yield Leaf(path, shape, str(space.dtype), Input("vector", flat, "uint8"))
    elif isinstance(space, spaces.Text):
        words = min(MAX_WORDS, max(1, (space.max_length + 1) // 2))
        yield Leaf(path, (), "string", Input("text", (words,), "int32"))
    elif isinstance(space, spaces.Box):
        yield _box_leaf(space, path, shape)
    else:
        raise ConfigError(
            f"it observes {space}. Wrap it so that it shows Box, Discrete, MultiDiscrete, "
            "MultiBinary or Text spaces, or a Dict or Tuple of them."
        )


def _box_leaf(space: spaces.Box, path: tuple[str | int, ...], shape: tuple[int, ...]) -> Leaf:
    is_bytes = space.dtype in (np.uint8, np.bool_)
    dtype = "uint8" if is_bytes else "float32"
    highest = float(np.max(space.high, initial=1))
    is_pixels = bool(np.all(space.low == 0)) and highest in (255, 65535)
    scale = highest if is_bytes or is_pixels else 1.0
    axes = _image_axes(shape)
    if not axes:
        return Leaf(
            path, shape, str(space.dtype), Input("vector", (int(np.prod(shape)),), dtype, scale)
        )
    height, width, *channels = (shape[axis] for axis in axes)
    image = Input("image", (height, width, int(np.prod(channels))), dtype, scale)
    return Leaf(path, shape, str(space.dtype), image, axes)


def _image_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the axes of height, width and channels, or nothing if this is no image."""
    axes: tuple[int, ...] = ()
    if len(shape) == 2 and min(shape) >= 16:
        axes = (0, 1)
    elif len(shape) in (3, 4):  # A fourth axis, in front, is a stack of frames.
        first, middle, last = shape[-3:]
        channels_first = first != middle and (middle == last or first < last)
        order = (1, 2, 0) if channels_first else (0, 1, 2)
        axes = order if len(shape) == 3 else (order[0] + 1, order[1] + 1, 0, order[2] + 1)
    return axes if axes and min(shape[axes[0]], shape[axes[1]]) >= 3 else ()


def _actions(space: spaces.Space[Any]) -> Actions:
    shape, dtype = tuple(map(int, space.shape or ())), str(space.dtype)
    if isinstance(space, spaces.Discrete):
        return Actions("discrete", shape, dtype, (int(space.n),), (int(space.start),))
    if isinstance(space, spaces.MultiDiscrete):
        counts, starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
        return Actions("multi_discrete", shape, dtype, tuple(counts), tuple(starts))
    if isinstance(space, spaces.MultiBinary):
        size = int(np.prod(shape))
        return Actions("multi_discrete", shape, dtype, (2,) * size, (0,) * size)
    if isinstance(space, spaces.Box):
        # Some environments write the largest float where they mean no bound.
        low, high = (
            tuple(float(x) if abs(float(x)) < 1e18 else None for x in bound.ravel())
            for bound in (space.low, space.high)
        )
        return Actions("continuous", shape, dtype, (), low, high)
    raise ConfigError(
        f"it acts in {space}. Wrap it so that its actions are Discrete, MultiDiscrete, "
        "MultiBinary or Box."
    )


def share(
    tasks: Mapping[str, TaskSpec],
    height: int | None,
    width: int | None,
    images_like: SharedSpec | None = None,
    *,
    wraps_actions: bool = False,
) -> SharedSpec:
    """Pads channels, vectors and actions to the largest, and gives images one size."""
    (first_name, first), *others = tasks.items()
    for name, task in others:
        if _outline(task) != _outline(first):
            raise ConfigError(
                f"{first_name} and {name} cannot share a network. Their observations need the "
                "same keys and kinds, and their actions the same kind; sizes may differ.\n"
                f"  {first_name}: {first.description}\n  {name}: {task.description}"
            )
    columns = zip(*(task.leaves for task in tasks.values()), strict=True)
    inputs = tuple(_widest([leaf.input for leaf in leaves], height, width) for leaves in columns)
    if images_like is not None:
        inputs = tuple(
            _widest([own], *like.shape[:2]) if own.kind == "image" else own
            for own, like in zip(inputs, images_like.observed, strict=True)
        )
    actions = _widest_actions([task.actions for task in tasks.values()])
    if any(np.prod(each.shape) * max(each.classes, 1) > MAX_OBSERVATION_SIZE for each in inputs):
        raise ConfigError(f"An observation has over {MAX_OBSERVATION_SIZE:,} numbers; shrink it.")
    if max(actions.size, sum(actions.counts)) > MAX_ACTIONS:
        raise ConfigError(f"There are over {MAX_ACTIONS:,} actions; wrap the task to have fewer.")
    lacks_actions = any(task.actions.counts != actions.counts for task in tasks.values())
    if any(task.mask for task in tasks.values()) or (lacks_actions and not wraps_actions):
        inputs += (Input("mask", (sum(actions.counts),), "uint8"),)
    return SharedSpec(inputs, actions, dict(tasks), wraps_actions)


def _outline(task: TaskSpec) -> object:
    return [(leaf.path, leaf.input.kind) for leaf in task.leaves], task.actions.kind


def _widest(inputs: list[Input], height: int | None, width: int | None) -> Input:
    shape = tuple(max(sizes) for sizes in zip(*(each.shape for each in inputs), strict=True))
    if inputs[0].kind == "image":
        shape = (height or shape[0], width or shape[1], shape[2])
    classes = max(each.classes for each in inputs)
    if len({(each.dtype, each.scale) for each in inputs}) > 1:
        return Input(inputs[0].kind, shape, "float32")  # Each task is then scaled as it is encoded.
    return dataclasses.replace(inputs[0], shape=shape, classes=classes)


def _widest_actions(actions: list[Actions]) -> Actions:
    kind, size = actions[0].kind, max(each.size for each in actions)
    if kind == "continuous":
        if any(None in (*each.low, *each.high) for each in actions):
            return Actions(kind, (size,), "float32")
        return Actions(kind, (size,), "float32", (), (-1.0,) * size, (1.0,) * size)
    counts = tuple(max(each.counts[i] for each in actions if i < each.size) for i in range(size))
    return Actions(kind, () if kind == "discrete" else (size,), "int32", counts)
