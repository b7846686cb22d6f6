"""Calls the hooks of a run's methods in their order, and checks what each returns."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2.errors import MethodError
from scalable_agent_v2.methods.faults import fault
from scalable_agent_v2.methods.loading import copy_of
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, has_hook, short_name
from scalable_agent_v2.networks import naming
from scalable_agent_v2.structs import ActorOutput, Batch, Clock, Predictions, ReplayContents, Terms

_OF_THE_LOG = {"kind", "frames", "seconds", "episode_returns", "replay_shares", "episode_infos"}
_OF_THE_LOG |= {"policy_lag", "frames_per_second", "learning_rate", "total_loss", "gradient_norm"}
_OF_THE_LOG |= {"frames_in_episodes", "returns_by_frames"}
_LEFT_NAN = "it left NaN or infinity in the learner's weights, or NaN in its own variables."


class Hooks:
    def __init__(
        self, methods: Sequence[Method], learner: Learner, *, is_replicated: bool = False
    ) -> None:
        """Builds a copy of each method. With a strategy, call it in the strategy's scope."""
        self.methods, self._learner = list(map(copy_of, methods)), learner
        self._is_replicated = is_replicated
        self.authors: dict[str, tuple[Method, str]] = {}  # Of each term, with its hook.
        self.state = {_group(method): self._build(method) for method in self.methods}

    def prepare(self, batch: Batch) -> Batch:
        for method in self.having("prepare"):
            with self._calling(method, "prepare"):
                batch = _like(batch, method.prepare(batch), "the batch")
        return batch

    def losses(self, batch: Batch, predicted: Predictions, terms: Terms) -> Terms:
        """Returns the learner's [T, B] terms and the methods'."""
        for method in self.having("losses"):
            with self._calling(method, "losses"):
                returned = method.losses(batch, predicted, dict(terms))
                own = _named(returned, predicted.baseline.shape, taken=())
            changed = [name for name, term in own.items() if term is not terms.get(name)]
            self.authors |= dict.fromkeys(changed, (method, "losses"))
            terms = terms | own
        return terms

    def past_losses(self, past: Batch, predicted: Predictions, taken: Terms) -> Terms:
        terms: Terms = {}
        for method in self.having("past_losses"):
            with self._calling(method, "past_losses"):
                returned = method.past_losses(past, predicted)
                own = _named(returned, predicted.baseline.shape, {*taken, *terms})
            self.authors |= dict.fromkeys(own, (method, "past_losses"))
            terms |= own
        return terms

    def penalties(self, taken: Mapping[str, Any]) -> Terms:
        terms: Terms = {}
        for method in self.having("penalty"):
            with self._calling(method, "penalty"):
                own = _named(method.penalty(), [], {*taken, *terms})
            self.authors |= dict.fromkeys(own, (method, "penalty"))
            terms |= own
        return terms

    def priorities(self, batch: Batch, predicted: Predictions, terms: Terms) -> tf.Tensor:
        (method,) = self.having("replay_priorities")
        with self._calling(method, "replay_priorities"):
            returned = method.replay_priorities(batch, predicted, dict(terms))
            return _like(tf.zeros(batch.ages.shape), returned, "a priority for each row")

    def stored_fields(self, batch: Batch) -> Terms:
        """Returns `batch.stored` with the methods' fields."""
        fields, shape = dict(batch.stored), batch.has_action.shape
        for method in self.having("stored_fields"):
            with self._calling(method, "stored_fields"):
                for name, field in _dictionary(method.stored_fields(batch)).items():
                    if name in fields:
                        raise _Wrong(f"a batch already has {name!r}. Choose another name.")
                    fields[name] = field = tf.stop_gradient(field)
                    if not field.shape.is_fully_defined() or field.shape[:2] != shape:
                        raise _Wrong(f"{name!r} has shape {field.shape}; begin it with {shape}.")
        return fields

    def frozen_weights(self, clock: Clock) -> Terms:
        masks, weights = Terms(), self._learner.named_weights
        for method in self.having("frozen_weights"):
            with self._calling(method, "frozen_weights"):
                own = _dictionary(method.frozen_weights(_visible_part(clock, method)))
                for name, mask in own.items():
                    masks[name] = masks.get(name, tf.zeros(weights[name].shape, tf.bool)) | mask
        return masks

    def statistics(
        self, batch: Batch, predicted: Predictions, clock: Clock
    ) -> dict[str, Statistics]:
        found: dict[str, Statistics] = {_group(method): {} for method in self.methods}
        for method in self.having("statistics"):
            with self._calling(method, "statistics"):
                own = _dictionary(method.statistics(batch, predicted, _visible_part(clock, method)))
                # Devices add up all of them in one message, which has one type.
                found[_group(method)] = tf.nest.map_structure(lambda x: tf.cast(x, tf.float32), own)
        return found

    def gradients(
        self, gradients: list[tf.Tensor], statistics: Mapping[str, Statistics]
    ) -> list[tf.Tensor]:
        for method in self.having("gradients"):
            with self._calling(method, "gradients"):
                returned = method.gradients(list(gradients), statistics[_group(method)])
                returned = list(returned) if isinstance(returned, tuple) else returned
                gradients = _like(gradients, returned, "the list of gradients")
        return gradients

    def after_update(
        self, statistics: Mapping[str, Statistics], clock: Clock, taken: Mapping[str, Any]
    ) -> tuple[Terms, Terms]:
        """Returns what the methods log, and what `verify` takes."""
        logged: Terms = {}
        soundness: Terms = {}
        for method in self.having("after_update"):
            with self._calling(method, "after_update"):
                own = method.after_update(statistics[_group(method)], _visible_part(clock, method))
                logged |= _named({} if own is None else own, [], {*taken, *logged})
                soundness[_group(method)] = self._soundness(method)
        return logged, soundness

    def verify(self, soundness: Terms) -> None:
        """Call it outside XLA, which cannot raise."""
        for group, number in soundness.items():
            tf.debugging.check_numerics(number, f"{group}: {_LEFT_NAN}")

    def updates_after_phase(self, updates: int) -> int:
        """Returns the most that any method asks for."""
        most = 0
        for method in self.having("updates_after_phase"):
            with self._calling(method, "updates_after_phase"):
                own = method.updates_after_phase(updates)
                if not isinstance(own, int | np.integer) or own < 0:
                    raise _Wrong(f"it returns {own!r}. Return a whole number from 0 up.")
            most = max(most, int(own))
        return most

    def end_phase(self, clock: Clock) -> None:
        self._announce("end_phase", clock)

    def begin_phase(self, clock: Clock) -> None:
        self._announce("begin_phase", clock)

    def replay_keys(
        self, unrolls: ActorOutput, numbers: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        (method,) = self.having("replay_keys")
        with self._calling(method, "replay_keys"):
            keys = np.asarray(method.replay_keys(unrolls, numbers, random), np.float64)
            if keys.shape != numbers.shape:
                raise _Wrong(f"its keys have shape {keys.shape}, and must have {numbers.shape}.")
            if not np.isfinite(keys).all():
                raise _Wrong("a key is NaN or infinite.")
        return keys

    def replay_draw(
        self, contents: ReplayContents, count: int, random: np.random.Generator
    ) -> np.ndarray:
        (method,) = self.having("replay_draw")
        contents = contents if method.told == "task" else contents._replace(tasks=None)
        with self._calling(method, "replay_draw"):
            slots, size = (
                np.asarray(method.replay_draw(contents, count, random)),
                len(contents.keys),
            )
            is_whole = slots.shape == (count,) and slots.dtype.kind in "iu"
            if not (is_whole and np.all((slots >= 0) & (slots < size))):
                raise _Wrong(f"it must return {count} integers from 0 to {size - 1}.")
        return slots

    def having(self, hook: str) -> list[Method]:
        return [method for method in self.methods if has_hook(method, hook)]

    def blame(self, error: tf.errors.OpError) -> None:
        """Raises a MethodError if the check that follows each `after_update` has failed."""
        for method in self.methods:
            if f"{_group(method)}: {_LEFT_NAN}" in error.message:
                raise fault(method, "after_update", _LEFT_NAN) from None

    def _announce(self, hook: str, clock: Clock) -> None:
        for method in self.having(hook):
            with self._calling(method, hook):
                getattr(method, hook)(_visible_part(clock, method))
                self._soundness(method)

    def _build(self, method: Method) -> naming.NamedVariables:
        weights = self._learner.named_weights
        with _explained(method, "build"):
            build = functools.partial(method.build, self._learner)
            return naming.built_variables(method, build, weights, weights.values())

    @contextlib.contextmanager
    def _calling(self, method: Method, hook: str) -> Iterator[None]:
        """Refuses a change of state that a traced graph would miss, and a checkpoint too."""

        def refuse(create: Any, **options: Any) -> None:
            raise _Wrong("it makes a variable. Make each in build, and call each layer there once.")

        before, graph = _attributes(method), tf.compat.v1.get_default_graph()
        is_on_copies = self._is_replicated and hook in ("gradients", "after_update")
        earlier_ops = len(graph.get_operations()) if is_on_copies else 0
        with _explained(method, hook), tf.variable_creator_scope(refuse):
            yield
            if is_on_copies and any(map(_draws, graph.get_operations()[earlier_ops:])):
                raise _Wrong(
                    "each device would draw other numbers, and their weights would drift apart. "
                    "Use tf.random.stateless_*, with clock.seed."
                )
            for name, parts in _attributes(method).items():
                if name not in before or list(map(id, parts)) != list(map(id, before[name])):
                    raise _Wrong(
                        f"it changes self.{name} in Python, which is neither traced nor saved. "
                        "Make a tf.Variable in build, and assign to that."
                    )

    def _soundness(self, method: Method) -> tf.Tensor:
        """Returns a number that is finite unless the method has put NaN into a variable."""
        own = [x for x in self.state[_group(method)].values() if x.dtype.is_floating]
        sizes = [tf.cast(tf.nn.l2_loss(x), tf.float32) for x in own]
        has_nan = tf.math.is_nan(tf.add_n([0.0, *sizes]))  # A method may store infinity.
        total = tf.add_n([tf.reduce_sum(weight) for weight in self._learner.weights])
        if tf.executing_eagerly() and (has_nan or not tf.math.is_finite(total)):
            raise _Wrong(_LEFT_NAN)
        return tf.where(has_nan, np.nan, total)


class _Wrong(Exception):
    """A hook has broken a rule of the seam."""


@contextlib.contextmanager
def _explained(method: Method, hook: str) -> Iterator[None]:
    try:
        yield
    except MethodError:
        raise
    except _Wrong as error:
        raise fault(method, hook, str(error)) from None
    except Exception as error:  # Anything can go wrong in a user's code.
        raise fault(method, hook, error) from error


def _draws(op: tf.Operation) -> bool:
    """Whether it is a random op with a state, or a `tf.cond` or a loop that holds one."""
    attributes = op.node_def.attr
    inner = (op.graph._get_function(x.func.name) for x in attributes.values() if x.func.name)
    return "seed2" in attributes or any(_draws(x) for f in inner for x in f.graph.get_operations())


def _group(method: Method) -> str:
    return f"method/{short_name(type(method))}"


def _attributes(method: Method) -> dict[str, list[Any]]:
    def leaves(value: Any) -> list[Any]:
        value = list(value.values()) if isinstance(value, dict) else value
        is_nest = isinstance(value, list | tuple)
        return [leaf for each in value for leaf in leaves(each)] if is_nest else [value]

    return {name: leaves(value) for name, value in vars(method).items()}


def _visible_part(clock: Clock, method: Method) -> Clock:
    """Hides what the method has not declared that it is told."""
    if method.told == "nothing":
        clock = clock._replace(updates_left=None)
    return clock if method.told == "task" else clock._replace(task=None)


def _dictionary(returned: Any) -> dict[str, Any]:
    if not isinstance(returned, Mapping) or not all(isinstance(x, str) and x for x in returned):
        raise _Wrong(f"it returns a {type(returned).__name__}. Return {{'a_name': tensor}}.")
    return dict(returned)


def _named(returned: Any, shape: Any, taken: Any) -> Terms:
    terms = {name: tf.cast(x, tf.float32) for name, x in _dictionary(returned).items()}
    for name, term in terms.items():
        if name in taken or name in _OF_THE_LOG:
            raise _Wrong(f"the log already has {name!r}. Choose another name.")
        if term.shape.rank is None or not term.shape.is_compatible_with(shape):
            wanted = f"[T, B] = {shape}; a scalar belongs in penalty" if shape else "(), a scalar"
            raise _Wrong(f"{name!r} has shape {term.shape}, and must have {wanted}.")
    return terms


def _like(given: Any, returned: Any, what: str) -> Any:
    try:
        tf.nest.assert_same_structure(given, returned)
        returned = tf.nest.map_structure(tf.convert_to_tensor, returned)
    except (TypeError, ValueError):
        raise _Wrong(f"it must return {what}, with a tensor in each place.") from None
    for old, new in zip(tf.nest.flatten(given), tf.nest.flatten(returned), strict=True):
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise _Wrong(
                f"it returns {new.dtype.name} of shape {new.shape} where {what} has "
                f"{old.dtype.name} of shape {old.shape}."
            )
        is_checked = tf.executing_eagerly() and new.dtype.is_floating
        if is_checked and np.isfinite(old).all() and not np.isfinite(new).all():
            raise _Wrong(f"it puts NaN or infinity into {what}.")
    return returned
