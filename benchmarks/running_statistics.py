"""The usual rule for normalising, as a control: statistics of all fresh observations so far."""

import keras
import tensorflow as tf

from scalable_agent_v2 import Method
from scalable_agent_v2.networks.torsos import dense


class Torso(keras.Layer):
    """The built-in mlp behind those statistics. They are weights that get no gradient."""

    def build(self, shape):
        self.mean, self.variance = (self.add_weight(shape[1:], x) for x in ("zeros", "ones"))
        self.mlp = keras.Sequential([dense(64, "tanh"), dense(64, "tanh")])

    def call(self, inputs):
        scores = tf.stop_gradient((inputs - self.mean) * tf.math.rsqrt(self.variance + 1e-8))
        return self.mlp(tf.clip_by_value(scores, -10, 10))


class Update(Method):
    def build(self, learner):
        weights = learner.named_weights.items()
        self.means = [w for name, w in weights if name.endswith("/mean")]
        self.variances = [w for name, w in weights if name.endswith("/variance")]

    def statistics(self, batch, predicted, clock):
        (seen,) = batch.unrolls.env_outputs.observation
        fresh = (1 - batch.is_replayed)[:, None]
        mean, variance = tf.nn.weighted_moments(seen, [0, 1], fresh)
        return {"mean": mean, "variance": variance}  # Not sums, so this is for one device.

    def after_update(self, statistics, clock):
        share = 1 / tf.cast(clock.updates + 1, tf.float32)
        for mean, variance in zip(self.means, self.variances, strict=True):
            shift = statistics["mean"] - mean
            pooled = (1 - share) * (variance + share * shift**2) + share * statistics["variance"]
            variance.assign(pooled)
            mean.assign_add(share * shift)
