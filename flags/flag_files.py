"""Expands --flagfile. absl's own reader keeps byte-order marks, and knows no presets."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from scalable_agent_v2.errors import ConfigError, suggest
from scalable_agent_v2.settings.parsers import read_users_text

_PRESETS = Path(__file__).with_name("presets")
_QUOTED_OR_COMMENT = re.compile(r"""((?<=[=\s])(?:"[^"]*"|'[^']*'))|(?:^|\s)(?:#|// ).*""")


def preset_names() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.flags"))


def expand_flag_files(arguments: Sequence[str], inside: tuple[Path, ...] = ()) -> Iterator[str]:
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if name.strip().lower() not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        path = _find((value if equals else next(remaining, "")).strip())
        if path in inside:
            raise ConfigError(f"{path} includes itself; take that --flagfile out of it.")
        if not (found := list(_flags_in(path))):
            raise ConfigError(f"{path} holds no flags. Write one a line, as --name=value.")
        yield from expand_flag_files(found, (*inside, path))


def _find(name: str) -> Path:
    if os.path.exists(path := os.path.expanduser(name)) and not os.path.isdir(path):
        return Path(path).absolute()
    if name.lower() in preset_names():
        return _PRESETS / f"{name.lower()}.flags"
    raise ConfigError(
        f"--flagfile={name} is no file and no preset. {suggest(name, preset_names())}"
    )


def _flags_in(path: Path) -> Iterator[str]:
    for number, line in enumerate(read_users_text(path).splitlines(), start=1):
        line = _QUOTED_OR_COMMENT.sub(r"\1", line).strip().removesuffix("\\").strip()
        if not line:
            continue
        match = re.fullmatch(r"""(--?[\w-]+)(?:\s*[=\s]\s*(["']?)(.*)\2)?""", line)
        if match is None or (not match[2] and re.search(r"\s--\w", match[3] or "")):
            raise ConfigError(
                f"Line {number} of {path} is not one flag, --name=value: {line[:80]!r}"
            )
        yield match[1] if match[3] is None else f"{match[1]}={match[3]}"
