"""A method that stores a field of its own with the data, as DER (Buzzega et al. 2020) does logits.

python examples/stored_features.py
python experiment.py --level_name=sequential --method=clear,examples.stored_features:HoldFeatures
"""

import tensorflow as tf

from scalable_agent_v2 import Config, Method, train


class HoldFeatures(Method):
    """Keeps the torso's features for old observations near those that it had when it saw them."""

    cost: float = 0.1

    def build(self, learner):
        self.learner = learner

    def stored_fields(self, batch):
        # This runs once for each fresh unroll. The replay then keeps the result with that unroll.
        return {"features": tf.cast(self.learner.predict(batch).features[:-1], tf.float16)}

    def losses(self, batch, predicted, terms):
        drift = predicted.features[:-1] - tf.cast(batch.stored["features"], tf.float32)
        return {"feature_drift": self.cost * batch.is_replayed * tf.reduce_mean(drift**2, axis=-1)}


if __name__ == "__main__":
    settings = {"total_environment_frames": 20_000, "evaluations_per_phase": 1}
    train(Config(level_name="minatar/breakout", method=HoldFeatures(), **settings))
