"""Writes docs/reference/ from the code: python -m docs.tools.reference"""

import ast
import html
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from flags.definitions import ALL_FIELDS
from flags.help import about_flag, about_flagfile, about_method
from scalable_agent_v2 import methods, structs
from scalable_agent_v2.methods.fields import settings_of
from scalable_agent_v2.methods.loading import BUILT_IN

FOLDER = Path(__file__).parents[1] / "reference"
_NOTICE = "<!-- Generated from the code by `make reference`. Edit the code, not this page. -->"


def pages() -> dict[Path, str]:
    parts = {"flags.md": _flags(), "methods.md": _methods(), "hooks.md": _hooks()}
    return {FOLDER / name: "\n".join([*lines, "", _NOTICE, ""]) for name, lines in parts.items()}


def _flags() -> Iterator[str]:
    yield "# Flags\n"
    yield "`--help` prints the same list. A default may depend on the suite, on the kind of task"
    yield "and on the agent; the last one that applies wins. Every setting of a run is also a field"
    yield f"of `Config`.\n\n`--flagfile`: {about_flagfile()}"
    for group in dict.fromkeys(field.metadata["group"] for field in ALL_FIELDS.values()):
        yield f"\n## {group}\n\n| Flag | Meaning |\n|---|---|"
        for name in (x for x, field in ALL_FIELDS.items() if field.metadata["group"] == group):
            yield f"| `--{name}` | {_cell(about_flag(name))} |"


def _methods() -> Iterator[str]:
    yield "# Built-in methods\n"
    yield "Give settings in brackets, as in `--method='ewc(cost=3)'`. [Methods](../methods.md)"
    yield "compares the methods, and lists the settings that differ on Meta-World."
    for name, kind in BUILT_IN.items():
        module = inspect.getmodule(kind)
        source = kind.__module__.replace(".", "/")
        yield f"\n## {name}\n\n{about_method(kind)} ([Source](../../{source}.py))"
        yield f"\n{inspect.getdoc(module)}"
        if settings := settings_of(kind):
            yield "\n| Setting | Default | Meaning |\n|---|---|---|"
            yield from (f"| `{k}` | {x.default} | {_cell(x.help)} |" for k, x in settings.items())


def _hooks() -> Iterator[str]:
    yield "# Hooks and their types\n"
    yield "[Writing a method](../writing_methods.md) shows how these fit together. A batch has B"
    yield "unrolls of T steps, and P is the number of the policy's parameters."
    seams = methods.Method, methods.Learner, methods.Network, methods.PolicyExtension
    seams += methods.ExtendedPolicy, methods.Forward
    data = methods.Batch, structs.ActorOutput, structs.StepOutput, structs.AgentOutput
    data += methods.Predictions, methods.Outputs, methods.Clock, methods.PhaseSoFar
    data += methods.HiddenLayer, methods.ReplayContents, methods.TaskMasks
    for kind in (*seams, *data):
        yield from _members(kind)


def _members(kind: type) -> Iterator[str]:
    """Fields are shown as the source has them, since their comments explain them."""
    source = inspect.getsource(kind)
    lines, (definition,) = source.splitlines(), ast.parse(source).body
    assert isinstance(definition, ast.ClassDef)
    yield f"\n## {kind.__name__}"
    if about := ast.get_docstring(definition):
        yield f"\n{about}"
    if fields := [x for x in definition.body if isinstance(x, ast.AnnAssign)]:
        start = definition.body[0].end_lineno if about else definition.lineno
        text = textwrap.dedent("\n".join(lines[start : fields[-1].end_lineno])).strip()
        yield f"\n```python\n{text}\n```"
    for function in (x for x in definition.body if isinstance(x, ast.FunctionDef)):
        if function.name[0] != "_" and (about := ast.get_docstring(function)):
            is_property = any(ast.unparse(x) == "property" for x in function.decorator_list)
            arguments = ", ".join(x.arg for x in function.args.args[1:])
            yield f"\n**`{function.name}{'' if is_property else f'({arguments})'}`**: {about}"


def _cell(text: str) -> str:
    return re.sub(r"--[a-z_]+(=\w+)?", r"`\g<0>`", html.escape(text, quote=False))


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
