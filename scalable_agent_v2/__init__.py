"""IMPALA with CLEAR replay. Importing this package does not load TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from scalable_agent_v2.config import Config

if TYPE_CHECKING:
    from scalable_agent_v2.policies import load_policy
    from scalable_agent_v2.training import train

__version__ = "0.1.0"
__all__ = ["Config", "load_policy", "train"]

_LAZY_MODULES = {"train": "training", "load_policy": "policies"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
