"""Declares settings as dataclass fields, and reads their values as people type them."""

import codecs
import dataclasses
import decimal
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from scalable_agent_v2.errors import ConfigError, suggest

MAX_FILE_BYTES = 2**20  # Of a flag file or a study.
Parser = Callable[[Any], Any]  # Raises ValueError with what a right value looks like.


def option(group: str, parse: Parser, text: str, *, learning: bool = True) -> Any:
    """Returns a field that is None until given. `learning` ones cannot change on resume."""
    metadata = {"group": group, "parse": parse, "help": text, "learning": learning}
    return dataclasses.field(default=None, metadata=metadata)


def parse_fields(settings: Any) -> None:
    """Replaces each given option of a frozen dataclass with its clean, checked value."""
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if value is not None and field.metadata:
            try:
                object.__setattr__(settings, field.name, field.metadata["parse"](value))
            except ValueError as error:
                raise ConfigError(f"--{field.name} is {_brief(value)}; {error}") from None


def _brief(value: Any) -> str:
    written = repr(value)
    return written if len(written) <= 200 else f"{written[:200]}…"


def integer(low: int, high: int) -> Parser:
    def parse(value: Any) -> int:
        digits = str(value).strip()
        if re.fullmatch(r"\d{1,3}(,\d{3})+", digits):
            digits = digits.replace(",", "")
        if re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", digits) and isinstance(value, str):
            raise ValueError("that point may separate thousands or decimals. Leave it out.")
        try:
            exact = decimal.Decimal(digits)
            if low <= exact <= high and exact == int(exact):
                return int(exact)
        except decimal.InvalidOperation:
            pass
        raise ValueError(f"give a whole number from {low:,} to {high:,}.")

    return parse


def number(low: float, high: float, *, above: bool = False) -> Parser:
    """With `above`, `low` itself is refused."""

    def parse(value: Any) -> float:
        try:
            real = float(str(value))
        except ValueError:
            real = math.nan
        if not low <= real <= high or (above and real == low):
            start = f"above {low:g}, up" if above else f"from {low:g}"
            raise ValueError(f"give a number {start} to {high:g}.")
        return real

    return parse


def choice(*names: str, or_import: bool = False) -> Parser:
    def parse(value: Any) -> str:
        typed = str(value).strip()
        if or_import and ":" in typed:
            return typed
        name = typed.lower().replace("-", "_")
        if name not in names:
            allowed = ", ".join(names) + (", or module:Class" if or_import else "")
            raise ValueError(f"choose from {allowed}. {suggest(name, names)}")
        return name

    return parse


def boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "1", "yes", "false", "0", "no"):
        raise ValueError("give true or false.")
    return word in ("true", "1", "yes")


def text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not str(value).strip() or "\0" in str(value):
        raise ValueError("give some text.")
    return str(value).strip()


def path(value: Any) -> str:
    if re.match(r"\w+://", text(value)):
        raise ValueError("give a path on a file system. Object stores cannot lock or rename.")
    return os.path.expanduser(text(value))


def saved_point(value: Any) -> str:
    phase = re.fullmatch(r"phase\s*[:=_ -]?\s*(.+)", str(value).strip(), flags=re.IGNORECASE)
    try:
        return f"phase:{integer(1, 10**15)(phase[1])}" if phase else str(integer(0, 10**15)(value))
    except ValueError:
        raise ValueError("write phase:N, where phases count from 1, or a frame.") from None


def list_of(parse_item: Parser) -> Parser:
    """Takes a sequence, or text with commas. Commas inside brackets or quotes do not split."""

    def parse(value: Any) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = [item for item in split_at_commas(value) if item.strip()]
        items = value if isinstance(value, Sequence) else [value]
        if not 1 <= len(items) <= 1000:
            raise ValueError("give from 1 to 1,000 items, with commas between them.")
        return tuple(parse_item(item) for item in items)

    return parse


def split_at_commas(line: str) -> list[str]:
    """An apostrophe within a word opens no quotation."""
    items, depth = [""], 0
    for token in re.findall(
        r"""(?<!\w)'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|.""", line, flags=re.DOTALL
    ):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and depth == 0:
            items.append("")
        else:
            items[-1] += token
    return items


def read_users_text(file: Path) -> str:
    """Reads a small file as editors and shells save it: UTF-8, or UTF-16 with its mark."""
    try:
        with file.open("rb") as stream:
            raw = stream.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise ConfigError(f"{file} has over {MAX_FILE_BYTES:,} bytes; is it the right file?")
        is_wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return re.sub(r"\r+\n?", "\n", raw.decode("utf-16" if is_wide else "utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeError:
        raise ConfigError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
