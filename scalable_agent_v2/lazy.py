"""`tf`, imported at its first use, so that --help can list the built-in methods without it."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any


class _TensorFlow:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Tools that inspect a module ask for these.
            raise AttributeError(name)
        return getattr(importlib.import_module("tensorflow"), name)


if TYPE_CHECKING:
    import tensorflow as tf
else:
    tf = _TensorFlow()

__all__ = ["tf"]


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
