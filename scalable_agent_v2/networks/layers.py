"""Keras building blocks: the encoder of observations, and the LSTM core."""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from keras import layers

from scalable_agent_v2.backend import devices
from scalable_agent_v2.environments.encoding import WORD_BUCKETS
from scalable_agent_v2.environments.spaces import Input, SharedSpec
from scalable_agent_v2.networks import fused, torsos
from scalable_agent_v2.networks.own_torso import OwnTorso
from scalable_agent_v2.networks.statistics import ObservationStatistics
from scalable_agent_v2.networks.torsos import build_torso, dense
from scalable_agent_v2.settings.parts import NetworkSettings

CORE_SIZE = 256
IMPOSSIBLE = -1e9  # Finite, so that a probability of 0 times its logarithm is 0.


def parts_of(model: layers.Layer) -> Iterator[Any]:
    """Yields a model's layers, and the Sonnet modules among them, which Keras does not see."""
    for layer in model._flatten_layers():
        yield layer
        for value in vars(layer).values():
            if isinstance(value, tf.Module) and not isinstance(value, layers.Layer):
                yield from (value, *value.submodules)


def variables_of(*models: layers.Layer) -> list[tf.Variable]:
    """Returns TensorFlow's own variables, Sonnet's and a user's bare ones too."""
    variables = [weight.value for model in models for weight in model.weights]
    for part in (part for model in models for part in parts_of(model)):
        if not isinstance(part, layers.Layer):
            variables += tf.Module.variables.fget(part)
    for part in (part for model in models for part in parts_of(model)):
        variables += part.found_variables if isinstance(part, OwnTorso) else ()
    return list({id(variable): variable for variable in variables}.values())


def regularization(*models: layers.Layer) -> dict[str, tf.Tensor]:
    """Returns the term that Keras's regularizers and `add_loss` gave in each model's last call."""
    parts = [tf.reduce_sum(tf.cast(loss, tf.float32)) for x in models for loss in x.losses]
    return {"regularization_loss": tf.add_n(parts)} if parts else {}


