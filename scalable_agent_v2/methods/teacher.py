"""A mean teacher (Tarvainen and Valpola 2017) as the target of CLEAR's policy cloning."""

from __future__ import annotations

from collections.abc import Sequence

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.clear import Clear
from scalable_agent_v2.methods.protocol import Learner, Method, Statistics, setting
from scalable_agent_v2.structs import Batch, Clock
from scalable_agent_v2.target_updates import update_target_variables


class Teacher(Method):
    """Replayed unrolls clone a slow copy of the policy, in place of the stored one."""

    needs = (Clear,)
    tau: float = setting(0.003, "How far the copy follows in each update.", low=0, high=1)

    def check(self, methods: Sequence[Method]) -> None:
        if not self.tau:
            raise ValueError("with tau=0 it stays untrained. Leave it out, or raise tau.")

    def build(self, learner: Learner) -> None:
        self.learner, self.network = learner, learner.copy_network()

    def prepare(self, batch: Batch) -> Batch:
        rows = self.learner.replay_rows(batch)  # Nothing clones on the others.
        taught = self.network.predict(batch.select(rows)).policy
        target = tf.concat([batch.cloning_target[:, : rows.start], taught], axis=1)
        return batch._replace(cloning_target=target)

    def after_update(self, statistics: Statistics, clock: Clock) -> None:
        update_target_variables(self.network.weights, self.learner.weights, self.tau)
