"""Names variables by the attributes that lead to them. Checkpoints store these names.

Keras's own names count the layers that a process has made, so they differ from run to run.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

NamedVariables = dict[str, tf.Variable]


def name_variables(
    root: Any, variables: Sequence[tf.Variable], weights: Mapping[str, tf.Variable] | None = None
) -> NamedVariables:
    """Keeps their order. A list with an entry like each of `weights` takes on their names."""
    paths: dict[int, str] = {}
    for path, variable in paths_in(root, weights or {}):
        paths.setdefault(id(variable), path)
    named: NamedVariables = {}
    for index, variable in enumerate(variables):
        path = paths.get(id(variable), "")
        named[path if path and path not in named else f"unnamed/{index}"] = variable
    return named


def built_variables(
    owner: Any,
    build: Callable[[], None],
    weights: Mapping[str, tf.Variable],
    foreign: Iterable[tf.Variable],
) -> NamedVariables:
    """Calls `build`, and names each variable that it makes or that `owner` then holds.

    `foreign` variables are saved elsewhere. `weights` are as for `name_variables`.
    """
    with variables_made() as made:
        build()
    held = [variable for _, variable in paths_in(vars(owner), weights)]
    foreign_ids = set(map(id, foreign))
    own = {id(x): x for x in (*held, *made) if id(x) not in foreign_ids}
    return name_variables(vars(owner), list(own.values()), weights)


@contextlib.contextmanager
def variables_made() -> Iterator[list[tf.Variable]]:
    made: list[tf.Variable] = []

    def note(create: Any, **options: Any) -> tf.Variable:
        made.append(create(**options))
        return made[-1]

    with tf.variable_creator_scope(note):
        yield made


def paths_in(root: Any, weights: Mapping[str, tf.Variable]) -> Iterator[tuple[str, tf.Variable]]:
    seen: dict[int, Any] = {}  # It holds the objects too, so that no id is used twice.

    def walk(node: Any, path: tuple[str, ...]) -> Iterator[tuple[str, tf.Variable]]:
        if isinstance(node, tf.Variable | keras.Variable):
            yield "/".join(path), node if isinstance(node, tf.Variable) else node.value
        elif id(node) not in seen:
            seen[id(node)] = node
            for key, child in _children(node, weights).items():
                yield from walk(child, (*path, str(key)))

    return walk(root, ())


def declare(weight: keras.Variable) -> None:
    """Keras notes that a weight is frozen or constrained on its own object, not on TensorFlow's."""
    weight.value.declaration = weight


def trainable(variables: Mapping[str, tf.Variable]) -> NamedVariables:
    return {name: x for name, x in variables.items() if getattr(x, "declaration", x).trainable}


def constraint_of(variable: tf.Variable) -> Callable[[tf.Tensor], tf.Tensor] | None:
    constraint: Callable[[tf.Tensor], tf.Tensor] | None
    constraint = getattr(variable, "declaration", variable).constraint
    return constraint


def _children(node: Any, weights: Mapping[str, tf.Variable]) -> Mapping[Any, Any]:
    if isinstance(node, Mapping):
        return node
    if isinstance(node, list | tuple):
        shapes = [getattr(each, "shape", None) for each in node]
        is_aligned = bool(weights) and shapes == [each.shape for each in weights.values()]
        return dict(zip(weights, node, strict=True) if is_aligned else enumerate(node))
    if isinstance(node, keras.Sequential | keras.Function):  # These hold layers in no attribute.
        return dict(enumerate(layer for layer in node.layers if layer.weights))
    if isinstance(node, keras.Layer | tf.Module):
        hidden = _bookkeeping() if isinstance(node, keras.Layer) else ()
        own = {k: x for k, x in vars(node).items() if k not in hidden and k[:6] != "_self_"}
        return {key.lstrip("_"): value for key, value in own.items()}
    return getattr(node, "named_variables", {})


@functools.cache
def _bookkeeping() -> set[str]:
    return set(vars(keras.Layer(name="blank")))
