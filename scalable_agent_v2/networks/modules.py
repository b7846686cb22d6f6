"""--num_modules: sets of weights for one network, each with a Gaussian over first observations.

Training sees only the live module, whose weights are the network's own. Everywhere else an episode
is played by the stored module that finds its first observation likeliest. Unlike later
observations, the first does not depend on the policy, so learning cannot make a task look new.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.environments.workers.graph import blank_step
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.networks import by_row, naming
from scalable_agent_v2.structs import MODULES, Batch

VARIANCE_FLOOR = 0.01  # In the units of the network's inputs.
_SPARE_DISTANCE = 4.0  # So that a task whose episodes all start alike still has a tolerance.


class ModuleStore:
    """`methods.ModuleStore` documents what a method may use."""

    def __init__(
        self, network: Any, weights: Mapping[str, tf.Variable], size: int, spec: SharedSpec
    ) -> None:
        def zeros(*shape: int, dtype: Any = tf.float32) -> tf.Variable:
            return tf.Variable(tf.zeros(shape, dtype), trainable=False)

        self._network, self._weights, self.size = network, weights, size
        self._of_keras = by_row.held_by_keras(network, weights)
        if len(self._of_keras) < len(weights):
            raise ConfigError("Modules need a torso of Keras's layers. Choose another --method.")
        width = self._as_vectors(blank_step(spec, 2).observation).shape[1]
        self.has_pixels = any(x.kind == "image" and x.scale >= 255 for x in spec.inputs)
        self.live, self.counts = zeros(dtype=tf.int64), zeros(size)
        self._means, self._mean_squares = zeros(size, width), zeros(size, width)
        self._stored = {name: zeros(size, *weight.shape) for name, weight in weights.items()}
        self.num_inputs = width
        own = {"live": self.live, "counts": self.counts, "means": self._means}
        own |= {"mean_squares": self._mean_squares, **naming.prefixed("weights", self._stored)}
        self.named_variables = naming.prefixed(MODULES, own)

    @property
    def num_used(self) -> tf.Tensor:
        return tf.reduce_sum(tf.cast(self.counts > 0, tf.int64))

    def starts_in(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        steps = batch.unrolls.env_outputs
        is_first = steps.is_first[:-1]  # The last step opens the next unroll.
        size = is_first.shape[1]
        rows = tf.argmax(tf.cast(is_first, tf.int32), 0, tf.int32) * size + tf.range(size)
        starts = [tf.gather(tf.reshape(x, [-1, *x.shape[2:]]), rows) for x in steps.observation]
        return self._as_vectors(starts), tf.reduce_any(is_first, axis=0)

    def likeliest(self, starts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        variances = tf.maximum(self._mean_squares - tf.square(self._means), 0.0)
        widened = variances + VARIANCE_FLOOR
        squares = tf.math.squared_difference(starts[:, None], self._means)
        distances = tf.einsum("nkd,kd->nk", squares, 1 / widened)
        surprises = distances + tf.reduce_sum(tf.math.log(widened), axis=1)
        chosen = tf.argmin(tf.where(self.counts > 0, surprises, tf.float32.max), axis=1)
        usual = tf.reduce_sum(variances / widened, axis=1) + _SPARE_DISTANCE
        return chosen, tf.gather(distances / usual, chosen, batch_dims=1)

    def add_starts(self, count: tf.Tensor, sums: tf.Tensor, squares: tf.Tensor) -> None:
        is_live = tf.one_hot(self.live, self.size)
        self.counts.assign_add(is_live * count)
        rates = (is_live / tf.maximum(self.counts, 1.0))[:, None]
        for mean, total in ((self._means, sums), (self._mean_squares, squares)):
            mean.assign_add(rates * (total - count * mean))

    def store(self, rate: Any = 1.0) -> None:
        for name, stored in self._stored.items():
            step = rate * (self._weights[name] - tf.gather(stored, self.live))
            # By its handle, so that each replica of a strategy changes its own copy.
            tf.raw_ops.ResourceScatterAdd(resource=stored.handle, indices=self.live, updates=step)

    def load(self, module: tf.Tensor) -> None:
        self.live.assign(module)
        for name, stored in self._stored.items():
            self._weights[name].assign(tf.gather(stored, module))

    def choose(self, observation: Sequence[tf.Tensor]) -> tf.Tensor:
        """Returns the module for each row, if it opens an episode."""
        return tf.cast(self.likeliest(self._as_vectors(observation))[0], tf.int32)

    def call(self, modules: tf.Tensor, *inputs: Any) -> Any:
        """Calls the network with each row's module, or as it is if none has been stored."""

        def weights_of(module: tf.Tensor) -> list[tuple[Any, tf.Tensor]]:
            values = tf.cond(
                self.num_used == 0,
                lambda: [weight.read_value() for weight in self._weights.values()],
                lambda: [tf.gather(stored, module) for stored in self._stored.values()],
            )
            return list(zip(self._of_keras.values(), values, strict=True))

        return by_row.call_by_row(self._network, weights_of, modules, self.size, *inputs)

    def _as_vectors(self, observation: Sequence[tf.Tensor]) -> tf.Tensor:
        inputs = self._network.encoder.inputs_of_torsos(observation)
        return tf.concat([tf.reshape(x, [-1, x.shape[1:].num_elements()]) for x in inputs], axis=1)
