"""The weights that a learner trains, in named groups, and the optimizer of each group."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from scalable_agent_v2.backend import devices
from scalable_agent_v2.networks import naming
from scalable_agent_v2.networks.off_policy import Critics
from scalable_agent_v2.networks.optimizers import Optimizer, make_optimizer
from scalable_agent_v2.networks.policy import PolicyNetwork, scales_of
from scalable_agent_v2.settings.parts import LearnerSettings
from scalable_agent_v2.structs import OPTIMIZER_OF, OPTIMIZER_RESETS, Items, prefixed


class TrainedWeights:
    """Their order is the policy's network's, then any critics', then the methods' own."""

    def __init__(
        self,
        policy: PolicyNetwork,
        critics: Critics | None,
        settings: LearnerSettings,
        resets_parts: bool,
    ) -> None:
        self.policy, self.critics, self.settings = policy, critics, settings
        self._options: dict[str, Any] = {"resets_parts": resets_parts}
        self._options["dtype"] = devices.precision_of(policy.network.settings)
        self._optimized: list[tuple[list[tf.Variable], Optimizer]] = []
        self.named = dict(policy.named_weights)  # The agent's, without the methods'.
        self.of_methods: list[tf.Variable] = []
        self.updates: tf.Variable | None = None  # It counts them if the policy may skip some.
        self.first_scales = policy.first_scales
        actor = self._optimize(policy.named_weights)
        slots, resets = actor.state, actor.reset_state
        self.state: dict[str, Mapping[str, tf.Variable]] = {}
        if critics is not None:
            own = self._optimize(weights := naming.trainable(critics.named_variables))
            self.named |= prefixed("critics", weights)
            self.first_scales = policy.first_scales + scales_of([*weights.values()])
            self.updates = tf.Variable(0, dtype=tf.int64, trainable=False)
            slots = prefixed("actor", slots) | prefixed("critics", own.state)
            slots["updates"] = self.updates
            resets = resets | prefixed("critics", own.reset_state)
            self.state["critics"] = critics.named_variables
        self.state |= {"optimizer": slots} | ({OPTIMIZER_RESETS: resets} if resets else {})

    @property
    def groups(self) -> dict[str, dict[str, tf.Variable]]:
        of_critic = (*self.policy.network.critic_prefixes, "critics/")
        critic = {name: x for name, x in self.named.items() if name.startswith(of_critic)}
        return {
            "policy": {k: x for k, x in self.named.items() if k not in critic},
            "critic": critic,
        }

    def add_methods(self, variables: Items, untrained: Iterable[tf.Variable]) -> None:
        """Gives the trainable variables of each method an optimizer."""
        left_out = set(map(id, untrained))
        self._options = {"is_head": True}
        for group, own in variables.items():
            own = {k: x for k, x in naming.trainable(own).items() if id(x) not in left_out}
            if own := {name: x for name, x in own.items() if x.dtype == tf.float32}:
                self.of_methods += own.values()
                self.state[f"{OPTIMIZER_OF}{group}"] = self._optimize(own).state

    def gradients(self, tape: tf.GradientTape, loss: tf.Tensor, trains_policy: bool) -> list[Any]:
        weights = [weight for own, _ in self._optimized for weight in own]
        skipped = 0 if trains_policy else len(self.policy.weights)
        found = tape.gradient(loss, weights[skipped:], unconnected_gradients="zero")
        return [*(tf.zeros(x.shape) for x in weights[:skipped]), *map(tf.convert_to_tensor, found)]

    def apply(
        self, gradients: Sequence[tf.Tensor], rate: tf.Tensor, task: tf.Tensor, trains_policy: bool
    ) -> None:
        remaining, policy = iter(gradients), self.policy
        of_policy, *others = ([next(remaining) for _ in own] for own, _ in self._optimized)
        if trains_policy:
            rates = policy.network.learning_rates(rate, task, list(policy.named_weights))
            self._optimized[0][1].apply(of_policy, rates)
        for own, (_, optimizer) in zip(others, self._optimized[1:], strict=True):
            optimizer.apply(own, rate)

    def constrain(self) -> None:
        for weight in (weight for own, _ in self._optimized for weight in own):
            if constraint := naming.constraint_of(weight):
                weight.assign(constraint(weight.read_value()))

    def reset_optimizer(self, weights: Sequence[tf.Variable], where: Any = None) -> None:
        for _, optimizer in self._optimized:
            optimizer.reset(weights, where)

    def _optimize(self, weights: Mapping[str, tf.Variable]) -> Optimizer:
        optimizer = make_optimizer(self.settings, weights, **self._options)
        self._optimized.append(([*weights.values()], optimizer))
        return optimizer
