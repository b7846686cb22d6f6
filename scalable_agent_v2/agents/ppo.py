"""PPO (Schulman et al. 2017): epochs of minibatches on each round of unrolls.

A minibatch is some environments' whole unrolls, so an LSTM and every method see what they do under
A2C. Its losses are `objectives.clipped`.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2.agents.on_policy import OnPolicyAgent, fresh_batch
from scalable_agent_v2.backend import devices
from scalable_agent_v2.networks.actor_critic import ActorCritic
from scalable_agent_v2.structs import ActorOutput, Clock


class Ppo(OnPolicyAgent):
    def update(self, unrolls: ActorOutput, rate: tf.Tensor, clock: Clock) -> dict[str, tf.Tensor]:
        config = self._plan.config
        keys = tf.random.stateless_uniform(
            [config.epochs, config.environments_per_actor], clock.seed
        )
        minibatches = tf.reshape(tf.argsort(keys), [config.epochs * config.minibatches, -1])
        # Small dense networks are bound by the number of ops, and XLA fuses the whole loop.
        is_dense = all(each.kind in ("vector", "categorical") for each in self._plan.spec.observed)
        use_xla = is_dense and config.torso == "mlp" and not self._plan.method_sources
        loop = devices.compiled(self._loop) if use_xla else self._loop
        return self._learner.verified(*loop(unrolls, minibatches, rate, clock))

    def _loop(
        self, unrolls: ActorOutput, minibatches: tf.Tensor, rate: tf.Tensor, clock: Clock
    ) -> Any:
        """Returns what the last step does, or else the first number that was not finite."""
        count = minibatches.shape[0]

        @tf.function(autograph=False)
        def step(index: tf.Tensor) -> Any:
            done = tf.cast(index, tf.int64)
            own = clock._replace(
                updates=clock.updates * count + done,
                seed=clock.seed + [0, index + 1],
                updates_left=clock.updates_left * count - done,
            )
            batch = fresh_batch(unrolls, own).take(minibatches[index])
            return self._learner.step(batch, rate, own)

        def advance(index: tf.Tensor, before: Any) -> Any:
            kept = tf.nest.map_structure(
                lambda old, new: tf.where(tf.math.is_finite(old), new, old), before, step(index)
            )
            return index + 1, kept

        shapes = step.get_concrete_function(tf.constant(0)).structured_outputs
        start = 0, tf.nest.map_structure(lambda _: np.float32(0), shapes)
        return tf.while_loop(lambda i, _: i < count, advance, start, parallel_iterations=1)[1]


make_policy, make_agent = ActorCritic, Ppo
