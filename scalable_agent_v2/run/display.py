"""What runs and studies show while they go: progress, and a closing table."""

import signal
import sys
import time
from collections.abc import Mapping
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from scalable_agent_v2.backend.signals import StopRequest
from scalable_agent_v2.report import measures, numbers
from scalable_agent_v2.settings.method_text import method_names
from scalable_agent_v2.settings.schedules import Schedule

_SECONDS_BETWEEN_LINES = 10.0
_SECONDS_BETWEEN_STUDY_LINES = 30.0
_MAX_TASKS_SHOWN = 6
_FIRST_COLUMNS = ("final_return", "peak_return", "cumulative_return", "forgetting")


class _Bar(tqdm):
    monitor_interval = 0  # Its monitor is a thread that would outlive the run.


def show_summary(summary: Mapping[str, Any]) -> None:
    tasks, errors = summary["tasks"], summary.get("standard_errors", {})

    def cell(task: str, name: str) -> str:
        known = (tasks[task].get(name), errors.get(task, {}).get(name))
        values = [value for value in known if value is not None]
        return " ± ".join(numbers.written(name, *values)) or "-"

    present = {name for own in tasks.values() for name in own} - {"zero_shot_transfer"}
    columns = [x for x in dict.fromkeys((*_FIRST_COLUMNS, *sorted(present))) if x in present]
    if rows := [[task, *(cell(task, name) for name in columns)] for task in tasks]:
        headers = ["task", *(name.replace("_", " ") for name in columns)]
        print("\n" + tabulate(rows, headers, disable_numparse=True))
    for note in summary.get("notes", ()):
        print(f"{note}.")
    if any(errors.values()):
        print("± is the standard error over episodes. It says nothing of other seeds.")
    if (evaluated := summary.get("evaluated_at_frame")) not in (None, summary["frames"]):
        print(f"These are from the evaluation at frame {evaluated:,}, not from the last policy.")
    for task, absent in list(summary.get("absent", {}).items())[:_MAX_TASKS_SHOWN]:
        if absent.get("forgetting") not in (None, *measures.OF_THE_SCHEDULE):
            print(f"{task} has no forgetting, as {absent['forgetting']}.")
    print(
        f"\nMethod: {method_names(summary['method'])}."
        f"\n{summary['frames']:,} frames in {summary['seconds']:.0f} s: "
        f"{summary['frames_per_second']:,.0f} frames a second.",
        flush=True,
    )


class ProgressDisplay:
    """A bar on a terminal, and plain lines anywhere else."""

    def __init__(self, schedule: Schedule, start_frame: int, stop: StopRequest) -> None:
        self._schedule, self._start_frame, self._stop = schedule, start_frame, stop
        self._started = self._last_line = time.monotonic()
        self._evaluated: dict[str, float] = {}
        self._bar = _Bar(
            total=schedule.total_frames,
            initial=start_frame,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {rate_fmt}, {remaining} left{postfix}",
            unit=" frames",
            unit_scale=True,
            smoothing=0.05,
            dynamic_ncols=True,
            disable=not sys.stderr.isatty(),
        )

    def show(self, row: Mapping[str, Any]) -> None:
        """Takes each row of the log."""
        if row["kind"] == "evaluation":
            self._evaluated[row["task"]] = row["mean_return"]
            return
        total, now = self._schedule.total_frames, time.monotonic()
        frames = min(row["frames"], total)
        tasks = self._schedule.phase_at(min(frames, total - 1)).tasks
        task = tasks[0] if len(tasks) == 1 else f"{len(tasks)} tasks"
        kinds = {"training": row["episode_returns"], "evaluation": self._evaluated}
        scores = "; ".join(f"{kind} returns: {_listed(own)}" for kind, own in kinds.items() if own)
        if not self._bar.disable:
            self._bar.set_description_str(task, refresh=False)
            self._bar.set_postfix_str(scores, refresh=False)
            self._bar.update(frames - self._bar.n)
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES and frames > self._start_frame:
            self._last_line = now
            speed = (frames - self._start_frame) / (now - self._started)
            left = tqdm.format_interval((total - frames) / speed)
            line = f"{frames / total:4.0%} {task}: {frames:,} frames, {speed:,.0f} a second"
            try:
                print("; ".join(filter(None, [f"{line}, {left} left", scores])), flush=True)
            except BrokenPipeError:  # As under `| head`.
                self._stop.request(signal.SIGPIPE)

    def close(self) -> None:
        self._bar.close()


def _listed(returns: Mapping[str, float]) -> str:
    shown = list(returns.items())[:_MAX_TASKS_SHOWN]
    return ", ".join(f"{task.rpartition('/')[2]} {numbers.significant(x)}" for task, x in shown)


class StudyDisplay:
    """The frames of all runs together: a bar on a terminal, and plain lines anywhere else."""

    def __init__(self, total: int, start: int) -> None:
        self._total, self._start = total, start
        self._started = self._last_line = time.monotonic()
        self._bar = _Bar(
            total=total, initial=start, unit=" frames", unit_scale=True, smoothing=0, disable=None
        )

    def show(self, frames: int) -> None:
        frames, now = min(frames, self._total), time.monotonic()
        if not self._bar.disable:
            self._bar.update(frames - self._bar.n)
        elif frames <= self._start:  # The wait for the first frame says nothing of the speed.
            self._started = self._last_line = now
        elif now - self._last_line >= _SECONDS_BETWEEN_STUDY_LINES:
            self._last_line = now
            speed = (frames - self._start) / (now - self._started)
            left = tqdm.format_interval((self._total - frames) / speed)
            self.write(f"{frames / self._total:4.0%}: {frames:,} frames, {left} left.")

    def write(self, line: str) -> None:
        self._bar.write(line)
        sys.stdout.flush()

    def close(self) -> None:
        self._bar.close()
