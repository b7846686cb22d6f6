"""Writes metrics.jsonl and TensorBoard's events."""

import collections
import json
import math
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from scalable_agent_v2.environments import dmlab30
from scalable_agent_v2.storage.folder import RunFolder, write_atomically
from scalable_agent_v2.structs import SUCCESS, Episode


class RunLog:
    def __init__(
        self, folder: RunFolder, start_frame: int, on_row: Callable[[dict[str, Any]], None]
    ) -> None:
        """Drops whatever was logged after the checkpoint that the run starts from."""
        kept = [row for row in folder.read_rows() if row["frames"] <= start_frame]
        write_rows(folder, kept)
        self._folder, self._on_row = folder, on_row
        self.evaluations = [row for row in kept if row["kind"] == "evaluation"]
        self._file = folder.metrics.open("a", encoding="utf-8")
        # Not EventFileWriter: its thread would meet a full disk with a traceback.
        self._events = RecordWriter(
            (folder.path / f"events.out.tfevents.{time.time_ns()}").open("wb")
        )
        self._event(0, file_version="brain.Event:2")
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._event(start_frame + bool(kept), session_log=restart)  # TensorBoard drops later steps.
        self._suite_returns: dict[str, list[float]] = collections.defaultdict(list)
        self._held: list[tuple[dict[str, Any], dict[str, float]]] = []
        self._is_holding = False

    def training(
        self,
        frames: int,
        seconds: float,
        metrics: Mapping[str, float],
        episodes: Sequence[Episode],
        replay_shares: Mapping[str, float],
    ) -> dict[str, Any]:
        """Logs a row for the time since the last one, and returns it."""
        scalars = {name: value for name, value in metrics.items() if math.isfinite(value)}
        by_task = collections.defaultdict(list)
        for episode in episodes:
            by_task[episode.task].append(episode)
        returns = {t: statistics.fmean(e.raw_return for e in own) for t, own in by_task.items()}
        scalars |= self._dmlab30_scores(episodes)
        row = {"kind": "training", "frames": frames, "seconds": round(seconds, 3), **scalars}
        row |= {"episode_returns": returns, "replay_shares": replay_shares}
        lengths = {task: sum(each.frames for each in own) for task, own in by_task.items()}
        row["frames_in_episodes"] = lengths
        row["returns_by_frames"] = {
            task: sum(each.raw_return * each.frames for each in own) / max(lengths[task], 1)
            for task, own in by_task.items()
        }
        infos = {task: means for task, own in by_task.items() if (means := mean_infos(own))}
        row |= {"episode_infos": infos} if infos else {}
        scalars |= {f"{t}/episode_{name}": x for t, own in infos.items() for name, x in own.items()}
        for task, own in by_task.items():
            scalars[f"{task}/episode_return"] = returns[task]
            scalars[f"{task}/episode_frames"] = statistics.fmean(e.frames for e in own)
        self._held.append((row, scalars))
        if not self._is_holding:
            self.release()
        return row

    def hold(self) -> None:
        """The log is in order of frames, so training's rows wait while an evaluation plays."""
        self._is_holding = True

    def release(self) -> None:
        held, self._held, self._is_holding = self._held, [], False
        for row, scalars in held:
            self._write([row])
            self._scalars(row["frames"], scalars)

    def evaluation(self, frames: int, episodes: Mapping[str, Sequence[Episode]]) -> None:
        rows = [
            {
                "kind": "evaluation",
                "frames": frames,
                "task": task,
                "mean_return": statistics.fmean(episode.raw_return for episode in own),
                "standard_error": standard_error([episode.raw_return for episode in own]),
                "episodes": len(own),
                "capped_episodes": sum(episode.capped for episode in own),
                **mean_infos(own),
            }
            for task, own in episodes.items()
        ]
        self._write(rows)
        self.evaluations += rows
        scalars = {f"{row['task']}/evaluation_return": row["mean_return"] for row in rows}
        for task, own in episodes.items():
            scalars |= {f"{task}/evaluation_{name}": x for name, x in mean_infos(own).items()}
        self._scalars(frames, scalars)

    def put_in_order(self) -> None:
        """Call it after logging an earlier frame than the last."""
        self._file.close()
        write_rows(self._folder, sorted(self._folder.read_rows(), key=lambda row: row["frames"]))
        self._file = self._folder.metrics.open("a", encoding="utf-8")

    def sync(self) -> None:
        """Call before a checkpoint, so that no checkpoint is ahead of the log."""
        self.release()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._file:
            self._events.close()

    def _dmlab30_scores(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """Scores the suite each time that all of its levels have finished an episode."""
        for episode in episodes:
            if episode.task in dmlab30.SCORES:
                self._suite_returns[episode.task].append(episode.raw_return)
                del self._suite_returns[episode.task][:-1000]
        if len(self._suite_returns) < len(dmlab30.SCORES):
            return {}
        means = {level: statistics.fmean(own) for level, own in self._suite_returns.items()}
        self._suite_returns.clear()
        return {
            "dmlab30/training_no_cap": dmlab30.human_normalized_score(means),
            "dmlab30/training_cap_100": dmlab30.human_normalized_score(means, cap=100),
        }

    def _write(self, rows: Sequence[dict[str, Any]]) -> None:
        self._file.write("".join(map(_line, rows)))
        self._file.flush()
        for row in rows:
            self._on_row(row)

    def _scalars(self, frames: int, scalars: Mapping[str, Any]) -> None:
        values = [summary_pb2.Summary.Value(tag=t, simple_value=v) for t, v in scalars.items()]
        self._event(frames, summary=summary_pb2.Summary(value=values))

    def _event(self, frames: int, **content: Any) -> None:
        event = event_pb2.Event(wall_time=time.time(), step=frames, **content)
        self._events.write(event.SerializeToString())
        self._events.flush()


def write_rows(folder: RunFolder, rows: Sequence[Mapping[str, Any]]) -> None:
    write_atomically(folder.metrics, "".join(map(_line, rows)))


def standard_error(returns: Sequence[float]) -> float | None:
    return statistics.stdev(returns) / math.sqrt(len(returns)) if len(returns) > 1 else None


def mean_infos(episodes: Sequence[Episode]) -> dict[str, float]:
    """A task may mention success only when it comes, so a silent episode has failed."""
    values = collections.defaultdict(list)
    for episode in episodes:
        for name, value in episode.info.items():
            values[name].append(value)
    return {x: sum(own) / len(episodes if x == SUCCESS else own) for x, own in values.items()}


def _line(row: Mapping[str, Any]) -> str:
    return json.dumps(row, allow_nan=False) + "\n"