class Encoder(layers.Layer):
    """Maps a batch of observations to [N, features].

    Each image has a torso. Vectors and categoricals together have one more, which is `mlp`
    if there are images. Text passes through an LSTM over its words. With --task_aware=input the
    task is one-hot, as further planes of each image and as a further vector.
    """

    def __init__(
        self, inputs: Sequence[Input], settings: NetworkSettings, statistics: ObservationStatistics
    ) -> None:
        super().__init__(autocast=False)
        # It holds the method alone, so that Keras does not count the statistics among its weights.
        self._inputs, self._standardize = tuple(inputs), statistics.standardize
        self._pixel_mean, self._pixel_std = settings.pixel_mean, settings.pixel_std
        torso, self._precision = settings.torso, devices.precision_of(settings)
        is_plain_stack = torso in torsos.CONVOLUTIONS
        self._slope = torsos.slope_below_zero(settings) if is_plain_stack else None

        def make(shape: tuple[int, ...], dtype: str = "float32") -> layers.Layer:
            if ":" in torso:
                return OwnTorso(settings, shape)
            return build_torso(settings, shape, dtype)

        sees_task = settings.task_aware == "input"
        tasks = sum(x.classes for x in inputs if x.kind == "task" and sees_task)
        images = [(*x.shape[:2], x.shape[2] + tasks) for x in inputs if x.kind == "image"]
        self.image_torsos = [make(shape, self._precision) for shape in images]
        flat = [each for each in inputs if each.kind in ("vector", "categorical")]
        width = sum(each.shape[0] * max(each.classes, 1) for each in flat)
        self._num_tasks, self._has_vectors = tasks, bool(width or (tasks and not images))
        if self._has_vectors and images:
            self.vector_torso = build_torso(settings.beside_images(), (width + tasks,), "float32")
        elif self._has_vectors:
            self.vector_torso = make((width + tasks,))
        self.text_torsos = [Instruction() for each in inputs if each.kind == "text"]

    def call(self, observation: Sequence[tf.Tensor]) -> tf.Tensor:
        features = []
        for torso, values, spec in self._routed(observation):
            if spec and spec.dtype == "uint8" and self._slope is not None and fused.is_usable():
                features.append(fused.features(torso, values, *self._scaling(spec), self._slope))
            else:
                features.append(
                    tf.cast(torso(self._prepared(values, spec, self._precision)), tf.float32)
                )
        return tf.concat(features, axis=-1)

    def torsos_and_inputs(
        self, observation: Sequence[tf.Tensor]
    ) -> Iterator[tuple[Any, tf.Tensor]]:
        """In the order of their features."""
        for torso, values, spec in self._routed(observation):
            yield torso, self._prepared(values, spec, self._precision)

    def inputs_of_torsos(self, observation: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """In float32, whatever the torsos compute in."""
        inputs = (self._prepared(x, spec, "float32") for _, x, spec in self._routed(observation))
        return [tf.cast(each, tf.float32) for each in inputs]

    def _routed(
        self, observation: Sequence[tf.Tensor]
    ) -> Iterator[tuple[Any, tf.Tensor, Input | None]]:
        """An image comes unscaled, and with its spec."""
        image_torsos, text_torsos, vectors = iter(self.image_torsos), iter(self.text_torsos), []
        pairs = list(zip(self._inputs, observation, strict=True))
        count = self._num_tasks
        task = [tf.one_hot(x[:, 0], count) for spec, x in pairs if count and spec.kind == "task"]
        for place, (spec, values) in enumerate(pairs):
            if spec.kind == "text":
                yield next(text_torsos), values, None
            elif spec.kind == "categorical":
                one_hot = tf.one_hot(values, spec.classes)
                vectors.append(tf.reshape(one_hot, [-1, spec.shape[0] * spec.classes]))
            elif spec.kind == "vector" and spec.mean:
                vectors.append(self._standardize(place, values))
            elif spec.kind == "vector":
                vectors.append(_scaled(values, 1 / spec.scale, "float32"))
            elif spec.kind == "image":
                yield next(image_torsos), _with_planes(values, spec, *task), spec
        if self._has_vectors:
            yield self.vector_torso, tf.concat(vectors + task, axis=-1), None

    def _scaling(self, image: Input) -> tuple[float, float]:
        """Returns what its values are multiplied by, and what is then added."""
        return 1 / (image.scale * self._pixel_std), -self._pixel_mean / self._pixel_std

    def _prepared(self, values: tf.Tensor, image: Input | None, dtype: str) -> tf.Tensor:
        if image is None:
            return values
        scale, shift = self._scaling(image)
        values = _scaled(values, scale, dtype)
        return values + shift if shift else values

    def blank_observation(self) -> list[tf.Tensor]:
        return [tf.zeros([2, *each.shape], each.dtype) for each in self._inputs]


def _with_planes(images: tf.Tensor, spec: Input, one_hot: tf.Tensor | None = None) -> tf.Tensor:
    if one_hot is None:
        return images
    planes = tf.tile(spec.scale * one_hot[:, None, None], [1, *spec.shape[:2], 1])
    return tf.concat([images, tf.cast(planes, images.dtype)], axis=-1)


def of_task(outputs: tf.Tensor, one_hot: tf.Tensor | None) -> tf.Tensor:
    """Takes [N, tasks × size] outputs of all heads, and returns each row's own."""
    if one_hot is None:
        return outputs
    by_task = tf.reshape(outputs, [-1, one_hot.shape[1], outputs.shape[1] // one_hot.shape[1]])
    return tf.reduce_sum(one_hot[..., None] * by_task, axis=1)


def masked(outputs: tf.Tensor, spec: SharedSpec, observation: Sequence[tf.Tensor]) -> tf.Tensor:
    """Gives illegal actions a logit, or a value, at which they are never chosen."""
    return tf.where(observation[-1] > 0, outputs, IMPOSSIBLE) if spec.has_mask else outputs


def _scaled(values: tf.Tensor, scale: float, dtype: str) -> tf.Tensor:
    values = tf.cast(values, dtype)
    return values if scale == 1 else values * scale


class Instruction(layers.Layer):
    """Maps [N, words] hashed words to [N, 64]. No words give zeros."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = layers.Embedding(WORD_BUCKETS + 1, 20, "random_normal")
        self.lstm = LSTM(64)
        self.lstm.from_input.build((None, 20))  # Not later, inside a loop.
        self.embedding.build()
        self.built = True

    def call(self, words: tf.Tensor) -> tf.Tensor:
        if tf.__internal__.get_enclosing_xla_context():  # XLA needs static shapes.
            return self._read(words)
        # A batch holds few different sentences.
        sentences, index = tf.raw_ops.UniqueV2(x=words, axis=[0])
        sentences.set_shape([None, words.shape[1]])
        return tf.gather(self._read(sentences), index)

    def _read(self, sentences: tf.Tensor) -> tf.Tensor:
        """Stops after the longest sentence, which is far shorter than the padding."""
        lengths = tf.math.count_nonzero(sentences, axis=1, dtype=tf.int32)
        longest, most = tf.reduce_max(lengths), sentences.shape[1]
        embedded = self.embedding(tf.transpose(sentences))
        by_time = tf.TensorArray(embedded.dtype, most).unstack(embedded)

        def read(time: tf.Tensor, state: Any) -> Any:
            after = self.lstm.step(state, self.lstm.from_input(by_time.read(time)))
            has_word = (time < lengths)[:, None]
            pairs = zip(after, state, strict=True)
            return time + 1, tuple(
                tf.ensure_shape(tf.where(has_word, x, y), y.shape) for x, y in pairs
            )

        start = 0, self.lstm.initial_state(tf.shape(sentences)[0])
        _, (output, _) = tf.while_loop(
            lambda t, _: t < longest, read, start, maximum_iterations=most
        )
        return output


class LSTM(layers.Layer):
    """An LSTM over [T, B, features] whose state is cleared wherever `resets`, [T, B], is true.

    Keras's own cannot reset inside a sequence, and projects its inputs one step at a time.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size
        self.from_input = dense(4 * size)
        self.from_state = dense(4 * size, use_bias=False)
        self.from_state.build((None, size))

    def initial_state(self, batch_size: int | tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        zeros = tf.zeros([batch_size, self._size])
        return zeros, zeros

    def step(self, state: Any, projected: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        output, cell = state
        gates = projected + self.from_state(output)
        write, candidate, forget, read = tf.split(gates, 4, axis=-1)
        cell = tf.sigmoid(forget + 1.0) * cell + tf.sigmoid(write) * tf.tanh(candidate)
        return tf.sigmoid(read) * tf.tanh(cell), cell

    def call(self, inputs: tf.Tensor, resets: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        def step(state: Any, now: Any) -> tuple[tf.Tensor, tf.Tensor]:
            projected, kept = now
            return self.step([part * kept for part in state], projected)

        steps = self.from_input(inputs), 1.0 - tf.cast(resets, tf.float32)[..., None]
        if inputs.shape[0] == 1:  # Acting needs no loop.
            state = step(state, (steps[0][0], steps[1][0]))
            return state[0][None], state
        outputs, cells = tf.scan(step, steps, tuple(state))
        return outputs, (outputs[-1], cells[-1])
