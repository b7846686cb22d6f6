"""The points of a run that can be gone back to: its checkpoints, and each phase's end."""

import shutil
from pathlib import Path
from typing import Literal, NamedTuple

from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.storage.folder import SIXTEEN_DIGITS, RunFolder, sync

Kind = Literal["policy", "state"]
_MAX_LISTED = 12


class SavedPoint(NamedTuple):
    frames: int
    variables: Path  # The folder of its tensor bundle.
    replay: Path | None  # The folder of its replay's files. None if only the policy was kept.


def kept(run: RunFolder) -> list[SavedPoint]:
    """Returns those of the phases' ends, in order."""
    found = [
        SavedPoint(int(path.name[-16:]), path, path if kind == "state" else None)
        for kind in ("policy", "state")
        for path in run.kept.glob(f"{kind}-{SIXTEEN_DIGITS}")
    ]
    return sorted(found, key=lambda point: point.frames)


def find(run: RunFolder, checkpoint: str | None) -> SavedPoint:
    """Takes phase:N, a frame, or None for the newest. At one frame, a whole state comes first."""
    saved = [SavedPoint(x, run.checkpoint(x), run.path) for x in run.saved_frames()]
    points = sorted([*kept(run), *saved], key=lambda point: (point.frames, not point.replay))
    if not points:
        raise ConfigError(f"{run.path} has no checkpoint yet. Train there first.")
    schedule = run.read_config().schedule()
    ends = {f"phase:{i}": schedule.frames_at(x.end) for i, x in enumerate(schedule.phases, 1)}
    frame = int(checkpoint) if checkpoint and checkpoint.isdecimal() else points[-1].frames
    wanted = range(frame, frame + 1)
    if checkpoint and not checkpoint.isdecimal():
        wanted = ends.get(checkpoint, range(0))
    elif frame in {phase.end for phase in schedule.phases}:
        wanted = schedule.frames_at(frame)  # The last update of a phase passes its end a little.
    for point in points:
        if point.frames in wanted:
            return point
    frames = {point.frames for point in points}
    names = {x: name for name, own in ends.items() for x in sorted(frames & {*own})[:1]}
    listed = [f"{names[x]} (frame {x})" if x in names else str(x) for x in sorted(frames)]
    if len(listed) > _MAX_LISTED:
        listed[_MAX_LISTED - 2 : -1] = ["…"]
    raise ConfigError(f"{run.path} has not kept {checkpoint}. It has {', '.join(listed)}.")


def partial(run: RunFolder) -> Path:
    """Where a point is put together, so that it appears whole or not at all."""
    return run.kept / "partial"


def publish(run: RunFolder, kind: Kind, frames: int) -> None:
    for path in (*partial(run).iterdir(), partial(run)):
        sync(path)
    partial(run).rename(run.kept / f"{kind}-{frames:016}")
    sync(run.kept)


def discard_after(run: RunFolder, frames: int) -> None:
    """A resumed run will pass these ends again, with other weights."""
    shutil.rmtree(partial(run), ignore_errors=True)
    for point in kept(run):
        if point.frames > frames:
            shutil.rmtree(point.variables.rename(partial(run)))
