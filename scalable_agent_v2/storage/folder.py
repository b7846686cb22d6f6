"""The files of one run. Reading them needs no TensorFlow, and works while the run goes on."""

import contextlib
import dataclasses
import fcntl
import functools
import hashlib
import importlib.metadata
import json
import os
import platform
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

import scalable_agent_v2
from scalable_agent_v2.errors import ConfigError, RunError
from scalable_agent_v2.lazy import tf
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.storage import migrations

if TYPE_CHECKING:
    from scalable_agent_v2.environments.spaces import SharedSpec

FORMAT = 3  # Of the folder as a whole: its JSON, checkpoints and replay. See `migrations`.
MANIFEST = "study.json"  # In a study's folder, which lies beside its runs'.
SIXTEEN_DIGITS = "[0-9]" * 16
_PACKAGES = ("keras", "tensorflow-probability", "gymnasium", "numpy", "minatar")
# The keys of config.json that are no settings.
FACTS: tuple[str, ...] = ("format", "versions", "spec", "python_factories", "policy_methods")
FACTS += ("told", "branched_at", "sources", "edits", "former_method")
_LOCK = ".lock"


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def kept(self) -> Path:
        """Holds the policy or the state at each phase's end."""
        return self.path / "kept"

    def checkpoint(self, frames: int) -> Path:
        return self.checkpoints / f"frames-{frames:016}"

    @property
    def replay(self) -> Path:
        return self.path / "replay.sqlite"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def transitions(self) -> Path:
        """Samples of real and generated transitions, for the report."""
        return self.path / "transitions.npz"

    def read_summary(self) -> dict[str, Any]:
        """Returns nothing if there is none that can be read."""
        try:
            return dict(
                summary := json.loads(self.summary.read_bytes()), frames=int(summary["frames"])
            )
        except (OSError, ValueError, KeyError, TypeError):
            return {}

    def is_finished(self, total: int | None = None) -> bool:
        if not (summary := self.read_summary()):
            return False
        total = total or self.read_document()["total_environment_frames"]  # It may be extended.
        return bool(summary.get("finished") and summary["frames"] >= total)

    def is_of_other_source(self) -> bool:
        """Whether this package has changed since the run was last trained."""
        versions = self.read_document().get("versions", {}) if self.has_run() else {}
        return versions.get("source") not in (None, _source_digest())

    def saved_frames(self) -> list[int]:
        """Returns the frames of the checkpoints, newest first."""
        found = self.checkpoints.glob(f"frames-{SIXTEEN_DIGITS}")
        return sorted((int(path.name.removeprefix("frames-")) for path in found), reverse=True)

    def state_bytes(self) -> int:
        """Of the newest checkpoint and the replay: all that training needs to go on."""
        newest = (
            x for frames in self.saved_frames()[:1] for x in self.checkpoint(frames).iterdir()
        )
        return sum(x.stat().st_size for x in newest) + self.replay_bytes()

    def replay_bytes(self) -> int:
        return sum(x.stat().st_size for x in self.path.glob("replay*.sqlite"))

    def results_frame(self) -> int:
        """Of the summary, or of the last evaluation. Each comes after a checkpoint of its frame."""
        document, frames = self.read_document(), self.read_summary().get("frames", 0)
        is_in_order = (
            migrations.saves_before_last_evaluation(document["format"]) or not self.saved_frames()
        )
        if is_in_order and self.last_frame() >= document["total_environment_frames"]:
            evaluated = (row["frames"] for row in self.read_rows() if row["kind"] == "evaluation")
            last = max(evaluated, default=0)
            frames = max(frames, last if last >= document["total_environment_frames"] else 0)
        return int(frames)

    def last_frame(self) -> int:
        with contextlib.suppress(OSError), self.metrics.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 2**14, 0))
            return max(map(int, re.findall(rb'"frames": (\d+)', file.read())), default=0)
        return 0

    def is_in_use(self) -> bool:
        try:
            with (self.path / _LOCK).open() as file:  # Reading it works in a read-only folder too.
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    @contextlib.contextmanager
    def in_turn(self) -> Iterator[None]:
        """Waits for any other writer. Of studies that share the run, one at a time gets past."""
        with filelock.FileLock(self.path / f"{_LOCK}-of-studies"):
            with filelock.FileLock(self.path / _LOCK):
                pass
            yield

    def has_run(self) -> bool:
        return os.path.isfile(self.path / "config.json")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the folder, and keeps other writers out. The lock dies with its process."""
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not self.has_run() and (self.path / MANIFEST).exists():
                raise ConfigError(f"{self.path} is a study's folder. Choose another --logdir.")
            ours = (self.metrics, self.checkpoints, self.replay, self.summary, self.kept)
            if not self.has_run() and (taken := [path.name for path in ours if path.exists()]):
                raise ConfigError(
                    f"{self.path} holds {taken[0]}, but no config.json that says whose it is. "
                    "Choose another --logdir."
                )
            lock.acquire()
        except filelock.Timeout:
            raise ConfigError(
                f"Another process is training in {self.path}. Stop it, or choose another --logdir."
            ) from None
        except OSError as error:
            raise ConfigError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another --logdir."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def write_config(self, record: Mapping[str, Any], spec: "SharedSpec") -> None:
        versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
        versions["tensorflow"] = tf.version.VERSION  # Its distribution may be tensorflow-tpu.
        versions["python"] = platform.python_version()
        versions |= {"scalable_agent_v2": scalable_agent_v2.__version__, "source": _source_digest()}
        document = {"format": FORMAT, **record, "versions": versions}
        write_json(self.path / "config.json", document | {"spec": dataclasses.asdict(spec)})

    def read_config(self) -> Config:
        try:
            document = migrations.upgraded_config(self.read_document())
            if document.pop("hardware", {}).get("chose_precision"):
                document["precision"] = "auto"  # The next machine may choose otherwise.
            settings = {key: value for key, value in document.items() if key not in FACTS}
        except KeyError as error:
            raise ConfigError(f"{self.path}/config.json lacks the setting {error}.") from None
        try:
            return Config(**settings)
        except (TypeError, ConfigError) as error:
            raise ConfigError(f"{self.path}/config.json has a wrong setting: {error}") from None

    def read_told(self) -> str:
        """Returns what the run's methods knew of the schedule: nothing, boundaries or task."""
        return str(migrations.upgraded_config(self.read_document())["told"])

    def read_former_method(self) -> str | None:
        """Returns the --method that it was first trained with, if that algorithm has changed."""
        return migrations.upgraded_config(self.read_document()).get("former_method")

    def read_spec(self) -> "SharedSpec":
        from scalable_agent_v2.environments.spaces import SharedSpec

        return SharedSpec.from_json(migrations.upgraded_spec(self.read_document()))

    def read_document(self) -> dict[str, Any]:
        path = self.path / "config.json"
        if not self.has_run():
            raise ConfigError(f"There is no run in {self.path}. Give a run's folder as --logdir.")
        try:
            document = dict(json.loads(path.read_bytes()))
            version, _ = int(document["format"]), document["spec"]
        except (ValueError, KeyError, TypeError):
            raise ConfigError(
                f"{path} is damaged, or is not one of ours. Restore it, or choose another --logdir."
            ) from None
        if version > FORMAT:
            raise ConfigError(
                f"{path} has format {version}, and this release reads up to {FORMAT}. "
                "Upgrade scalable-agent-v2."
            )
        return document

    def read_rows(self) -> list[dict[str, Any]]:
        """Returns the rows of metrics.jsonl. A last line that was cut off is left out."""
        lines = self.metrics.read_bytes().split(b"\n")[:-1] if self.metrics.exists() else []
        rows = []
        for number, line in enumerate(lines, start=1):
            try:
                if line.strip():
                    rows.append(row := json.loads(line))
                    row["kind"], int(row["frames"])
            except (ValueError, KeyError, TypeError):
                raise RunError(
                    f"Line {number} of {self.metrics} is damaged. Delete that line to go on."
                ) from None
        return rows


@functools.cache
def _source_digest() -> str:
    files = sorted(Path(__file__).parents[1].rglob("[!.]*.py"))  # Editors keep hidden files there.
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(document, indent=1, allow_nan=False) + "\n")


def write_atomically(path: Path, content: str | bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content if isinstance(content, bytes) else content.encode())
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Waits until a file or a folder's list of files is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
