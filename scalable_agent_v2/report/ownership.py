"""Writes a report's files, and replaces only those that an earlier report wrote."""

import contextlib
import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from scalable_agent_v2.storage.folder import write_atomically, write_json

PAGE = "report.html"
_LEDGER = ".report-files.json"  # For each file that we wrote, the hashes that it may have.


def write_files(folder: Path, files: Mapping[str, bytes]) -> Path:
    """Returns where they went: `folder`, or report/ in it if a file of the user's is in the way."""
    place = next(x for x in _places(folder) if _may_write(x, files))
    ledger = _ledger(place)
    # The ledger comes first and lists both versions, so that a kill leaves no file disowned.
    for name, content in files.items():
        before = [_digest((place / name).read_bytes())] if (place / name).exists() else []
        ledger[name] = [*before, _digest(content)]
    place.mkdir(exist_ok=True)
    write_json(place / _LEDGER, ledger)
    for name, content in files.items():
        (place / name).parent.mkdir(exist_ok=True)
        write_atomically(place / name, content)
    return place


def page_in(folder: Path) -> Path:
    """Returns where a report of the page alone lies, or would go."""
    return next(x for x in _places(folder) if _may_write(x, [PAGE])) / PAGE


def _places(folder: Path) -> Iterator[Path]:
    yield from (folder, folder / "report")
    yield from (folder / f"report-{number}" for number in itertools.count(2))


def _may_write(folder: Path, names: Iterable[str]) -> bool:
    ledger = _ledger(folder)

    def is_free(name: str) -> bool:
        path = folder / name
        if not path.exists():
            return not any(parent.is_file() for parent in (path.parent, folder))
        return path.is_file() and _digest(path.read_bytes()) in ledger.get(name, ())

    return all(map(is_free, names))


def _ledger(folder: Path) -> dict[str, list[str]]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / _LEDGER).read_bytes()))
    return {
        str(path.relative_to(folder)): [_digest(path.read_bytes())]
        for path in _files_of_a_report_without_ledger(folder)
    }


def _files_of_a_report_without_ledger(folder: Path) -> list[Path]:
    """Formats 1 and 2 kept none. They wrote the page last, so a later file is not theirs."""
    page, table = folder / PAGE, folder / "results.tex"
    if not (page.is_file() and b'<p class="finding">' in page.read_bytes()):
        return []
    if not (table.is_file() and table.read_bytes().startswith(b"% Final returns: interquartile")):
        return [page]
    beside = [table, *folder.glob("*.csv"), *folder.glob("figures/*.p[dn][fg]")]
    written = page.stat().st_mtime + 2  # A copied folder's files have nearly one time.
    return [page, *(path for path in beside if path.stat().st_mtime <= written)]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
