"""The replay of unrolls: those with the highest keys of all ever offered, in a file.

An evicted row stays on disk while a kept checkpoint needs it. So the reservoir of any checkpoint
is a query: the highest keys among the rows that are numbered below that checkpoint's count.
"""

import bisect
import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scalable_agent_v2.replay.replay import Replay
from scalable_agent_v2.replay.retention import ENTRY, HighestKeys
from scalable_agent_v2.replay.sampling import Prioritized, Sampler, Uniform
from scalable_agent_v2.replay.unroll_file import UnrollFile, damaged, storage_errors_explained

_PRIORITY = np.dtype([("number", "<i8"), ("priority", "<f8")])
_ENTRIES_AT_ONCE = 65_536


class Reservoir(Replay):
    """Any thread may call it. `notes` are bytes that are saved with it."""

    def __init__(
        self,
        path: Path,
        capacity: int,
        row_bytes: int,
        offered: int,
        *,
        expected: int | None = None,
        sampler: Sampler | None = None,
    ) -> None:
        """`offered` is the count of the checkpoint that the run starts from.

        The file is taken for incomplete if it lacks half of the `expected` rows that fit.
        """
        self._path, self._saved_count, self._lock = path, offered, threading.RLock()
        with self._accessed():
            self._file, self._keys = UnrollFile(path, row_bytes), HighestKeys()
            super().__init__(capacity, self._file, self._keys, sampler or Uniform())
            self._load(offered)
        # A host's share is uneven once the number of hosts has changed, but never by half.
        if len(self) < min(offered if expected is None else expected, capacity) // 2:
            self.close()
            raise damaged(path)

    def store(self, entries: np.ndarray, items: Any, random: Any, priorities: Any = None) -> None:
        """The entries' numbers rise from call to call."""
        with self._accessed():
            super().store(entries, items, random, priorities)

    def read(self, slots: np.ndarray) -> np.ndarray:
        with self._accessed():
            return np.asarray(super().read(slots))

    @contextlib.contextmanager
    def saving(self, offered: int) -> Iterator[None]:
        """Surrounds the writing of a checkpoint. That one and the one before it stay whole."""
        database, evicted, evicted_by = (
            self._file.database,
            self._keys.evicted,
            self._keys.evicted_by,
        )
        with self._accessed():
            if isinstance(self.sampler, Prioritized):
                columns = self.entries["number"], self.sampler.priorities[: len(self)]
                self.notes["priorities"] = np.rec.fromarrays(columns, _PRIORITY).tobytes()
            database.executemany("REPLACE INTO notes VALUES (?, ?)", list(self.notes.items()))
            database.commit()
        yield
        with self._accessed():
            unneeded = bisect.bisect_left(evicted_by, self._saved_count)
            self._file.for_numbers(
                "DELETE", sorted(evicted[:unneeded])
            )  # The next save commits it.
            del evicted[:unneeded], evicted_by[:unneeded]
            self._saved_count = offered

    def copy_into(self, folder: Path) -> None:
        """Rows that came after the last checkpoint are dropped when the copy is opened."""
        with (
            self._accessed(),
            contextlib.closing(sqlite3.connect(folder / self._path.name)) as copy,
        ):
            self._file.database.commit()
            self._file.database.backup(copy)

    def close(self) -> None:
        """Drops whatever has changed since the last checkpoint."""
        with self._lock:
            self._file.database.close()

    def _load(self, offered: int) -> None:
        database = self._file.database
        database.execute("DELETE FROM unrolls WHERE id >= ?", [offered])
        self.notes: dict[str, bytes] = dict(database.execute("SELECT name, value FROM notes"))
        query, refused = database.execute("SELECT id, key, task FROM unrolls ORDER BY id"), []
        while len(entries := np.array(query.fetchmany(_ENTRIES_AT_ONCE), ENTRY)):
            refused += entries["number"][~self._admit(entries, None)[1]].tolist()
        self._keys.evicted.extend(refused)  # A smaller replay than the file's has no room for them.
        self._keys.evicted_by.extend([offered - 1] * len(refused))
        if isinstance(self.sampler, Prioritized):
            saved = np.frombuffer(self.notes.get("priorities", b""), _PRIORITY)
            numbers = self.entries["number"], saved["number"]
            _, slots, places = np.intersect1d(*numbers, return_indices=True)
            self.sampler.highest = saved["priority"].max(initial=1.0)
            self.sampler.set(slots, saved["priority"][places])

    @contextlib.contextmanager
    def _accessed(self) -> Iterator[None]:
        with self._lock, storage_errors_explained(self._path):
            yield
