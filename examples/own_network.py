"""A torso of your own, in Sonnet. A Keras layer works alike.

python examples/own_network.py
python experiment.py --level_name=minatar/breakout --torso='examples.own_network:Torso(width=32)'
"""

import sonnet as snt
import tensorflow as tf

from scalable_agent_v2 import Config, train


class Torso(snt.Module):
    """Maps a float32 batch to features."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.convolution, self.linear = snt.Conv2D(8, 3, padding="VALID"), snt.Linear(width)

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        return tf.nn.elu(self.linear(snt.flatten(tf.nn.elu(self.convolution(images)))))


if __name__ == "__main__":
    settings = {"total_environment_frames": 20_000, "evaluations_per_phase": 2}
    train(Config(level_name="minatar/breakout", torso="own_network:Torso", **settings))
