"""What an agent gives the learner: the terms of its loss, and any networks that they need."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from scalable_agent_v2 import losses
from scalable_agent_v2.agents.kinds import Agent
from scalable_agent_v2.lazy import tf
from scalable_agent_v2.structs import Batch, Predictions, StepOutput, Terms

if TYPE_CHECKING:
    from scalable_agent_v2.networks import Critics, PolicyNetwork

AnyAgent = TypeVar("AnyAgent", bound=Agent)
TD_ERROR = "td_error"  # Among the measurements, it sets the priorities of --replay.
DISCOUNT, IMPORTANCE_WEIGHT = "discount", "importance_weight"  # In a transition's `Batch.stored`.


class Objective(Generic[AnyAgent]):
    critics: Critics | None = None  # Networks beside the policy's, which the learner trains too.
    policy_period: int = 1  # With critics: the policy learns once in so many updates,
    policy_terms: ClassVar[tuple[str, ...]] = ()  # and only then are these terms computed.

    def __init__(self, agent: AnyAgent, policy: PolicyNetwork) -> None:
        self.agent, self.policy = agent, policy
        self.state: dict[str, Mapping[str, tf.Variable]] = {}  # Groups for checkpoints.

    def round_fields(self, whole_round: Batch) -> Terms:
        """For an on-policy agent: returns [T, B] tensors that its minibatches get in `stored`."""
        return {}

    def predict(self, batch: Batch) -> Predictions:
        return self.policy.unroll(batch.unrolls)

    def losses(self, batch: Batch, predicted: Predictions) -> tuple[Terms, Terms]:
        """Returns the [T, B] terms of the loss, and any [T, B] measurements for diagnostics."""
        raise NotImplementedError

    def update_targets(self) -> None:
        """Follows each update of the policy."""

    def logged(self, task: tf.Tensor) -> Terms:
        """Returns scalars of its own state for the log, while that task is trained."""
        return {}

    def rewards_and_discounts(self, steps: StepOutput, values: tf.Tensor) -> tuple[Any, Any]:
        """Returns r_t and γ_t, [T, B], from T + 1 steps and the values to bootstrap from."""
        steps = steps._replace(reward=self.agent.learned_rewards(steps.reward))
        return losses.rewards_and_discounts(steps, values, self.agent.discounting)


class TransitionObjective(Objective[AnyAgent]):
    """For an off-policy agent, whose batch has unrolls of one step.

    A reward there is scaled and clipped already, and summed over --n_step. `batch.stored` has each
    transition's `DISCOUNT` and `IMPORTANCE_WEIGHT`.
    """

    def predict(self, batch: Batch) -> Predictions:
        return self.policy.predict_one_step(batch.unrolls.env_outputs, trains_on_next=False)

    @staticmethod
    def step(steps: StepOutput, time: int) -> StepOutput:
        """Returns each transition's first or second step, as [1, B]."""
        step: StepOutput = tf.nest.map_structure(lambda field: field[time : time + 1], steps)
        return step
