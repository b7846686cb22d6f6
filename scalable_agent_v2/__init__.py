"""IMPALA with CLEAR replay. Importing this package does not load TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scalable_agent_v2.methods import Method
    from scalable_agent_v2.report.tidy import load_results
    from scalable_agent_v2.run.train import train
    from scalable_agent_v2.settings.config import Config
    from scalable_agent_v2.trained.export import export_policy
    from scalable_agent_v2.trained.policy import load_policy

__version__ = "0.1.0"
__all__ = ["Config", "Method", "export_policy", "load_policy", "load_results", "train"]

_LAZY_MODULES = {
    "Config": "settings.config",
    "Method": "methods",
    "train": "run.train",
    "export_policy": "trained.export",
    "load_policy": "trained.policy",
    "load_results": "report.tidy",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
