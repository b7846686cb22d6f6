"""A finished run's results in one small text file, which outlives the run's folder.

Each line is JSON. The first has the run's config.json, its summary and the names of its conditions.
Then come its evaluations, as in metrics.jsonl, and one row with the totals of its training.
"""

import collections
import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.storage.folder import FORMAT, RunFolder

SUFFIX = ".rows.jsonl"
_OF_ONE_MACHINE = ("logdir", "level_cache_path", "dataset_path")


@dataclasses.dataclass(frozen=True)
class ResultRows(RunFolder):
    """Answers all that a report asks of a run's folder. Its `path` is the file."""

    @property
    def name(self) -> str:
        return self.path.name.removesuffix(SUFFIX)

    @property
    def conditions(self) -> list[str]:
        return list(self._lines[0]["conditions"])

    def has_run(self) -> bool:
        return self.path.is_file()

    def read_document(self) -> dict[str, Any]:
        return dict(self._lines[0]["config"])

    def read_summary(self) -> dict[str, Any]:
        return dict(self._lines[0]["summary"])

    def replay_bytes(self) -> int:
        return int(self._lines[0]["replay_bytes"])

    def read_rows(self) -> list[dict[str, Any]]:
        return self._lines[1:]

    @functools.cached_property
    def _lines(self) -> list[dict[str, Any]]:
        try:
            lines = [json.loads(x) for x in self.path.read_bytes().splitlines() if x.strip()]
            version, count = int(lines[0]["config"]["format"]), lines[0]["rows"]
            is_whole = [row["kind"] for row in lines[1:]][count - 1 :] == ["training"]
        except (ValueError, LookupError, TypeError):
            is_whole = False
        if not is_whole:
            raise ConfigError(f"{self.path} is damaged or cut short. Restore it, or delete it.")
        if version > FORMAT:
            raise ConfigError(f"{self.path} has format {version}. Upgrade scalable-agent-v2.")
        return lines


def find_rows(folder: Path) -> list[ResultRows]:
    return [ResultRows(path) for path in sorted(folder.rglob(f"[!.]*{SUFFIX}"))]


def as_text(run: RunFolder, conditions: Sequence[str]) -> str:
    logged = run.read_rows()
    rows = [row for row in logged if row["kind"] == "evaluation"]
    rows.append(_totals([row for row in logged if row["kind"] == "training"]))
    config, summary = (
        {key: value for key, value in document.items() if key not in _OF_ONE_MACHINE}
        for document in (run.read_document(), run.read_summary())
    )
    header = {"conditions": list(conditions), "rows": len(rows), "replay_bytes": run.replay_bytes()}
    header |= {"config": config, "summary": summary}
    return "".join(json.dumps(line) + "\n" for line in (header, *rows))


def _totals(training: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Keeps what the measures need: each task's mean training return, and the buffer's bytes."""
    frames, sums = collections.Counter[str](), collections.defaultdict[str, float](float)
    for row in training:
        for task, count in row.get("frames_in_episodes", {}).items():
            frames[task] += count
            sums[task] += count * row["returns_by_frames"][task]
    last = training[-1] if training else {"frames": 0}
    totals = {"kind": "training"} | {x: last[x] for x in ("frames", "memory_bytes") if x in last}
    means = {task: sums[task] / max(count, 1) for task, count in frames.items()}
    return totals | {"frames_in_episodes": frames, "returns_by_frames": means}
