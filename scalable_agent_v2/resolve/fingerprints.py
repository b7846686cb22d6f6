"""Hashes a user's code and the values that it was given, alike in every process."""

import dis
import enum
import functools
import hashlib
import os
import re
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from scalable_agent_v2.resolve import source_files

_PLAIN = bool, int, float, complex, str, bytes, range, os.PathLike, enum.Enum, gymnasium.Space
_ENTRY_POINT = re.compile(r"\s*(\w+(\.\w+)*)\s*:.+", re.DOTALL)


def fingerprint(*things: Any) -> str:
    """Takes objects, or text such as module:Class(key=value)."""
    walk = _Walk()
    parts = [walk.text_of(thing) for thing in things]
    parts += source_files.source_of(walk.modules, walk.names)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


class _Walk:
    """What a module defines is hashed by its file. A script's code, a lambda and a closure have
    no such place, so they are hashed as they lie in memory, with the values that they read.
    """

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self.names: set[str] = set()
        self._open: list[int] = []

    def text_of(self, value: Any) -> str:
        if id(value) in self._open:  # It contains itself.
            return "..."
        self._open.append(id(value))
        text = self._describe(value)
        self._open.pop()
        return text

    def _all(self, *values: Any) -> str:
        return f"({','.join(map(self.text_of, values))})"

    def _describe(self, value: Any) -> str:
        if isinstance(value, str) and (match := _ENTRY_POINT.fullmatch(value)):
            if match[1] == "__main__" and (name := re.search(r":\s*(\w+)", value)):
                return value + self.text_of(getattr(sys.modules["__main__"], name[1], None))
            self.modules.add(match[1])
            self.names |= {*re.findall(r"\w+", value)}
            return value
        if value is None or isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, Mapping):
            return str(sorted(self._all(*item) for item in value.items()))
        if isinstance(value, set | frozenset):
            return str(sorted(map(self.text_of, value)))
        if isinstance(value, list | tuple):
            return self._all(*value)
        if isinstance(value, type | types.FunctionType):
            return self._definition(value)
        return self._instance(value)

    def _definition(self, value: Any) -> str:
        module, name = value.__module__ or "", value.__qualname__
        is_users = module == "__main__" or source_files.is_users(module)
        if module != "__main__" and "<" not in name:
            is_root = len(self._open) == 1
            return self._describe(f"{module}:{name}") if is_users or is_root else f"{module}.{name}"
        if isinstance(value, type):
            own = {k: x for k, x in vars(value).items() if callable(x) or not k.startswith("__")}
            return name + self._all(value.__bases__, own)
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        read = [*self._globals_read(value.__code__, value.__globals__)] if is_users else []
        return self._all(value.__code__, value.__defaults__, value.__kwdefaults__, cells, read)

    def _globals_read(self, code: types.CodeType, space: Mapping[str, Any]) -> Iterator[Any]:
        """Of `arguments.pay` only that field counts, and not `arguments.seed` beside it."""
        self.names |= {*code.co_names}
        steps = list(dis.get_instructions(code))
        for step, following in zip(steps, steps[1:], strict=False):
            if step.opname == "IMPORT_NAME" and source_files.is_users(step.argval):
                self.modules.add(step.argval)
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in space:
                value = space[step.argval]
                is_field = following.opname == "LOAD_ATTR" and not isinstance(value, type)
                fields = getattr(value, "__dict__", {}) if is_field else {}
                is_module = isinstance(value, types.ModuleType)
                yield value if is_module or not fields else fields.get(following.argval, value)
        for inner in (each for each in code.co_consts if isinstance(each, types.CodeType)):
            yield from self._globals_read(inner, space)

    def _instance(self, value: Any) -> str:
        if isinstance(value, types.CodeType):
            return self._all(value.co_code, value.co_consts, value.co_names)
        if isinstance(value, types.ModuleType):
            self.modules |= {value.__name__} if source_files.is_users(value.__name__) else set()
            return value.__name__
        if isinstance(value, functools.partial):
            return self._all(value.func, value.args, value.keywords)
        if isinstance(value, types.MethodType):
            return self._all(value.__func__, value.__self__)
        if isinstance(value, staticmethod | classmethod | property | functools.cached_property):
            return self._all(*(getattr(value, x, None) for x in ("__func__", "fget", "func")))
        if hasattr(value, "__array__"):
            array = np.asarray(value)
            content = self._all(*array.flat) if array.dtype == object else array.tobytes()
            return f"{array.dtype}{array.shape}{hashlib.sha256(repr(content).encode()).hexdigest()}"
        kind = type(value)
        is_record = kind is EnvSpec or kind.__name__.endswith("Namespace")
        if is_record or kind.__module__ == "__main__" or source_files.is_users(kind.__module__):
            slots = {x: getattr(value, x, None) for x in getattr(kind, "__slots__", ())}
            return self._all(kind, getattr(value, "__dict__", slots))
        # The state of a logger or a generator differs each time, and says nothing of the task.
        return self._all(kind, getattr(value, "__wrapped__", None), getattr(value, "spec", None))
