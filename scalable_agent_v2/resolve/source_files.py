"""Finds the statements of a user's modules that some names depend on. It imports nothing."""

import ast
import functools
import importlib.machinery
import importlib.util
import re
import site
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

_OF_LIBRARIES = ("scalable_agent_v2", "dynamic_batching", "gymnasium", "keras", "sonnet")
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def is_users(module: str) -> bool:
    """Whether it lies outside this package and outside all that is installed."""
    spec = _find(module)
    is_file = spec is not None and spec.has_location and not str(spec.origin).startswith(_INSTALLED)
    return is_file and module.partition(".")[0] not in _OF_LIBRARIES


def source_of(modules: Iterable[str], names: Iterable[str]) -> Iterator[str]:
    """Yields what the modules run when imported, and each definition that the names lead to.

    Comments, layout and definitions that nothing mentions are left out, so editing them keeps a
    run's identity. Of a module that is installed, its whole package counts.
    """
    waiting, wanted = [*modules], {*names}
    for module in sorted(x for x in waiting if not is_users(x)):
        yield _installed_source(module.partition(".")[0])
    statements: dict[str, list[ast.stmt]] = {}
    taken: set[ast.stmt] = set()
    while True:
        for module in {x for each in waiting for x in _with_parents(each)} - statements.keys():
            statements[module] = _statements(module) if is_users(module) else []
        found = [
            (module, statement)
            for module, own in statements.items()
            for statement in own
            if statement not in taken and (not (defined := _defined(statement)) or defined & wanted)
        ]
        if not found:
            break
        taken |= {statement for _, statement in found}
        wanted |= {name for _, statement in found for name in _mentioned(statement)}
        waiting = [name for module, statement in found for name in _imported(statement, module)]
    for module in sorted(statements):
        yield from (ast.unparse(x) for x in statements[module] if x in taken and _counts(x))


def _find(module: str) -> importlib.machinery.ModuleSpec | None:
    first, *others = _with_parents(module)
    try:
        spec = importlib.util.find_spec(first)
    except (ImportError, ValueError):
        return None
    for name in others:
        folders = spec and spec.submodule_search_locations
        spec = importlib.machinery.PathFinder.find_spec(name, [*folders]) if folders else None
    return spec


def _with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def _installed_source(package: str) -> str:
    if package in _OF_LIBRARIES or not (spec := _find(package)):
        return ""
    files = [x for each in spec.submodule_search_locations or () for x in Path(each).rglob("*.py")]
    files += [Path(spec.origin)] if spec.has_location and spec.origin else []
    return "".join(path.read_text(errors="replace") for path in sorted({*files}))


def _statements(module: str) -> list[ast.stmt]:
    spec = _find(module)
    assert spec is not None and spec.origin is not None
    return _parsed(Path(spec.origin).read_bytes())


@functools.lru_cache(maxsize=256)
def _parsed(source: bytes) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):  # A compiled module, or a fault that importing explains.
        return [ast.Expr(ast.Constant(source))]
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | _Definition) and ast.get_docstring(node) is not None:
            del node.body[0]
    return [x for x in tree.body if not ast.unparse(x).startswith("if __name__ == '__main__':")]


def _defined(statement: ast.stmt) -> set[str]:
    """Returns nothing for a statement that may have any effect, as a decorator may."""
    if isinstance(statement, _Definition):
        is_plain = all("dataclass" in ast.unparse(each) for each in statement.decorator_list)
        return {statement.name} if is_plain else set()
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        if all(isinstance(target, ast.Name) for target in targets):
            return {*map(ast.unparse, targets)}
    return set()


def _counts(statement: ast.stmt) -> bool:
    """One more library in use changes nothing. Taking a name from another module may."""
    if isinstance(statement, ast.ImportFrom):
        return bool(statement.level) or is_users(statement.module or "")
    return not isinstance(statement, ast.Import) or any(x.asname for x in statement.names)


def _mentioned(statement: ast.stmt) -> Iterator[str]:
    """Words in strings count too, since `getattr` and an entry point name things so."""
    if isinstance(statement, ast.ImportFrom):
        yield from (alias.name for alias in statement.names if alias.asname)
    else:
        yield from re.findall(r"\w+", ast.unparse(statement))


def _imported(statement: ast.stmt, module: str) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = spec.parent if (spec := _find(module)) else ""
            parts = (package or "").split(".")
            parts = parts[: len(parts) + 1 - node.level] if node.level else []
            base = ".".join(filter(None, (*parts, node.module)))
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.]+:\w+", str(node.value)):
            yield str(node.value).partition(":")[0]
