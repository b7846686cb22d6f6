"""The algorithms. Each is one module, whose `Agent` declares its settings, defaults and abilities.

Importing one does not load TensorFlow. See docs/agents.md for how to write your own.
"""

from scalable_agent_v2.agents.kinds import (
    ActorLearnerAgent,
    Agent,
    ContinuousAgent,
    OffPolicyAgent,
    OnPolicyAgent,
)
from scalable_agent_v2.agents.objective import Objective, TransitionObjective

__all__ = [
    "ActorLearnerAgent",
    "Agent",
    "ContinuousAgent",
    "Objective",
    "OffPolicyAgent",
    "OnPolicyAgent",
    "TransitionObjective",
]
