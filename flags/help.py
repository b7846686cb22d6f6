"""Writes --help: the methods with their settings, and each flag with its defaults."""

import inspect
import shutil
import textwrap

from scalable_agent_v2.methods.fields import settings_of
from scalable_agent_v2.methods.loading import BUILT_IN, needs_of
from scalable_agent_v2.methods.protocol import Method, name_of
from scalable_agent_v2.resolve.presets import defaults_by_case
from scalable_agent_v2.settings.config import METHOD, as_typed

from .definitions import ALL_FIELDS, MAIN
from .flag_files import preset_names

_INTRODUCTION = """\
IMPALA with CLEAR replay. Start with:
  python experiment.py --mode=train --level_name=sequential
A default may depend on the suite, on the kind of other tasks (images, discrete or continuous),
and on the agent; the last that applies wins. A run prints all of its settings when it starts."""


def help_text() -> str:
    groups: dict[str, list[str]] = {}
    for name, field in ALL_FIELDS.items():
        entry = _entry(f"--{name}", about_flag(name))
        groups.setdefault(field.metadata["group"], []).append(entry)
    groups[MAIN].append(_entry("--flagfile", about_flagfile()))
    groups[METHOD][1:1] = _methods()
    sections = ("\n".join([group, *entries]) for group, entries in groups.items())
    return "\n\n".join([_INTRODUCTION, *sections])


def about_flag(name: str) -> str:
    about: str = ALL_FIELDS[name].metadata["help"]
    return about if "Default:" in about else about + _defaults(name)


def about_flagfile() -> str:
    return f"A file with one flag a line, or a preset: {', '.join(preset_names())}."


def about_method(kind: type[Method]) -> str:
    about = (inspect.getdoc(kind) or "").partition("\n")[0]
    about += "".join(f" It brings {name_of(needed)}." for needed in needs_of(kind))
    return f"{about} Told: {kind.told}."


def _methods() -> list[str]:
    lines = [_entry("  none", "The learner alone. Told: nothing.")]
    for name, kind in BUILT_IN.items():
        lines.append(_entry(f"  {name}", about_method(kind)))
        lines += [_entry(f"    {key}={x.default}", x.help) for key, x in settings_of(kind).items()]
    return lines


def _defaults(name: str) -> str:
    cases: dict[str, list[str]] = {}
    for case, value in defaults_by_case(name):
        cases.setdefault(f"{value:,}" if type(value) is int else as_typed(value), []).append(case)
    parts = (x if "" in own else f"{x} for {', '.join(own)}" for x, own in cases.items())
    return f" Default: {'; '.join(parts)}." if cases else ""


def _entry(name: str, about: str) -> str:
    width = max(min(shutil.get_terminal_size().columns, 100), 60)
    return textwrap.fill(f"  {name:<31} {about}", width, subsequent_indent=" " * 34)
