"""What --dry_run says that a run will spend on evaluation, and on the points that it keeps."""

import math
from typing import NamedTuple

from tqdm import tqdm

from scalable_agent_v2.resolve import resources
from scalable_agent_v2.resolve.experiment import Experiment, start_tensorflow

_COPIES_IN_A_STATE = 4  # The weights, two slots of the optimizer, and a target or a teacher.


class KeptBytes(NamedTuple):
    policy: float
    state: float


def describe(plan: Experiment) -> str:
    policy, state = (tqdm.format_sizeof(each, "B") for each in kept_bytes(plan))
    return (
        f"Evaluation plays {evaluation_episodes(plan):,} episodes. The ends of "
        f"{len(plan.schedule.phases):,} phases take {policy} with --keep=policy, and roughly "
        f"{state} with --keep=state."
    )


def evaluation_episodes(plan: Experiment) -> int:
    config, phases = plan.config, len(plan.schedule.phases)
    times = {"ordinary": (config.evaluations_per_phase - 1) * phases, "boundary": phases, "last": 1}
    return sum(
        count * episodes[occasion]
        for episodes in plan.episodes.values()
        for occasion, count in (times.items() if config.evaluations_per_phase else ())
    )


def kept_bytes(plan: Experiment) -> KeptBytes:
    """Of all phases' ends together. It loads TensorFlow, to count the weights."""
    policies = len(plan.schedule.phases) * _policy_bytes(plan)
    replays = sum(
        resources.likely_replay_bytes(plan.config, plan.spec, phase.end)
        for phase in plan.schedule.phases
    )
    return KeptBytes(policies, _COPIES_IN_A_STATE * policies + replays)


def _policy_bytes(plan: Experiment) -> int:
    start_tensorflow(plan.config)
    policy = plan.make_policy()
    return sum(math.prod(each.shape) * each.dtype.size for each in policy.variables)
