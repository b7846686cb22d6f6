"""`tf` and `tfd`, imported at their first use.

Methods and agents take them from here, so that --help and the checks of a command line need not
wait for TensorFlow.
"""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Tools that inspect a module ask for these.
            raise AttributeError(name)
        return getattr(importlib.import_module(self._name), name)


if TYPE_CHECKING:
    import tensorflow as tf
    from tensorflow_probability import distributions as tfd
else:
    tf = _LazyModule("tensorflow")
    tfd = _LazyModule("tensorflow_probability.python.distributions")

__all__ = ["tf", "tfd"]


@contextlib.contextmanager
def hidden_modules(*names: str) -> Iterator[None]:
    """Meanwhile they cannot be imported, unless they have been."""
    hidden = [name for name in names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
