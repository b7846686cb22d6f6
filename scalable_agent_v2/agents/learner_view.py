"""All that a method can reach of the learner. `methods.Learner` documents it."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from scalable_agent_v2.networks import hidden_layers, torsos
from scalable_agent_v2.networks.actor_critic import ActorCritic
from scalable_agent_v2.networks.distributions import action_distribution
from scalable_agent_v2.networks.modules import ModuleStore
from scalable_agent_v2.networks.optimizers import Optimizer
from scalable_agent_v2.replay.ratio import most_replayed
from scalable_agent_v2.structs import Batch, HiddenLayer, Predictions, TaskMasks


class LearnerView:
    def __init__(
        self,
        policy: ActorCritic,
        optimizer: Optimizer,
        replay_ratio: float,
        policy_average: float,
        own_loss: Callable[[Batch], tf.Tensor],
    ) -> None:
        self._policy, self._optimizer, self._replay_ratio = policy, optimizer, replay_ratio
        self._own_loss, self.policy_average = own_loss, policy_average
        self.weights: Sequence[tf.Variable] = list(policy.weights)
        self.copies: list[ActorCritic] = []  # That `copy_network` has made.
        self.named_weights: Any = dict(policy.named_weights)
        self.num_features, self.num_heads = policy.num_features, policy.network.num_heads

    @property
    def task_masks(self) -> TaskMasks:
        if self._policy.task_masks is None:
            raise ValueError('for task_masks, declare `task_aware = "masks"` in the class.')
        return self._policy.task_masks

    @property
    def modules(self) -> ModuleStore:
        if self._policy.modules is None:
            raise ValueError("for modules, declare `num_modules` in the class.")
        return self._policy.modules

    def tasks_of(self, batch: Batch) -> tf.Tensor:
        return self._policy.tasks_of(batch.unrolls.env_outputs)

    def predict(self, batch: Batch) -> Predictions:
        return self._policy.predict(batch)

    def distribution(self, policy: tf.Tensor) -> Any:
        return action_distribution(self._policy.actions, policy)

    def copy_network(self) -> ActorCritic:
        self.copies.append(copy := self._policy.copy())
        return copy

    def replay_rows(self, batch: Batch) -> slice:
        size = batch.ages.shape[0]
        return slice(size - most_replayed(size, self._replay_ratio), size)

    def reset_optimizer(self, weights: Sequence[tf.Variable], where: Any = None) -> None:
        self._optimizer.reset(weights, where)

    def own_loss(self, batch: Batch) -> tf.Tensor:
        return self._own_loss(batch)

    def random_weights(self, seed: tf.Tensor) -> list[tf.Tensor]:
        seeds = tf.unstack(tf.random.experimental.stateless_split(seed, len(self.weights)))
        return [
            tf.random.stateless_truncated_normal(weight.shape, own, mean, std / torsos.CUT_STD)
            for weight, own, (mean, std) in zip(
                self.weights, seeds, self._policy.first_scales, strict=True
            )
        ]

    def hidden_layers(self) -> dict[str, HiddenLayer]:
        return hidden_layers.layers_of(self._policy)

    def activations(self, batch: Batch) -> dict[str, tf.Tensor]:
        return hidden_layers.activations_of(self._policy, batch)
