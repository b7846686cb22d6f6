"""All that a method can reach of the learner. `methods.Learner` documents it."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from scalable_agent_v2.learning.weights import TrainedWeights
from scalable_agent_v2.methods import Method, ModuleStore, Replay, TaskMasks
from scalable_agent_v2.networks import torsos
from scalable_agent_v2.networks.hidden_layers import HiddenLayers
from scalable_agent_v2.networks.statistics import ObservationStatistics
from scalable_agent_v2.replay.ratio import most_replayed
from scalable_agent_v2.structs import Batch, Terms


class LearnerView:
    def __init__(
        self,
        trained: TrainedWeights,
        own_terms: Callable[[Batch], Terms],
        methods: Sequence[Method],
    ) -> None:
        policy, critics = trained.policy, trained.critics
        self._trained, self.own_terms = trained, own_terms
        self._replay_ratio = sum(x.replay_ratio for x in methods if isinstance(x, Replay))
        self.named_weights, self.weight_groups = dict(trained.named), trained.groups
        self.weights = list(trained.named.values())
        self.copied_weights: list[tf.Variable] = []  # Of the copies that `copy_network` has made.
        self.copied_statistics: list[ObservationStatistics] = []
        self.policy_average, self.extensions = trained.settings.policy_average, policy.extensions
        self.num_features, self.num_heads = policy.num_features, policy.num_heads
        self.predict, self.distribution = policy.predict, policy.distribution
        self.reset_optimizer = trained.reset_optimizer
        uses = policy.network.encoder_uses() + (critics.encoder_uses() if critics else [])
        layers = HiddenLayers(uses, trained.named)
        self.hidden_layers, self.activations = layers.by_name, layers.activations

    @property
    def task_masks(self) -> TaskMasks:
        masking = self._extension("task_masks", '`task_aware = "masks"`')
        return TaskMasks(masking.owners, masking.horizons)

    @property
    def modules(self) -> ModuleStore:
        store: ModuleStore = self._extension("modules", "`num_modules`")
        return store

    def own_loss(self, batch: Batch) -> tf.Tensor:
        return tf.add_n(list(self.own_terms(batch).values()))

    def tasks_of(self, batch: Batch) -> tf.Tensor:
        return self._trained.policy.tasks_of(batch.unrolls.env_outputs)

    def copy_network(self) -> "_NetworkCopy":
        self.copied_weights += (copy := _NetworkCopy(self._trained)).weights
        self.copied_statistics.append(copy.statistics)
        return copy

    def replay_rows(self, batch: Batch) -> slice:
        size = batch.ages.shape[0]
        return slice(size - most_replayed(size, self._replay_ratio), size)

    def random_weights(self, seed: tf.Tensor) -> list[tf.Tensor]:
        seeds = tf.unstack(tf.random.experimental.stateless_split(seed, len(self.weights)))
        scales = self._trained.first_scales
        return [
            tf.random.stateless_truncated_normal(weight.shape, own, mean, std / torsos.CUT_STD)
            for weight, own, (mean, std) in zip(self.weights, seeds, scales, strict=True)
        ]

    def _extension(self, name: str, declaration: str) -> Any:
        if name not in self.extensions:
            raise ValueError(f"for {name}, declare {declaration} in the class.")
        return self.extensions[name]


class _NetworkCopy:
    """Its weights line up with the learner's, so those of any critics are copied too."""

    def __init__(self, trained: TrainedWeights) -> None:
        policy = trained.policy.copy()
        of_critics = [x for x in trained.named.items() if x[0] not in policy.named_weights]
        copies = {name: tf.Variable(weight.read_value()) for name, weight in of_critics}
        self.weights, self.predict = [*policy.weights, *copies.values()], policy.predict
        self.named_variables = policy.named_variables | copies
        self.statistics, self.extensions = policy.network.statistics, policy.extensions
