"""The algorithms. The module of each has `make_policy(config, spec)` and `make_agent(...)`."""

import importlib
from typing import Any


def module_of(agent: str) -> Any:
    return importlib.import_module(f"{__name__}.{agent}")
