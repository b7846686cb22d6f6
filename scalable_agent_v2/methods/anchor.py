"""Anchor: CLEAR with whole fresh batches, and another rule for cloning. See docs/methods.md."""

from collections.abc import Sequence

from scalable_agent_v2.methods.absent_cloning import AbsentCloning
from scalable_agent_v2.methods.clear import Clear
from scalable_agent_v2.methods.protocol import Method, setting
from scalable_agent_v2.methods.teacher import Teacher


class Anchor(Clear):
    """clear, teacher and absent_cloning: the policy clones a teacher where a task is absent."""

    replay_ratio: float = 0.33
    keeps_fresh: bool = setting(  # type: ignore[misc]
        True, "Add the replayed rows to each batch, so that it gives up no fresh ones."
    )
    policy_cloning_cost: float = 0.0
    value_cloning_cost: float = 0.0
    teacher_tau: float = setting(0.005, "The teacher's tau. 0 leaves it out.", low=0, high=1)
    absent_cloning_cost: float = setting(1.0, "Its cost. 0 leaves it out.", low=0, high=1e9)

    def companions(self) -> Sequence[Method]:
        teacher = [Teacher(tau=self.teacher_tau)] if self.teacher_tau else []
        cloning = [AbsentCloning(cost=self.absent_cloning_cost)] if self.absent_cloning_cost else []
        return [*teacher, *cloning]
