"""Compares CLEAR's replay with one ten times as large: python -m benchmarks.large_replay

Playing that many frames would take an hour, so both are filled with copies of real unrolls.
"""

import contextlib
import sqlite3
import tempfile
from pathlib import Path

from tabulate import tabulate

from benchmarks.soak import watch
from benchmarks.speed import spread, training_speed
from scalable_agent_v2.settings.method_text import setting_in
from scalable_agent_v2.storage.folder import RunFolder

CAPACITIES = (2_400_000, 24_000_000)
FRAMES_IN_A_ROUND, ROUNDS = 250_000, 3
# Copies get negative numbers, which come before every checkpoint, and uniform keys.
_FILL = """
    WITH RECURSIVE numbers(n) AS (SELECT :copies UNION ALL SELECT n - 1 FROM numbers WHERE n > 1)
    INSERT INTO unrolls SELECT -n, random() / 1.8446744e19 + 0.5, task, data
    FROM numbers CROSS JOIN unrolls ON id = n % :played
"""


def train(folder: RunFolder, capacity: int, frames: int) -> tuple[float, float]:
    """Trains up to `frames`. Returns frames a second, and the peak of memory in MB."""
    flags = ["--flagfile=paper_clear", "--evaluations_per_phase=0"]
    flags += [f"--method=clear(replay_capacity_frames={capacity},policy_cloning_cost=0.03),teacher"]
    flags += [f"--total_environment_frames={frames}"]
    before = len(folder.read_rows())
    _, peak, *_ = watch(flags, folder, period_seconds=0.5).max(axis=0)
    return training_speed(folder.read_rows()[before:]), peak


def fill(folder: RunFolder) -> None:
    config = folder.read_config()
    with contextlib.closing(sqlite3.connect(folder.replay)) as database, database:
        (played,) = database.execute("SELECT count(*) FROM unrolls").fetchone()
        copies = (
            setting_in(config.method, "replay_capacity_frames") // config.unroll_length - played
        )
        database.execute(_FILL, {"copies": copies, "played": played})


def main() -> None:
    with tempfile.TemporaryDirectory() as path:
        folders = {capacity: RunFolder(Path(path, str(capacity))) for capacity in CAPACITIES}
        for capacity, folder in folders.items():
            train(folder, capacity, 50_000)
            fill(folder)
        rounds = [
            [train(folder, size, number * FRAMES_IN_A_ROUND) for size, folder in folders.items()]
            for number in range(1, ROUNDS + 1)
        ]
        files = [f"{folder.replay.stat().st_size / 1e6:,.0f}" for folder in folders.values()]
    rows = [["file, MB", *files]]
    for index, name in enumerate(["frames a second", "memory, MB"]):
        small, large = ([each[side][index] for each in rounds] for side in (0, 1))
        ratios = [y / x for x, y in zip(small, large, strict=True)]
        rows.append([name, spread(small, ",.0f"), spread(large, ",.0f"), spread(ratios, ".2f")])
    print(tabulate(rows, ["", *(f"{size:,} frames" for size in CAPACITIES), "ratio"], "github"))


if __name__ == "__main__":
    main()
