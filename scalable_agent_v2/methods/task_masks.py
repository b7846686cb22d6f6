"""--task_aware=masks: each task sees only a part of the hidden layers' matrices."""

from __future__ import annotations

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.extension import ExtendedPolicy, Forward, PolicyExtension
from scalable_agent_v2.structs import HEADS, Outputs, StepOutput


class TaskMasking(PolicyExtension):
    """`TaskMasks` says what its variables mean. At first every task sees everything."""

    name = "task_masks"

    def build(self, policy: ExtendedPolicy) -> None:
        self._policy, tasks = policy, policy.num_heads
        self.shared_weights = [name for name in policy.named_weights if not name.startswith(HEADS)]
        self.owners = {
            name: tf.Variable(tf.zeros(weight.shape), trainable=False)
            for name, weight in policy.named_weights.items()
            if weight.shape.rank > 1 and name in policy.replaceable and name in self.shared_weights
        }
        self.horizons = tf.Variable(tf.fill([tasks], float(tasks)), trainable=False)

    def forward(self, network: Forward, steps: StepOutput) -> Outputs:
        def visible_weights(task: tf.Tensor) -> dict[str, tf.Tensor]:
            horizon, weights = tf.gather(self.horizons, task), self._policy.named_weights
            owners = self.owners.items()
            return {name: tf.where(owner <= horizon, weights[name], 0.0) for name, owner in owners}

        tasks, count = self._policy.tasks_of(steps), self._policy.num_heads
        return network.with_weights_by_row(steps, tasks, count, visible_weights)
