"""Networks, their action distributions, and optimizers.

The names here load TensorFlow at their first use, so an agent's module can import this package.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scalable_agent_v2.networks.actor_critic import ActorCritic
    from scalable_agent_v2.networks.network import Network
    from scalable_agent_v2.networks.off_policy import (
        Critics,
        DeterministicActor,
        QNetwork,
        SquashedGaussianActor,
    )
    from scalable_agent_v2.networks.policy import PolicyNetwork

__all__ = [
    "ActorCritic",
    "Critics",
    "DeterministicActor",
    "Network",
    "PolicyNetwork",
    "QNetwork",
    "SquashedGaussianActor",
]
_MODULES = {"ActorCritic": "actor_critic", "Network": "network", "PolicyNetwork": "policy"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'off_policy')}"), name)
