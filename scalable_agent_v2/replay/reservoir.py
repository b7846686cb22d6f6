"""The unrolls with the highest keys of all ever offered, compressed, in one SQLite file.

Random keys make that a uniform sample; of equal keys, the older is kept. Rows are numbered and
never change, and an evicted row stays on disk while a kept checkpoint needs it. So the reservoir of
any checkpoint is a query: the highest keys among the rows numbered below that checkpoint's count.
"""

import array
import bisect
import collections
import contextlib
import heapq
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from scalable_agent_v2.errors import DiskError, RunError

FORMAT = 2  # Its rows may be longer than format 1's: see `UnrollCodec`.
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS unrolls (id INTEGER PRIMARY KEY, key REAL, task INTEGER, data BLOB)
"""
_ENTRY = np.dtype([("id", "int64"), ("key", "float64"), ("task", "int16")])
_VARIABLES = 999  # In one statement: the limit of SQLite before 3.32.
_ROWS_IN_AN_INSERT = _VARIABLES // 4
_HEAP_SIZE, _SAMPLE_SIZE = 8192, 65_536
_COMPRESSION_LEVEL = 3  # On MinAtar, 4 saves 6% of the bytes and takes half as long again.


class Reservoir:
    """Any thread may call it.

    `offered` is the count of the checkpoint that the run starts from. The file is taken for
    incomplete if it lacks half of the `expected` rows that fit, by default all that were offered.
    """

    def __init__(
        self, path: Path, capacity: int, offered: int, expected: int | None = None
    ) -> None:
        self._path, self._capacity, self._saved_count = path, capacity, offered
        self._lock = threading.RLock()
        self._compress = zstandard.ZstdCompressor(_COMPRESSION_LEVEL, write_checksum=True).compress
        self._decompress = zstandard.ZstdDecompressor().decompress
        self._entries = np.zeros(capacity, _ENTRY)  # Takes memory only as it fills.
        self._size, self._task_counts = 0, collections.Counter[int]()
        self._lowest: list[tuple[float, int, int]] = []  # A heap of (key, -id, slot) up to a bound.
        self._heap_bound = 0.0
        self._evicted, self._evicted_by = array.array("q"), array.array("q")
        with self._storage():
            self._database = open_database(path)
            self._database.execute("DELETE FROM unrolls WHERE id >= ?", [offered])
            for entry in self._database.execute("SELECT id, key, task FROM unrolls ORDER BY id"):
                if not self._admit(entry):
                    self._evict(entry[0], by=entry[0])
        # A share is uneven once the number of hosts has changed, but never by half.
        if self._size < min(offered if expected is None else expected, capacity) // 2:
            self.close()
            raise _damaged(path)

    def __len__(self) -> int:
        return self._size

    def offer(self, ids: np.ndarray, keys: np.ndarray, tasks: np.ndarray, rows: np.ndarray) -> None:
        """`ids` rise from call to call."""
        entries = zip(ids.tolist(), keys.tolist(), tasks.tolist(), strict=True)
        with self._storage():
            kept = [
                (*entry, self._compress(row))
                for entry, row in zip(entries, rows, strict=True)
                if self._admit(entry)
            ]
            # One statement for many rows, since each statement gives up the GIL.
            for start in range(0, len(kept), _ROWS_IN_AN_INSERT):
                some = kept[start : start + _ROWS_IN_AN_INSERT]
                statement = "INSERT INTO unrolls VALUES " + ",".join(["(?,?,?,?)"] * len(some))
                self._database.execute(statement, [value for row in some for value in row])

    def sample(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, list[bytes]]:
        """Returns the ids and the bytes of unrolls drawn uniformly, with replacement."""
        with self._storage():
            ids = self._entries["id"][random.integers(self._size, size=count)]
            found = dict(self._for_ids("SELECT id, data", ids.tolist()))
            return ids, [self._decompress(found[each]) for each in ids.tolist()]

    def task_shares(self, num_tasks: int) -> list[float]:
        with self._lock:
            size = max(self._size, 1)
            return [round(self._task_counts[task] / size, 4) for task in range(num_tasks)]

    @contextlib.contextmanager
    def saving(self, offered: int) -> Iterator[None]:
        """Surrounds the writing of a checkpoint. That one and the one before it stay whole."""
        with self._storage():
            self._database.commit()
        yield
        with self._storage():
            unneeded = bisect.bisect_left(self._evicted_by, self._saved_count)
            self._for_ids("DELETE", sorted(self._evicted[:unneeded]))  # The next save commits this.
            del self._evicted[:unneeded], self._evicted_by[:unneeded]
            self._saved_count = offered

    def copy_into(self, folder: Path) -> None:
        """Rows that came after the last checkpoint are dropped when the copy is opened."""
        with self._storage(), contextlib.closing(sqlite3.connect(folder / self._path.name)) as copy:
            self._database.commit()
            self._database.backup(copy)

    def close(self) -> None:
        """Drops whatever has changed since the last checkpoint."""
        with self._lock:
            self._database.close()

    def _for_ids(self, verb: str, ids: list[int]) -> list[Any]:
        rows = []
        for start in range(0, len(ids), _VARIABLES):
            some = ids[start : start + _VARIABLES]
            statement = f"{verb} FROM unrolls WHERE id IN ({','.join('?' * len(some))})"
            rows += self._database.execute(statement, some).fetchall()
        return rows

    def _admit(self, entry: tuple[int, float, int]) -> bool:
        new_id, key, task = entry
        if self._size < self._capacity:
            slot, self._size = self._size, self._size + 1
        else:
            self._lowest = self._lowest or self._find_lowest()
            if key <= self._lowest[0][0]:
                return False
            *_, slot = heapq.heappop(self._lowest)
            if key <= self._heap_bound:
                heapq.heappush(self._lowest, (key, -new_id, slot))
            old_id, _, old_task = self._entries[slot].item()
            self._evict(old_id, by=new_id)
            self._task_counts[old_task] -= 1
        self._entries[slot] = entry
        self._task_counts[task] += 1
        return True

    def _find_lowest(self) -> list[tuple[float, int, int]]:
        """A sample of the keys bounds about `_HEAP_SIZE` of them, so that not all are copied."""
        keys = self._entries["key"]
        sample = keys[:: max(len(keys) // _SAMPLE_SIZE, 1)]
        self._heap_bound = float(np.quantile(sample, min(_HEAP_SIZE / len(keys), 1)))
        slots = np.flatnonzero(keys <= self._heap_bound)
        columns = keys[slots], -self._entries["id"][slots], slots
        return sorted(zip(*(column.tolist() for column in columns), strict=True))

    def _evict(self, old_id: int, by: int) -> None:
        self._evicted.append(old_id)
        self._evicted_by.append(by)

    @contextlib.contextmanager
    def _storage(self) -> Iterator[None]:
        with self._lock, storage_errors_explained(self._path):
            yield


@contextlib.contextmanager
def storage_errors_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise DiskError(path, error) from None
    except (sqlite3.DatabaseError, zstandard.ZstdError, KeyError):
        raise _damaged(path) from None


def _damaged(path: Path) -> RunError:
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
    database.execute(_SCHEMA)
    database.execute(f"PRAGMA user_version = {FORMAT}")
    return database
