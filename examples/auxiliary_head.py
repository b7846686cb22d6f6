"""A method with weights of its own: a head that predicts each step's reward from the features.

python examples/auxiliary_head.py
python experiment.py --level_name=sequential --method=clear,examples.auxiliary_head:PredictReward
"""

import keras
import tensorflow as tf

from scalable_agent_v2 import Config, Method, train


class PredictReward(Method):
    """An auxiliary task. Its loss trains the head, and through the features also the torso."""

    cost: float = 0.1

    def build(self, learner):
        # Each trainable variable that is made here is trained and saved with the network.
        self.head = keras.layers.Dense(1, kernel_initializer="zeros")
        self.head.build((None, learner.num_features))

    def losses(self, batch, predicted, terms):
        rewards = batch.unrolls.env_outputs.reward[1:]  # Those that follow each observation.
        errors = self.head(predicted.features[:-1])[..., 0] - rewards
        return {"reward_prediction": self.cost * tf.square(errors)}


if __name__ == "__main__":
    settings = {"total_environment_frames": 20_000, "evaluations_per_phase": 1}
    train(Config(level_name="minatar/breakout", method=PredictReward(), **settings))
