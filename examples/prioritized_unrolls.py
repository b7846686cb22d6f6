"""Prioritized replay (Schaul et al. 2015) of IMPALA's unrolls.

python examples/prioritized_unrolls.py
python experiment.py --level_name=sequential --method=clear,examples.prioritized_unrolls:Prioritize
"""

import tensorflow as tf

from scalable_agent_v2 import Config, Method, train


class Prioritize(Method):
    """Replays an unroll more often the more wrong its values were when it was last replayed."""

    alpha: float = 0.6  # 0 draws uniformly.
    beta: float = 0.4  # 1 undoes all of the bias that the priorities bring.

    def replay_priorities(self, batch, predicted, terms):
        errors = tf.sqrt(tf.reduce_mean(terms["baseline_loss"], axis=0))
        return (errors / tf.sqrt(self.weights(batch))) ** self.alpha  # `terms` are weighted.

    def losses(self, batch, predicted, terms):
        return {name: self.weights(batch) * term for name, term in terms.items()}

    def weights(self, batch):
        """Importance weights, [B]. A fresh row's odds are 1, and no row is weighted up."""
        return tf.minimum(batch.draw_odds**-self.beta, 1.0)


if __name__ == "__main__":
    settings = {"total_environment_frames": 20_000, "evaluations_per_phase": 1}
    train(Config(level_name="minatar/breakout", method=Prioritize(), **settings))
