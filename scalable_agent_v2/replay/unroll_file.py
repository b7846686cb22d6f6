"""Stores packed unrolls, compressed, in one SQLite file. A row never changes."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from scalable_agent_v2.errors import DiskError, RunError

FORMAT = 2  # Its rows may be longer than format 1's: see `UnrollFile.read`.
_TABLES = (
    "unrolls (id INTEGER PRIMARY KEY, key REAL, task INTEGER, data BLOB)",
    "notes (name TEXT PRIMARY KEY, value BLOB)",
)
_VARIABLES = 999  # In one statement: the limit of SQLite before 3.32.
_ROWS_IN_AN_INSERT = _VARIABLES // 4
_COMPRESSION_LEVEL = 3  # On MinAtar, 4 saves 6% of the bytes and takes half as long again.


class UnrollFile:
    def __init__(self, path: Path, row_bytes: int) -> None:
        self.database, self._row_bytes = open_database(path), row_bytes
        self._compress = zstandard.ZstdCompressor(_COMPRESSION_LEVEL, write_checksum=True).compress
        self._decompress = zstandard.ZstdDecompressor().decompress

    def write(self, slots: np.ndarray, entries: np.ndarray, items: np.ndarray) -> None:
        rows = [(*x, self._compress(row)) for x, row in zip(entries.tolist(), items, strict=True)]
        # One statement for many rows, since each statement gives up the GIL.
        for start in range(0, len(rows), _ROWS_IN_AN_INSERT):
            some = rows[start : start + _ROWS_IN_AN_INSERT]
            statement = "INSERT INTO unrolls VALUES " + ",".join(["(?,?,?,?)"] * len(some))
            self.database.execute(statement, [value for row in some for value in row])

    def read(self, slots: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """Returns [*slots.shape, row_bytes]. Fields that a row lacks at its end are zero."""
        numbers, size = entries["number"].ravel().tolist(), self._row_bytes
        found = dict(self.for_numbers("SELECT id, data", numbers))
        rows = b"".join(self._decompress(found[x]).ljust(size, b"\0")[:size] for x in numbers)
        return np.frombuffer(rows, np.uint8).reshape(*slots.shape, size)

    def for_numbers(self, verb: str, numbers: list[int]) -> list[Any]:
        rows = []
        for start in range(0, len(numbers), _VARIABLES):
            some = numbers[start : start + _VARIABLES]
            statement = f"{verb} FROM unrolls WHERE id IN ({','.join('?' * len(some))})"
            rows += self.database.execute(statement, some).fetchall()
        return rows


@contextlib.contextmanager
def storage_errors_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise DiskError(path, error) from None
    except (sqlite3.DatabaseError, zstandard.ZstdError, KeyError):
        raise damaged(path) from None


def damaged(path: Path) -> RunError:
    return RunError(
        f"{path} is damaged or incomplete. Restore it, or start a new run from this "
        "run's weights with --init_from."
    )


def open_database(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, check_same_thread=False)
    # One owner and a rollback journal: a shared write-ahead log is unsafe on network disks.
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    database.execute("PRAGMA page_size = 8192")
    database.execute("PRAGMA secure_delete = OFF")
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT:
        database.close()
        raise RunError(
            f"{path} has format {version}, and this release reads up to {FORMAT}. "
            "Upgrade scalable-agent-v2."
        )
    for table in _TABLES:
        database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
    database.execute(f"PRAGMA user_version = {FORMAT}")
    return database
